"""Matrices over Z_q, for any q up to 2^16."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchkem import ops
from torchkem.slicing import in_blocks

_CUBLAS_SCRATCH_BYTES = 256 << 20


@dataclass(frozen=True)
class MatrixRing:
    """A matrix is [rows, lines, ops.pitch(length)], padded with zeros: int16 read as unsigned if wide, int8 if small.

    Either operand of a product may hold one row per group of rows.
    """

    ENGINES: ClassVar = ops.MATRIX_ENGINES

    q: int
    engine: str = "auto"

    def multiply(
        self, small: Tensor, wide: Tensor, addend: Tensor | None = None, *, scale: int = 1, first: int = 0
    ) -> Tensor:
        """small * wide^T + scale * addend, in [0, q). The lines of `small` are read from entry `first` on."""
        # On CUDA, "auto" is "tensor_core", which measures fastest unless launches or memory bound them all.
        engine = 0 if self.engine == "auto" else self.ENGINES.index(self.engine)
        lines, wide_lines = small.shape[1], wide.shape[1]

        def product(wide: Tensor, small: Tensor, addend: Tensor | None = None) -> Tensor:
            flat = wide.flatten(1), small.flatten(1), None if addend is None else addend.flatten(1)
            return ops.matrix_product(*flat, wide_lines, lines, first, scale, self.q, engine).unflatten(1, (lines, -1))

        if self.engine != "cublas" or not len(small) or not len(wide):
            return product(wide, small, addend)

        # The library wants a small operand for each row, and needs room for the wide one's bytes and 32-bit sums.
        rows = max(len(small), len(wide))
        small = small.repeat_interleave(rows // len(small), dim=0) if len(small) < rows else small.contiguous()
        row_bytes = 2 * (wide_lines + 7) * wide.shape[2] * len(wide) // rows + 10 * lines * ops.pitch(wide_lines)
        operands = [small] if addend is None else [small, addend]
        return in_blocks(product, wide, operands, max(1, _CUBLAS_SCRATCH_BYTES // row_bytes))

    def multiply_limbs(self, limbs: Sequence[Tensor], wide: Tensor) -> Tensor:
        """The same for the result of `to_limbs`, by Horner's rule."""
        product = self.multiply(limbs[0], wide)
        for limb in limbs[1:]:
            product = self.multiply(limb, wide, product, scale=256)
        return product

    def to_wide(self, x: Tensor, offset: int = 0) -> Tensor:
        """x + offset as a wide matrix, from [rows, lines, length] integers of any type."""
        if self.q & (self.q - 1) == 0:  # q divides 2^16, so the low bits are a residue already
            wide = _padded(x, torch.int16)
            return wide.add_(offset - (offset >> 15 << 16)) if offset else wide
        words = _padded(x, torch.int64).view(torch.int16).flatten(0, 1)
        residues = ops.matrix_residues(words, self.q, offset, x.dtype != torch.uint64)
        return residues.unflatten(0, x.shape[:2])

    def to_limbs(self, x: Tensor, small: bool = False) -> list[Tensor]:
        """Signed digits in base 256 of x mod q, the highest first. `small` says that x fits int8 as it is."""
        if small:
            return [_padded(x, torch.int8)]
        # Adding 128 to each digit makes the bytes of an unsigned number, and flipping their top bits takes it off.
        count = 1 if self.q <= 256 else 2
        digits = self.to_wide(x, offset=0x80 if count == 1 else 0x8080).view(torch.int8)
        return [digits[..., i::2] ^ -128 for i in reversed(range(count))]


def _padded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy whose lines have their padding. Values wrap to fit the type."""
    length = x.shape[2]
    allocate = x.new_empty if length == ops.pitch(length) else x.new_zeros
    padded = allocate((*x.shape[:2], ops.pitch(length)), dtype=dtype)
    padded[..., :length] = x
    return padded
