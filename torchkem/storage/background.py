"""Writes that go on after their call has returned. Those to one file land in order."""

import atexit
import concurrent.futures.thread  # noqa: F401 (its exit hook must be the older one, to run after ours)
import multiprocessing
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from torchkem.errors import printable, shown
from torchkem.processes import PerProcess
from torchkem.storage.place import File, Place

_LOCK = PerProcess(threading.RLock)
_LAST: PerProcess[dict[object, threading.Event]] = PerProcess(dict)  # by file, what its last write will set
_WRITES: PerProcess[weakref.WeakSet["_Write"]] = PerProcess(weakref.WeakSet)


class _Write(Future[None]):
    """A failure that nobody asks for is printed: when the future is dropped, or else at exit."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.unseen = name, ""

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error, self.unseen = super().exception(timeout), ""
        return error

    def report(self) -> None:
        if self.unseen:
            print(f"torchkem: error: async_save to {self.name} failed: {self.unseen}", file=sys.stderr, flush=True)
            self.unseen = ""

    __del__ = report


def _key(file: File | Place) -> object:
    return file.key() if isinstance(file, Place) else id(file)


def wait_for_writes(file: File | Place) -> None:
    """Comes before any other write to the file, which an earlier one would land on."""
    if _LAST() and (last := _LAST().get(_key(file))):
        last.wait()


def start(file: File | Place, write: Callable[[], None]) -> Future[None]:
    future = _Write(shown(file) if isinstance(file, Place) else "a file object")
    future.set_running_or_notify_cancel()
    key, ended, tasks = _key(file), threading.Event(), [write]

    def run() -> None:
        failure = None
        try:
            if earlier:
                earlier.wait()
            tasks.pop()()  # so that what it holds is free before anyone hears that it is done
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            failure, future.unseen = error, printable(f"{type(error).__name__}: {error}")
        with _LOCK():
            if _LAST().get(key) is ended:
                del _LAST()[key]
        ended.set()  # before the future's callbacks, which may write too
        if failure is None:
            future.set_result(None)
        else:
            future.set_exception(failure)

    with _LOCK():
        _WRITES().add(future)
        earlier, _LAST()[key] = _LAST().get(key), ended
    if threading.main_thread().is_alive():
        with suppress(RuntimeError):
            threading.Thread(target=run, name="torchkem-writer", daemon=False).start()
            return future
    run()  # an interpreter that is ending may not wait for a thread, or start one
    return future


def _finish() -> None:
    while pending := list(_LAST().values()):
        pending[0].wait()
    if multiprocessing.parent_process():  # which runs no atexit hooks
        _report()


def _report() -> None:
    for future in list(_WRITES()):
        future.report()


# Python shuts its thread pools down before it waits for threads, and an upload may need them. Hooks run last first.
with suppress(RuntimeError):
    threading._register_atexit(_finish)  # type: ignore[attr-defined]
atexit.register(_report)
