"""The command's standard streams, which may be closed, and its prompt."""

import getpass
import os
import sys
from typing import Any, BinaryIO, TextIO

from torchkem.errors import printable


def standard_input() -> BinaryIO:
    return _open(sys.stdin, "input").buffer


def standard_output() -> TextIO:
    return _open(sys.stdout, "output")


def binary_output() -> BinaryIO:
    if standard_output().isatty():
        raise ValueError("the output is binary, so it is not written to a terminal. Give -o FILE.")
    return standard_output().buffer


def _open(stream: Any, name: str) -> TextIO:
    """Python leaves None for a stream that was closed when it started."""
    if stream is None:
        raise ValueError(f"standard {name} is closed.")
    return stream


def silence_closed_errors() -> None:
    """Or `print` would send messages to standard output, among the data."""
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def ask_passphrase(of: str) -> str:
    of = "standard input" if of == "-" else of
    try:
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))  # or getpass would read the data on standard input
        return getpass.getpass(f"Passphrase of {printable(of)}: ")
    except (OSError, EOFError):
        raise ValueError(f"{of} needs a passphrase, which must be typed at a terminal.") from None
