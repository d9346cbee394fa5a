"""Matrices mod q. A row holds one, as lines of `pitch(length)` entries. See `csrc/core/matrices/jobs.h`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.ops.library import native, result

# `matrix_product` takes an index into these. The CPU has only index 0.
MATRIX_ENGINES = ("tensor_core", "cublas", "dp2a", "int32")

MAX_DEPTH = 2048
MAX_ROW_ENTRIES = 1 << 24


def pitch(length: int) -> int:
    """The length of a line with its padding of zeros."""
    return -(-length // 64) * 64


@native
def matrix_residues(words: Tensor, q: int, offset: int, is_signed: bool) -> Tensor:
    """x + offset in [0, q), for each 64-bit integer x, given as four int16."""
    return result([words], words.shape[1] // 4, torch.int16)


@native
def expand_matrix(seed: Tensor, n: int, first: int, count: int, transposed: bool, aes: bool) -> Tensor:
    """`count` rows of FrodoKEM's matrix A, from row `first` on."""
    return result([seed], n * pitch(count) if transposed else count * pitch(n), torch.int16)


@native
def sample_matrix(
    words: Tensor, thresholds: Sequence[int], lines: int, length: int, transposed: bool, small: bool
) -> Tensor:
    """Noise from int16 words, by a table of its distribution. With `small`, it is int8."""
    return result([words], lines * pitch(length), torch.int8 if small else torch.int16)


@native
def pack_matrix(matrix: Tensor, bits: int, lines: int, length: int, transposed: bool) -> Tensor:
    """The entries as fields of so many bits, most significant first."""
    return result([matrix], -(-lines * length * bits // 8))


@native
def unpack_matrix(data: Tensor, bits: int, lines: int, length: int, transposed: bool) -> Tensor:
    return result([data], lines * pitch(length), torch.int16)


@native
def matrix_product(
    wide: Tensor,
    small: Tensor,
    addend: Tensor | None,
    wide_lines: int,
    small_lines: int,
    first: int,
    scale: int,
    q: int,
    engine: int,
) -> Tensor:
    """small[:, first : first + the pitch of wide] * wide^T + scale * addend, in [0, q)."""
    return result([wide, small], small_lines * pitch(wide_lines), torch.int16)
