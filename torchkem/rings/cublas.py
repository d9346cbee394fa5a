"""The "cublas" engine: convolution as library GEMMs on fp16 limbs.

c[kj + i] = sum over t of X[kj + k - 1 - t] * y[i - (k - 1) + t], where X is one operand extended by the ring's rule and
y is the other, with zeros around it: a Toeplitz matrix times a Hankel matrix, both thin. If one operand serves many
rows, it is X, k is 1, and the whole group is one GEMM with its circulant matrix.
"""

from typing import NamedTuple

from torch import Tensor

from torchkem import ops
from torchkem.rings.product import Product
from torchkem.slicing import in_blocks

_SCRATCH_BYTES = 800 << 20
_K = 32  # keeps both matrices small; a circulant costs less once it serves this many rows
_EXACT_BITS = 23  # fp32 holds 24; one is left for the tensor cores' alignment of addends
_HALF_BITS = 12  # fp16 holds every integer up to 2^11 in size


class _Limbs(NamedTuple):
    """How an operand, of so many lines, is cut: its values mod `modulus`, in pieces of `bits` bits."""

    lines: int
    modulus: int
    bits: int

    @property
    def shifts(self) -> range:
        return range(0, (self.modulus - 1).bit_length(), self.bits)


class _Windows(NamedTuple):
    """The arguments of `ops.limb_windows` with these names. `number` is its `count`."""

    extended: bool
    number: int
    step: int
    length: int


def convolve(a: Tensor, b: Tensor, product: Product, b_bits: int) -> Tensor:
    """See `PolynomialRing.multiply`."""
    n, q, ring, height, depth, transposed, small, int32 = product
    if not len(a) or not len(b):
        return ops.convolve(a, b, *product, "int32")  # no rows, so nothing runs
    if transposed:
        a = a.unflatten(1, (depth, height, -1)).transpose(1, 2).flatten(1)

    # The operand with fewer rows is the GEMM's right side.
    a_on_right = len(a) < len(b)
    group = max(len(a), len(b)) // min(len(a), len(b))
    left_limbs, right_limbs = _limbs(product, b_bits)[:: -1 if a_on_right else 1]
    pairs = [(j, i) if a_on_right else (i, j) for i, j in terms(product, b_bits)]
    width = ops.padded(n)
    if group >= _K:
        length = width
        left_windows, right_windows = _Windows(False, 1, 1, length), _Windows(True, width, 1, length)
    else:
        length = -(-(n + _K - 1) // _K) * _K
        left_windows, right_windows = _Windows(True, width // _K, _K, length), _Windows(False, _K, 1, length)

    def matrices(x: Tensor, limbs: _Limbs, windows: _Windows) -> dict[int, Tensor]:
        lines = x.reshape(len(x) * limbs.lines, -1)
        return {
            shift: ops.limb_windows(lines, n, limbs.modulus, ring, depth, *windows, shift, limbs.bits).view(len(x), -1)
            for shift in limbs.shifts
        }

    def multiply(right: Tensor, left: Tensor) -> Tensor:
        lefts, rights = matrices(left, left_limbs, left_windows), matrices(right, right_limbs, right_windows)
        products = [ops.multiply_windows(lefts[i], rights[j], depth * length) for i, j in pairs]
        if right_limbs.lines > 1 and left_windows.number > 1:  # each line is in pieces, between those of the others
            products = [one.unflatten(1, (-1, height, _K)).transpose(1, 2).flatten(1) for one in products]
        a, b = (right, left) if a_on_right else (left, right)
        return ops.join_limbs(products, [i + j for i, j in pairs], a, b, n, q, ring, height, depth, small, int32)

    def matrix_bytes(limbs: _Limbs, windows: _Windows) -> int:
        return 2 * len(limbs.shifts) * limbs.lines * windows.number * depth * length

    left, right = (b, a) if a_on_right else (a, b)
    row_bytes = matrix_bytes(left_limbs, left_windows) + matrix_bytes(right_limbs, right_windows) // group
    row_bytes += 4 * len(pairs) * height * width
    return in_blocks(multiply, right, [left], max(1, _SCRATCH_BYTES // row_bytes))


def terms(product: Product, b_bits: int) -> list[tuple[int, int]]:
    """The shifts of a limb of a and a limb of b, for each GEMM. Those that would give a multiple of q are left out."""
    a, b = _limbs(product, b_bits)
    return [(i, j) for i in a.shifts for j in b.shifts if (1 << i + j) % product.q]


def _limbs(product: Product, b_bits: int) -> tuple[_Limbs, _Limbs]:
    """Those of a and of b: as few as keep every sum exact. A centred limb of m bits is at most 2^(m-1) in size."""
    both_bits = _EXACT_BITS - (product.n * product.depth - 1).bit_length() + 2
    b_limb = b_bits if product.small else min(both_bits // 2, _HALF_BITS)
    a = _Limbs(product.height, product.q, min(both_bits - b_limb, _HALF_BITS))
    return a, _Limbs(1, 256, 8) if product.small else _Limbs(1, product.q, b_limb)
