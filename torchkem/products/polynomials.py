"""The public product of polynomials mod q."""

import math

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch.broadcasting import broadcast
from torchkem.batch.checks import describe
from torchkem.ops.opaque import Empty, Plan, opaque
from torchkem.products.checks import ProductChecks
from torchkem.rings import PolynomialRing
from torchkem.slicing import blocks

MAX_N = 2048
SCRATCH_BYTES = {"cuda": 3 << 30, "cpu": 64 << 20}  # the "cublas" engine bounds its own, on top


def convolve(a: Tensor, b: Tensor, q: int, *, ring: str, engine: str = "auto", b_bound: int | None = None) -> Tensor:
    """The product of polynomials mod q, as int32 in [0, q).

    The last dimension of the integer tensors a and b holds n coefficients, lowest first, and the others broadcast.
    `ring` is "cyclic" (mod x^n - 1), "negacyclic" (mod x^n + 1) or "prime" (mod x^n - x - 1). `engine` fixes how CUDA
    computes the product. `b_bound` promises that |b| is at most that, which saves work; it is not checked, because
    b may be secret. Engine "ntt" raises a ValueError unless n, q and `b_bound` are small enough for it to be exact.
    """
    checks = ProductChecks("convolve")
    checks.operands(a, b, engine, (*PolynomialRing.ENGINES, "ntt"))
    checks.choice("ring", ring, PolynomialRing.KINDS)
    if fault := _shape_fault(a, b):
        raise ValueError(f"convolve: {fault}, got {describe(a)} and {describe(b)}.")
    q, b_bound = checks.modulus(q), checks.bound(b_bound)
    if engine == "ntt":
        PolynomialRing(a.shape[-1], q).require_ntt_bound(b_bound)
    return convolve_batch(a, b, q, ring, engine, b_bound)


@opaque
def convolve_batch(a: Tensor, b: Tensor, q: int, ring: str, engine: str, b_bound: int) -> Plan[Tensor]:
    """One op, so that the loop over slices does not fix the batch size in a compiled graph."""
    a, b = torch.broadcast_tensors(a, b)
    polynomials = PolynomialRing(a.shape[-1], q, engine, ring)
    return Plan([Empty(a.shape, torch.int32)], lambda: [_in_slices(a, b, polynomials, b_bound)])


def _in_slices(a: Tensor, b: Tensor, polynomials: PolynomialRing, b_bound: int) -> Tensor:
    if a.numel() == 0:
        return a.new_empty(0, dtype=torch.int32)
    *batch, n = a.shape
    b_bits = polynomials.bits_for(b_bound)

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return polynomials.multiply(_as_rows(a), _as_rows(b), b_bits, int32=True, b_bound=b_bound)

    # A slice holds its result, and each operand narrowed to 16 bits and perhaps copied before that.
    whole = _grouped(a, b)
    copied = sum(x.element_size() for x in whole if not x.is_contiguous())
    rows = SCRATCH_BYTES["cuda" if a.is_cuda else "cpu"] // ((4 + 2 * 2 + copied) * ops.padded(n))
    if math.prod(batch) <= rows:
        return multiply(*whole)
    out = a.new_empty(a.shape, dtype=torch.int32)
    for index in blocks(batch, rows):
        out[index] = multiply(*_grouped(a[index], b[index])).view_as(a[index])
    return out


def _as_rows(x: Tensor) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()  # once, where each pass of an engine would do it again


def _grouped(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Drops the last batch dimensions over which one operand repeats. To an op, each of its rows serves a group."""
    keys = _without_last_repeats(a)
    return (keys, b) if keys.numel() < a.numel() else (a, _without_last_repeats(b))


def _without_last_repeats(x: Tensor) -> Tensor:
    (*sizes, n), (*strides, step) = x.shape, x.stride()
    while sizes and (strides[-1] == 0 or sizes[-1] == 1):
        del sizes[-1], strides[-1]
    return x if len(sizes) + 1 == x.dim() else x.as_strided((*sizes, n), (*strides, step))


def _shape_fault(a: Tensor, b: Tensor) -> str | None:
    if a.shape[-1] != b.shape[-1]:
        return "a and b must have the same last dimension n"
    if not 1 <= a.shape[-1] <= MAX_N:
        return f"the last dimension n must be from 1 to {MAX_N}"
    if broadcast(a.shape, b.shape) is None:
        return "the shapes of a and b must broadcast"
    return None
