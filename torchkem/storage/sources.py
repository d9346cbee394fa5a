"""Reading at offsets, with several reads in flight."""

import bisect
import errno
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

import torch
from torch import Tensor

from torchkem.memory import CPU
from torchkem.processes import PerProcess, Workers
from torchkem.storage.transfer import host_buffer

Span = tuple[int, int]  # an offset and a size
Result = TypeVar("Result")
Work = Callable[[Span, Tensor], Result]
Fill = Callable[[int, memoryview], int]  # reads from an offset until the buffer is full or the file ends

PAGE_BYTES = 4096
LEAST_PART_BYTES = 1 << 20  # that is worth a thread
PART_BYTES = 4 << 20
_PARTS_AHEAD = 3  # for each worker


class Source(ABC):
    size: int | None = None  # known if, and only if, the source can seek
    device: torch.device | None = None  # where its bytes are, if they are in tensors

    @abstractmethod
    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        """Bytes that are bound for `device`. There are fewer than `size` only at the end."""

    def read_each(self, spans: Iterable[Span], device: torch.device) -> Generator[Tensor, None, None]:
        """`read` of each span, of which none is longer than the first. Each holds until the next is asked for."""
        return (self.read(offset, size, device) for offset, size in spans)

    def map(self, work: Work[Result], spans: Iterable[Span], device: torch.device) -> Generator[Result, None, None]:
        """`work` of each span and its bytes, in order. Several threads may run it, but none once this is closed."""
        spans, ahead = itertools.tee(spans)
        with closing(self.read_each(ahead, device)) as arriving:
            yield from map(work, spans, arriving)

    def prefetch(self, spans: Iterable[Span], device: torch.device) -> None:  # noqa: B027 (only a hint)
        """Says that the next reads will each lie within one of these. It replaces the last such hint."""

    def read_bytes(self, offset: int, size: int) -> bytes:
        return self.read(offset, size, CPU).cpu().numpy().tobytes()

    def has_at_least(self, size: int) -> bool:
        return self.size is not None and self.size >= size


class TensorSource(Source):
    """Rows of bytes, end to end."""

    def __init__(self, rows: Sequence[Tensor]) -> None:
        self._rows, self._offsets = rows, [0, *itertools.accumulate(map(Tensor.numel, rows))]
        self.size, self.device = self._offsets[-1], rows[-1].device

    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        if len(self._rows) == 1:
            return self._rows[0][offset : offset + size].contiguous()
        first = min(bisect.bisect_right(self._offsets, offset), len(self._rows)) - 1
        stop = max(first + 1, bisect.bisect_left(self._offsets, offset + size))
        rows = zip(self._offsets[first:stop], self._rows[first:stop], strict=False)
        parts = [row[max(0, offset - start) : offset + size - start] for start, row in rows]
        return parts[0].contiguous() if len(parts) == 1 else torch.cat([part.to(device) for part in parts])


class HostSource(Source):
    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        buffer = host_buffer(self._clipped(offset, size), device)
        return buffer[: self._fill(offset, buffer.numpy().data)]

    def read_each(self, spans: Iterable[Span], device: torch.device) -> Generator[Tensor, None, None]:
        buffer = None
        for offset, size in spans:
            if buffer is None or device != CPU:  # a GPU may still be copying from it. A new one costs the CPU a fifth
                buffer = host_buffer(self._clipped(offset, size), device)
            yield buffer[: self._fill(offset, buffer.numpy().data[: self._clipped(offset, size)])]

    def _clipped(self, offset: int, size: int) -> int:
        return size if self.size is None else max(0, min(size, self.size - offset))

    @abstractmethod
    def _fill(self, offset: int, buffer: memoryview) -> int: ...


class Reading:
    """A buffer that workers are filling, a part each."""

    def __init__(self, offset: int, buffer: Tensor, fill: Fill, workers: Workers, part_bytes: int) -> None:
        self.begin, self.end, self._buffer = offset, offset + len(buffer), buffer
        self._step = -(-len(buffer) // max(1, len(buffer) // part_bytes) // PAGE_BYTES) * PAGE_BYTES
        view = buffer.numpy().data

        def start(at: int) -> Future[int]:
            return workers.start(lambda: fill(offset + at, view[at : at + step]))

        step = self._step  # so that no task holds `self`, and with it itself
        self._parts = list(map(start, range(0, len(buffer), step)))

    def take(self, offset: int, size: int) -> Tensor:
        """Waits for these bytes alone."""
        low, high = offset - self.begin, min(offset + size, self.end) - self.begin
        for number in range(low // self._step, -(-high // self._step)):
            if (count := self._parts[number].result()) < self._step:
                return self._buffer[low : min(high, number * self._step + count)]
        return self._buffer[low:high]

    def cancel(self) -> None:
        for part in self._parts:
            part.cancel()


class ParallelSource(HostSource):
    """One whose `_fill` many threads may call at once."""

    _least_part_bytes = LEAST_PART_BYTES

    def __init__(self, size: int, workers: Callable[[], Workers]) -> None:
        self.size, self._workers = size, workers
        self._prefetched: PerProcess[list[Reading]] = PerProcess(list)

    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        size = self._clipped(offset, size)
        if not (reading := self._covering(offset, size)) and not self._is_for_workers(offset, size, device):
            return super().read(offset, size, device)
        # With nothing else in flight, smaller parts keep all the workers busy.
        part_bytes = max(self._least_part_bytes, min(size // max(1, self._workers().count), PART_BYTES))
        return (reading or self._start(offset, size, device, part_bytes)).take(offset, size)

    def read_each(self, spans: Iterable[Span], device: torch.device) -> Generator[Tensor, None, None]:
        clipped = [(offset, self._clipped(offset, size)) for offset, size in spans]
        if len(clipped) < 2:
            yield from (self.read(*span, device) for span in clipped)
            return
        ahead = max(1, _PARTS_AHEAD * self._workers().count * PART_BYTES // clipped[0][1])
        queue: deque[tuple[Reading, Span, bool]] = deque()
        try:
            for number in range(len(clipped)):
                for span in clipped[number + len(queue) : number + 1 + ahead]:
                    shared = self._covering(*span)
                    queue.append((shared or self._start(*span, device, PART_BYTES), span, not shared))
                yield queue[0][0].take(*queue[0][1])
                queue.popleft()
        finally:
            for reading, _, is_own in queue:
                if is_own:
                    reading.cancel()

    def prefetch(self, spans: Iterable[Span], device: torch.device) -> None:
        clipped = ((offset, self._clipped(offset, size)) for offset, size in spans)
        self._prefetched()[:] = [
            reading or self._start(*span, device, PART_BYTES)
            for span in clipped
            if (reading := self._covering(*span)) or self._is_for_workers(*span, device)
        ]

    def _is_for_workers(self, offset: int, size: int, device: torch.device) -> bool:
        return size > 0

    def _covering(self, offset: int, size: int) -> Reading | None:
        return next((one for one in [*self._prefetched()] if one.begin <= offset and offset + size <= one.end), None)

    def _start(self, offset: int, size: int, device: torch.device, part_bytes: int) -> Reading:
        return Reading(offset, host_buffer(size, device), self._fill, self._workers(), part_bytes)


def fill(buffer: memoryview, read_some: Callable[[memoryview], int | None]) -> int:
    """Reads until `buffer` is full or the file ends, and returns the count."""
    done = 0
    while done < len(buffer) and (count := read_some(buffer[done:])) != 0:
        if count is None:
            raise BlockingIOError(errno.EAGAIN, "torchkem needs a file in blocking mode")
        done += count
    return done
