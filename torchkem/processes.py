"""What keeps working in a forked child, and after the main thread has ended."""

import ctypes
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch

Value = TypeVar("Value")

_OMP_PAUSE_SOFT = 1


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
    """Threads that run tasks in order. A ThreadPoolExecutor would refuse them once the main thread has ended."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self.count = 0
        with suppress(RuntimeError):  # an interpreter that is ending may start none, and then callers do the work
            while self.count < count:
                threading.Thread(target=self._serve, name="torchkem-reader", daemon=True).start()
                self.count += 1

    def start(self, task: Callable[[], Value]) -> Future[Value]:
        future: Future[Value] = Future()
        if self.count:
            self._tasks.put((future, task))
        else:
            run(future, task)
        return future

    def _serve(self) -> None:
        while True:
            run(*self._tasks.get())


def run(future: Future[Value], task: Callable[[], Value]) -> None:
    """Gives the future the task's result or error, unless it is cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


def _release_openmp_threads() -> None:
    """A child would wait for ever for the threads that our ops, or torch's, left idle. Both sides start new ones."""
    with suppress(AttributeError):  # a torch without OpenMP
        ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_release_openmp_threads)
