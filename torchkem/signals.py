"""Cleaning up when a signal ends the process, which by default runs no `finally`."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# All that end a process by default, but for SIGKILL and the faults, after which Python cannot go on.
_NAMES = "HUP INT QUIT TERM USR1 USR2 PIPE ALRM VTALRM PROF XCPU XFSZ IO PWR STKFLT"
FATAL = [*(signal.Signals[f"SIG{name}"] for name in _NAMES.split()), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)]


@contextmanager
def before_dying(clean_up: Callable[[], None]) -> Iterator[None]:
    """The process still ends by that signal. Those that are handled or ignored already, as under nohup, stay so."""

    def die(number: int, _: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process is not ended by its own signal

    may_handle = threading.current_thread() is threading.main_thread()
    taken = [number for number in FATAL if may_handle and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, die)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
