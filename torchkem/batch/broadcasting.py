"""Batch shapes, and the [rows, width] form that ops take."""

import math
from collections.abc import Sequence

from torch import Tensor

from torchkem.slicing import Index


def broadcast(first: Sequence[int], second: Sequence[int]) -> list[int] | None:
    """The shape that both expand to, if there is one. torch.broadcast_shapes would import sympy, which is slow."""
    rank = max(len(first), len(second))
    pairs = list(zip(*([1] * (rank - len(shape)) + list(shape) for shape in (first, second)), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return [b if a == 1 else a for a, b in pairs]


def expands_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


# Each view costs microseconds, which add up in a small batch, so these make none that would change nothing.
def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """With at least `rank` batch dimensions."""
    return tensor if tensor.dim() > rank else tensor[(None,) * (rank + 1 - tensor.dim())]


def as_rows(tensor: Tensor, index: Index = ()) -> Tensor:
    tensor = tensor[index] if index else tensor
    return tensor if tensor.dim() == 2 else tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def with_batch(rows: Tensor, batch: Sequence[int]) -> Tensor:
    """The reverse of `as_rows`."""
    return rows if len(batch) == 1 else rows.view(*batch, rows.shape[1])
