"""Products of polynomials mod q. The last three belong to the "cublas" engine.

Operands have any integer dtype, and polynomials of n or `padded(n)` values. A row of a is a matrix of `height` lines
and `depth` columns, and a row of b a vector. `csrc/core/convolve/jobs.h` defines the results.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.ops.library import native, padded, polynomials, result


def _products(a: Tensor, b: Tensor, n: int, height: int, int32: bool) -> Tensor:
    return result([a, b], height * n, torch.int32) if int32 else result([a, b], height * padded(n), torch.int16)


@native
def convolve(
    a: Tensor,
    b: Tensor,
    n: int,
    q: int,
    ring: str,
    height: int,
    depth: int,
    transposed: bool,
    small: bool,
    int32: bool,
    engine: str,
) -> Tensor:
    """a * b in [0, q), by "cpu", "tensor_core", "dp2a", "int32" or "ntt". With `small`, b is its signed low byte.

    "ntt" is right only within `PolynomialRing.ntt_bound`, which is not checked here.
    """
    return _products(a, b, n, height, int32)


@native
def residues(a: Tensor, n: int, q: int) -> Tensor:
    """A polynomial of any integer dtype, padded and in [0, q)."""
    return polynomials(n, a)


@native
def limb_windows(
    a: Tensor,
    n: int,
    q: int,
    ring: str,
    depth: int,
    extended: bool,
    count: int,
    step: int,
    length: int,
    shift: int,
    bits: int,
) -> Tensor:
    """`count` windows, `step` apart, over one centred limb of a vector, in fp16."""
    return result([a], count * depth * length, torch.float16)


@native
def multiply_windows(left: Tensor, right: Tensor, length: int) -> Tensor:
    """The dot product of every left window with every right one, by cuBLAS."""
    return result([left, right], left.shape[1] // length * (right.shape[1] // length), torch.float32)


@native
def join_limbs(
    products: Sequence[Tensor],
    shifts: Sequence[int],
    a: Tensor,
    b: Tensor,
    n: int,
    q: int,
    ring: str,
    height: int,
    depth: int,
    small: bool,
    int32: bool,
) -> Tensor:
    """a * b in [0, q), from the products of their limbs, each of which counts 2^shift times."""
    return _products(a, b, n, height, int32)
