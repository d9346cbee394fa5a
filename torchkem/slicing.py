"""Cutting a batch down: to its distinct items, and into blocks of bounded size."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

Index = tuple[slice, ...]

CPU_ROWS_PER_TASK = 32  # the fewest that most ops give to a thread; see csrc/cpu/common/run.h


def without_repeats(tensor: Tensor, item_dims: int = 1) -> Tensor:
    """Undoes `expand` in the batch, so that a shared key or matrix is worked on once."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:-item_dims])]


def blocks(shape: Sequence[int], limit: int) -> Iterator[Index]:
    """Indices that cover `shape` in order, each with at most `limit` elements. The whole shape's index is ()."""
    whole, size = len(shape), 1  # dimensions from `whole` on fit uncut
    while whole and size * shape[whole - 1] <= limit:
        whole -= 1
        size *= shape[whole]
    if whole == 0 or 0 in shape:
        yield ()
        return
    step = limit // size
    for outer in itertools.product(*map(range, shape[: whole - 1])):
        for start in range(0, shape[whole - 1], step):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))


def in_blocks(step: Callable[..., Tensor], key: Tensor, operands: Sequence[Tensor], limit: int) -> Tensor:
    """step(key, *operands) on at most `limit` rows at a time. Each row of `key` serves a group of the operands'."""
    if len(operands[0]) <= limit:
        return step(key, *operands)
    shape = len(key), len(operands[0]) // len(key)
    out = None
    for index in blocks(shape, limit):
        part = step(key[index[0]], *(operand.unflatten(0, shape)[index].flatten(0, 1) for operand in operands))
        out = part.new_empty((*shape, *part.shape[1:])) if out is None else out
        out[index].view_as(part).copy_(part)
    assert out is not None
    return out.flatten(0, 1)
