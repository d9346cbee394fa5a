"""Runs a scheme's steps, which take [rows, width] tensors, over batches of any shape and size."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch.broadcasting import as_rows, with_batch, with_rank
from torchkem.batch.coins import SeededCoins
from torchkem.memory import destination
from torchkem.slicing import CPU_ROWS_PER_TASK, Index, blocks, without_repeats

CUDA_SCRATCH_BYTES = 3 << 30
CUBLAS_KEEPS_BYTES = 1 << 30  # of those, for that engine's own operands
CPU_ROWS_PER_THREAD = 512  # few enough to stay in cache, and enough to hide Python's time
CPU_SCRATCH_BYTES_PER_THREAD = 16 << 20

Prepared = Sequence[Tensor]  # a key in the form that a step wants it: the same on every device and engine


class Algorithm(Protocol):
    """What sets the size of a slice."""

    @property
    def engine(self) -> str: ...

    @property
    def scratch_bytes(self) -> int: ...


def slice_rows(scheme: Algorithm, device: torch.device) -> int:
    if device.type == "cuda":
        kept = CUBLAS_KEEPS_BYTES if scheme.engine == "cublas" else 0
        return max(1, (CUDA_SCRATCH_BYTES - kept) // scheme.scratch_bytes)
    tasks = max(1, CPU_SCRATCH_BYTES_PER_THREAD // (CPU_ROWS_PER_TASK * scheme.scratch_bytes))
    return min(CPU_ROWS_PER_THREAD, tasks * CPU_ROWS_PER_TASK) * torch.get_num_threads()


def map_rows(scheme: Algorithm, step: Callable[[Tensor], Sequence[Tensor]], data: Tensor) -> list[Tensor]:
    """A step that takes no key."""
    return run(scheme, lambda _, rows: step(rows), data.shape[:-1], [data])


def run(
    scheme: Algorithm,
    step: Callable[..., Sequence[Tensor]],
    batch: Sequence[int],
    data: Sequence[Tensor | SeededCoins],
    key: Prepared = (),
    prepare: Callable[[Tensor], Prepared] | None = None,
) -> list[Tensor]:
    """step(key, *data) over `batch`, to which all broadcast. With `prepare`, `key` is one encoded key tensor."""
    rank, limit = len(batch), slice_rows(scheme, device := data[0].device)
    data = [
        one.expand(*batch, -1) if isinstance(one, Tensor) and one.shape[:-1] != tuple(batch) else one for one in data
    ]

    # Ops want the rows that share a key to be consecutive, so the dimensions that it broadcasts over go last.
    key = [with_rank(without_repeats(part), rank) for part in key]
    order = sorted(range(rank), key=lambda dim: key[0].shape[dim] == 1) if key and rank > 1 else list(range(rank))
    if (rows := math.prod(batch)) <= limit and order == sorted(order):
        with ops.Wiping() as wiping:
            ready = _prepared(list(map(as_rows, key)), prepare)
            results = step(ready, *_slices_of(data, (), 0, rows))
            return wiping.spare([with_batch(_own_storage(result), batch) for result in results])

    shape, key = [batch[dim] for dim in order], [part.permute(*order, rank) for part in key]
    data = [one.permute(*order, rank) if isinstance(one, Tensor) else one for one in data]
    outputs: list[Tensor] = []
    ready_index, first_row = None, 0
    with ExitStack() as of_key:  # a prepared key may serve several slices, and is cleared after the last
        for index in blocks(shape, limit):
            block = [len(range(size)[cut]) for size, cut in zip(shape, index, strict=False)] + shape[len(index) :]
            rows = math.prod(block)

            key_index = tuple(cut for cut, size in zip(index, key[0].shape, strict=False) if size != 1) if key else ()
            if key_index != ready_index:
                ready = ()  # frees the last slice's key before the next is made
                of_key.close()
                of_key.enter_context(ops.Wiping())
                ready = _prepared([as_rows(part, key_index) for part in key], prepare)
                ready_index = key_index

            with ops.Wiping():
                results = step(ready, *_slices_of(data, index, first_row, rows))
                outputs = outputs or [destination((*batch, one.shape[1]), one.dtype, device) for one in results]
                for i, output in enumerate(outputs):
                    output.permute(*order, rank)[index] = results[i].unflatten(0, block)
            first_row += rows
            del results
    return outputs


def _slices_of(data: Sequence[Tensor | SeededCoins], index: Index, first_row: int, rows: int) -> list[Tensor]:
    return [one.rows(first_row, rows) if isinstance(one, SeededCoins) else as_rows(one, index) for one in data]


def _prepared(key: Prepared, prepare: Callable[[Tensor], Prepared] | None) -> Prepared:
    return prepare(key[0]) if prepare else key


def _own_storage(result: Tensor) -> Tensor:
    """Copies a view, which would keep its neighbours alive and take them along into a saved file."""
    if result.untyped_storage().nbytes() == result.nbytes and result.is_contiguous():
        return result
    return ops.concat([result]) if result.dtype is torch.uint8 else result.clone(memory_format=torch.contiguous_format)
