"""Threads and values that keep working in a forked child, and after the main thread has ended."""

import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch

Value = TypeVar("Value")

_OPENMP, _PAUSE_SOFT = ctypes.CDLL(torch._C.__file__), 1  # the one that torch links to
_MOST_THREADS = 16  # that run Python in turn


class PerProcess(Generic[Value]):
    """A value that each process makes on first use. A child cannot use its parent's locks, threads or connections."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._made: dict[int, Value] = {}

    def __call__(self) -> Value:
        if (process := os.getpid()) not in self._made:
            self._made.setdefault(process, self._make())
        return self._made[process]


class Workers:
    """Threads that take tasks in order, and run ops alone. A ThreadPoolExecutor stops when the main thread ends."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self.count = 0
        with suppress(RuntimeError):  # an interpreter that is ending may start none, and then callers do the work
            while self.count < count:
                threading.Thread(target=self._serve, name="torchkem-worker", daemon=True).start()
                self.count += 1

    def start(self, task: Callable[[], Value]) -> Future[Value]:
        future: Future[Value] = Future()
        if self.count:
            self._tasks.put((future, task))
        else:
            _run(future, task)
        return future

    def _serve(self) -> None:
        torch.get_num_threads()  # whose first call on a thread sets the count that is replaced here
        _OPENMP.omp_set_num_threads(1)
        while True:
            _run(*self._tasks.get())


def _run(future: Future[Value], task: Callable[[], Value]) -> None:
    """Gives the future the task's result or error, unless it is cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


_BY_COUNT: PerProcess[dict[int, Workers]] = PerProcess(dict)


def in_place_of_torch() -> Workers:
    """As many workers as torch has threads."""
    count = min(torch.get_num_threads(), _MOST_THREADS)
    return _BY_COUNT().get(count) or _BY_COUNT().setdefault(count, Workers(count))


_SIDE_BY_SIDE = PerProcess(lambda: Workers(8))


def side_by_side(tasks: Sequence[Callable[[], Value]], stop: threading.Event) -> list[Value]:
    """Runs a few at a time, which share torch's threads. After an error it sets `stop`, and waits for the rest."""
    if len(tasks) < 2:
        return [task() for task in tasks]
    workers = _SIDE_BY_SIDE()
    share = max(1, torch.get_num_threads() // max(1, min(len(tasks), workers.count)))

    def with_share(task: Callable[[], Value]) -> Value:
        if workers.count:
            _OPENMP.omp_set_num_threads(share)
        return task()

    futures: list[Future[Value]] = []
    try:
        futures += (workers.start(functools.partial(with_share, task)) for task in tasks)
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    except BaseException:
        stop.set()
        wait([future for future in futures if not future.cancel()])
        raise
    return [future.result() for future in futures]


# A child would wait for ever for the threads that our ops, or torch's, left idle. After this, both start new ones.
os.register_at_fork(before=lambda: _OPENMP.omp_pause_resource_all(_PAUSE_SOFT))
