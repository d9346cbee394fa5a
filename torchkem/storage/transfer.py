"""Bytes between host and GPU. Copies go through pinned memory on a stream of their own, so that they overlap
with the kernels on the caller's stream, and with file I/O."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from torchkem.memory import CPU

_IN_FLIGHT = 3  # windows; this bounds the memory on both sides


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """Runs a block after the work that is queued now, but not behind what other threads queue later."""
    if device.type != "cuda":
        yield
        return
    (stream := _copy_stream(device)).wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        yield


def host_buffer(size: int, device: torch.device) -> Tensor:
    """For bytes on their way to or from `device`."""
    if device.type == "cuda":
        return torch.empty(size, dtype=torch.uint8, device=CPU, pin_memory=True)
    # glibc cannot give one of torch's aligned blocks the hole that the last one left, so they would pile up.
    return torch.from_numpy(np.empty(size, np.uint8))


def start_download(row: Tensor) -> Callable[[], Tensor]:
    """Gives the function that waits for these bytes on the host, and for no work that is queued later."""
    if not row.is_cuda:
        return lambda: row
    host, stream = host_buffer(len(row), row.device), _copy_stream(row.device)
    stream.wait_stream(torch.cuda.current_stream(row.device))
    row.record_stream(stream)
    with torch.cuda.stream(stream):
        host.copy_(row, non_blocking=True)
    copied = stream.record_event()

    def wait() -> Tensor:
        copied.synchronize()
        return host

    return wait


def download(windows: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each window on the host. The next few are made and copied while the caller writes this one."""
    queue: deque[Callable[[], Tensor]] = deque()
    for window in windows:
        queue.append(start_download(window))
        while len(queue) > (_IN_FLIGHT if window.is_cuda else 0):
            yield queue.popleft()()
    while queue:
        yield queue.popleft()()


class Uploader:
    """Moves windows to a device without waiting, unless the device has fallen behind."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._reached: deque[torch.cuda.Event] = deque()

    def __call__(self, window: Tensor) -> Tensor:
        if window.device == self._device or self._device == CPU:
            return window.to(self._device)
        current, stream = torch.cuda.current_stream(self._device), _copy_stream(self._device)
        self._reached.append(current.record_event())
        if len(self._reached) > _IN_FLIGHT:
            self._reached.popleft().synchronize()
        with torch.cuda.stream(stream):
            moved = window.to(self._device, non_blocking=True)
        current.wait_stream(stream)
        moved.record_stream(current)
        return moved
