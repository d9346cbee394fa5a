"""Regular files, read by position. That moves no offset, so threads and forked processes can share one."""

import functools
import io
import os
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import wait
from contextlib import suppress

import torch

from torchkem.memory import CPU
from torchkem.processes import PerProcess, Workers, in_place_of_torch
from torchkem.storage.sources import LEAST_PART_BYTES, PAGE_BYTES, ParallelSource, Reading, Result, Span, Work, fill
from torchkem.storage.transfer import host_buffer

# One thread cannot copy out of the page cache as fast as a GPU takes it. One core is left to the caller.
_READERS = PerProcess(lambda: Workers(max(1, min(len(os.sched_getaffinity(0)) - 1, 31))))


def read_at(file: io.FileIO, offset: int, buffer: memoryview) -> int:
    return fill(buffer, lambda rest: os.preadv(file.fileno(), [rest], offset + len(buffer) - len(rest)))


class RegularFile(ParallelSource):
    """From byte `start` on."""

    def __init__(self, file: io.FileIO, start: int, size: int, owner: object) -> None:
        super().__init__(size, _READERS)
        self._file, self._base, self._owner = file, start, owner  # which would close `file` if it were collected

    def _fill(self, offset: int, buffer: memoryview) -> int:
        return read_at(self._file, self._base + offset, buffer)

    def map(self, work: Work[Result], spans: Iterable[Span], device: torch.device) -> Generator[Result, None, None]:
        """On the CPU, readers would fight torch's threads for the cores. So each thread reads what it then works on."""
        spans = list(spans)
        if device != CPU or len(spans) < 2 or self._is_for_workers(*spans[len(spans) // 2], device):
            yield from super().map(work, spans, device)
            return
        own = threading.local()

        def task(offset: int, size: int) -> Result:
            if not hasattr(own, "buffer"):
                own.buffer = host_buffer(spans[0][1], CPU)
            count = self._fill(offset, own.buffer.numpy().data[: self._clipped(offset, size)])
            return work((offset, size), own.buffer[:count])

        futures = [in_place_of_torch().start(functools.partial(task, *span)) for span in spans]
        try:
            yield from (future.result() for future in futures)
        finally:
            wait([future for future in futures if not future.cancel()])

    def _is_for_workers(self, offset: int, size: int, device: torch.device) -> bool:
        # Not the page that `_start` asks about, which would then seem to be cached.
        return size >= LEAST_PART_BYTES and (device != CPU or not self._may_be_cached(offset + size // 4))

    def _start(self, offset: int, size: int, device: torch.device, part_bytes: int) -> Reading:
        if self._may_be_cached(offset + size // 2):
            return super()._start(offset, size, device, part_bytes)
        # Direct I/O takes whole pages, of the file and of memory.
        before = (self._base + offset) % PAGE_BYTES
        size = -(-(before + size) // PAGE_BYTES) * PAGE_BYTES
        buffer = host_buffer(size + PAGE_BYTES, device)
        buffer = buffer[-buffer.data_ptr() % PAGE_BYTES :][:size]
        return Reading(offset - before, buffer, self._fill_directly, self._workers(), part_bytes)

    def _may_be_cached(self, offset: int) -> bool:
        """Asking fetches that page. So whoever reads the file next does not read directly, and fills the cache."""
        try:
            os.preadv(self._file.fileno(), [bytearray(1)], self._base + offset, os.RWF_NOWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _fill_directly(self, offset: int, buffer: memoryview) -> int:
        """From a disk, this is faster than through the page cache. What it does not bring is read as usual."""
        done = 0
        with suppress(OSError), io.FileIO(f"/proc/self/fd/{self._file.fileno()}", opener=_open_directly) as direct:
            done = os.preadv(direct.fileno(), [buffer], self._base + offset)
        return done + self._fill(offset + done, buffer[done:])


def _open_directly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_DIRECT)
