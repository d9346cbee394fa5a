"""The public product of integer matrices mod q."""

import math

import torch
from torch import Tensor

from torchkem.batch.broadcasting import broadcast
from torchkem.batch.checks import describe
from torchkem.ops.matrices import MAX_DEPTH, MAX_ROW_ENTRIES, pitch
from torchkem.ops.opaque import Empty, Plan, opaque
from torchkem.products.checks import ProductChecks
from torchkem.rings.matrices import MatrixRing
from torchkem.slicing import blocks, without_repeats

# The most entries of each operand, and of the result, that are in work at once. An entry takes up to 12 bytes.
_BLOCK_ENTRIES = {"cuda": 1 << 26, "cpu": 1 << 23}


def matmul(a: Tensor, b: Tensor, q: int, *, engine: str = "auto", b_bound: int | None = None) -> Tensor:
    """Multiplies integer matrices mod q, exactly.

    Args:
        a: A tensor of any integer dtype. It broadcasts with b as in `torch.matmul`.
        b: Another, on the same device, whose matrices are at most 2048 x 2048.
        q: The modulus, from 2 to 65536.
        engine: How a GPU computes the product: "auto", "tensor_core", "cublas", "dp2a" or "int32". All give the same
            values. The CPU has only "auto".
        b_bound: Your promise that no |b| is larger. Below 128 it halves the work. It is not checked, since b may be
            secret, and a broken promise gives wrong values.

    Returns:
        a @ b mod q, as int32 in [0, q), on the inputs' device.

    Raises:
        TypeError: a or b is not an integer tensor, or q or `b_bound` is not an int.
        ValueError: The shapes or devices do not fit, q or `b_bound` is out of range, or the device lacks the engine.

    Example:
        >>> torchkem.matmul(torch.tensor([[1, 2], [3, 4]]), torch.tensor([5, -6]), 7)
        tensor([0, 5], dtype=torch.int32)
    """
    checks = ProductChecks("matmul")
    checks.operands(a, b, engine, MatrixRing.ENGINES)

    left, right = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
    if fault := _shape_fault(left, right):
        raise ValueError(f"matmul: {fault}, got {describe(a)} and {describe(b)}.")
    product = batched_matmul(left, right, checks.modulus(q), engine, checks.bound(b_bound) < 128)
    product = product.squeeze(-2) if a.dim() == 1 else product
    return product.squeeze(-1) if b.dim() == 1 else product


@opaque
def batched_matmul(a: Tensor, b: Tensor, q: int, engine: str, small: bool) -> Plan[Tensor]:
    checks = ProductChecks("matmul")
    shape = *checks.broadcast(a.shape[:-2], b.shape[:-2], ("a", "b")), a.shape[-2], b.shape[-1]

    def compute() -> list[Tensor]:
        checks.operands(a, b, engine, MatrixRing.ENGINES)  # a float would be cut silently below
        return [_fill(a.new_empty(shape, dtype=torch.int32), a, b, MatrixRing(q, engine), small)]

    return Plan([Empty(shape, torch.int32)], compute)


def _fill(out: Tensor, a: Tensor, b: Tensor, ring: MatrixRing, small: bool) -> Tensor:
    if out.numel() == 0 or a.shape[-1] == 0:
        return out.zero_()
    a, b = (without_repeats(x[(None,) * (out.dim() - x.dim())], item_dims=2) for x in (a, b))
    batch = out.shape[:-2]
    a = a.expand(*(size if other == 1 else -1 for size, other in zip(batch, b.shape, strict=False)), -1, -1)

    # Dimensions that only a has lengthen its matrices. Those that only b has make groups of rows, which share one.
    only_a = [dim for dim in range(len(batch)) if b.shape[dim] == 1]
    both = [dim for dim in range(len(batch)) if b.shape[dim] != 1 and a.shape[dim] != 1]
    rows = both + [dim for dim in range(len(batch)) if dim not in only_a + both]
    b_T = b.permute(*rows, *only_a, -1, -2).flatten(len(rows), -2)
    out_T = out.permute(*rows, -1, *only_a, -2)
    _multiply_into(out_T, a.permute(*rows, *only_a, -2, -1), b_T, len(both), ring, small)
    return out


def _multiply_into(out_T: Tensor, a: Tensor, b_T: Tensor, key_rank: int, ring: MatrixRing, small: bool) -> None:
    """out_T is [*rows, n, *lines], a is [*rows, *lines, k] and b_T is [*rows, n, k].

    a has only the first `key_rank` dimensions of the rows, and size 1 in the others.
    """
    *rows, n, k = b_T.shape
    lines, budget = a.shape[len(rows) : -1], _BLOCK_ENTRIES[a.device.type]
    every_row = (slice(None),) * len(rows)
    most_lines = min(math.prod(lines), min(budget, MAX_ROW_ENTRIES) // pitch(max(n, k)) // 64 * 64)
    group = math.prod(rows[key_rank:])
    row_entries = max(n * pitch(k), n * pitch(most_lines), most_lines * pitch(k) // group)

    for row_index in blocks(rows, max(1, budget // row_entries)):
        limbs = ring.to_limbs(b_T[row_index].reshape(-1, n, k), small)
        keys = a[row_index[:key_rank]]
        for line_index in blocks(lines, most_lines):
            wide = keys[*every_row, *line_index]
            wide = ring.to_wide(wide.reshape(math.prod(wide.shape[:key_rank]), -1, k))
            product = ring.multiply_limbs(limbs, wide)[..., : wide.shape[1]].view(torch.uint16)
            part = out_T[row_index][*every_row, :, *line_index]
            part.copy_(product.view(part.shape))


def _shape_fault(a: Tensor, b: Tensor) -> str | None:
    if a.shape[-1] != b.shape[-2]:
        return "a must have as many columns as b has rows"
    if b.shape[-2] > MAX_DEPTH or b.shape[-1] > MAX_DEPTH:
        return f"b must have at most {MAX_DEPTH} rows and {MAX_DEPTH} columns"
    if broadcast(a.shape[:-2], b.shape[:-2]) is None:
        return "the batch dimensions of a and b must broadcast"
    return None
