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

_CHECKS, _ENGINES = ProductChecks("convolve"), (*PolynomialRing.ENGINES, "ntt")


def convolve(a: Tensor, b: Tensor, q: int, *, ring: str, engine: str = "auto", b_bound: int | None = None) -> Tensor:
    """Multiplies polynomials mod q, exactly.

    Args:
        a, b: Integer tensors on one device. The last dimension holds n coefficients, lowest first, for n from 1 to
            2048. The other dimensions broadcast.
        q: The modulus, from 2 to 65536.
        ring: How the product wraps round: "cyclic" (mod x^n - 1), "negacyclic" (x^n + 1) or "prime" (x^n - x - 1).
        engine: How a GPU computes the product: "auto", "tensor_core", "cublas", "dp2a", "int32" or "ntt". All give the
            same values. The CPU has only "auto".
        b_bound: Your promise that no |b| is larger, which saves work. It is not checked, since b may be secret, and a
            broken promise gives wrong values.

    Returns:
        The products' coefficients, int32 [..., n] in [0, q), on the inputs' device.

    Raises:
        TypeError: a or b is not an integer tensor, or q or `b_bound` is not an int.
        ValueError: The shapes or devices do not fit, q or `b_bound` is out of range, the ring is unknown, or the
            device lacks the engine. Also for "ntt", unless n, q and `b_bound` are small enough for it to be exact.

    Example:
        >>> a, x = torch.tensor([1, 2, 3]), torch.tensor([0, 1, 0])  # 1 + 2x + 3x^2, and x
        >>> torchkem.convolve(a, x, 17, ring="negacyclic")
        tensor([14,  1,  2], dtype=torch.int32)
    """
    _CHECKS.operands(a, b, engine, _ENGINES)
    _CHECKS.choice("ring", ring, PolynomialRing.KINDS)
    if fault := _shape_fault(a.shape, b.shape):
        raise ValueError(f"convolve: {fault}, got {describe(a)} and {describe(b)}.")
    q, b_bound = _CHECKS.modulus(q), _CHECKS.bound(b_bound)
    if engine == "ntt":
        PolynomialRing(a.shape[-1], q).require_ntt_bound(b_bound)
    return convolve_batch(a, b, q, ring, engine, b_bound)


@opaque
def convolve_batch(a: Tensor, b: Tensor, q: int, ring: str, engine: str, b_bound: int) -> Plan[Tensor]:
    """One op, so that the loop over slices does not fix the batch size in a compiled graph."""
    shape = _CHECKS.broadcast(a.shape, b.shape, ("a", "b"))
    polynomials = PolynomialRing(shape[-1], q, engine, ring)
    return Plan([Empty(shape, torch.int32)], lambda: [_in_slices(a, b, shape, polynomials, b_bound)])


def _in_slices(a: Tensor, b: Tensor, shape: list[int], polynomials: PolynomialRing, b_bound: int) -> Tensor:
    n, size, b_bits = shape[-1], math.prod(shape), polynomials.bits_for(b_bound)
    if size == 0:
        return a.new_empty(0, dtype=torch.int32)

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return polynomials.multiply(_as_rows(a, n), _as_rows(b, n), b_bits, int32=True, b_bound=b_bound)

    whole, copied = (a, b), 0
    if not (_is_one_or_all(a, n, size) and _is_one_or_all(b, n, size)):
        whole = _grouped(a.expand(shape), b.expand(shape))
        copied = sum(x.element_size() for x in whole if not x.is_contiguous())
    # A slice holds its result, and each operand perhaps copied and then narrowed to 16 bits.
    rows = SCRATCH_BYTES["cuda" if a.is_cuda else "cpu"] // ((4 + 2 * 2 + copied) * ops.padded(n))
    if size <= rows * n:
        return multiply(*whole)
    a, b, out = a.expand(shape), b.expand(shape), a.new_empty(shape, dtype=torch.int32)
    for index in blocks(shape[:-1], rows):
        out[index] = multiply(*_grouped(a[index], b[index])).view_as(a[index])
    return out


def _is_one_or_all(x: Tensor, n: int, size: int) -> bool:
    """An op takes such an operand as it is. The views that others need would delay its launch."""
    return x.is_contiguous() and x.numel() in (n, size)


def _as_rows(x: Tensor, n: int) -> Tensor:
    if x.is_contiguous():
        return x.view(-1, n)
    rows = x.reshape(-1, n)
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


def _shape_fault(a: torch.Size, b: torch.Size) -> str | None:
    if a[-1] != b[-1]:
        return "a and b must have the same last dimension n"
    if not 1 <= a[-1] <= MAX_N:
        return f"the last dimension n must be from 1 to {MAX_N}"
    if broadcast(a, b) is None:
        return "the shapes of a and b must broadcast"
    return None
