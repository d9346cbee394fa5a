"""Copying files a window at a time, with a cipher at either end or none."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from torch import Tensor

from torchkem import storage
from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import window_bytes
from torchkem.age.file import Writer
from torchkem.age.key_file import refuse_to_replace_keys
from torchkem.age.keys import Identity, Recipient
from torchkem.errors import DecryptionError, shown
from torchkem.folders.contents import Contents
from torchkem.memory import CPU
from torchkem.processes import side_by_side
from torchkem.progress import progress_bar
from torchkem.storage import File, Place, Source
from torchkem.storage.streams import write_all

Windows = AbstractContextManager[Iterable[Tensor]]  # a file, which is opened on entry


class Copy(NamedTuple):
    source: Windows
    size: int | None
    target: File | Place | None = None  # with none, the source is only read
    recipients: Sequence[Recipient] = ()  # with none, the target is not encrypted
    mode: int = 0o666


@contextmanager
def as_it_is(file: File | Place) -> Iterator[Iterable[Tensor]]:
    with storage.open_source(file) as source:
        yield windows_of(source)


def windows_of(source: Source) -> Iterator[Tensor]:
    step = window_bytes(CPU)
    offsets = itertools.count(0, step) if source.size is None else range(0, source.size, step)
    for window in source.read_each(((offset, step) for offset in offsets), CPU):
        yield window
        if len(window) < step:
            return


@contextmanager
def decrypted(file: File | Place, identities: Sequence[Identity]) -> Iterator[Iterable[Tensor]]:
    with naming(file), storage.open_source(file) as source:
        yield Decryptor(source, identities, CPU).windows()


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Says which of many files would not open."""
    try:
        yield
    except DecryptionError as error:
        raise (type(error)(f"{shown(file)}: {error}") if isinstance(file, Place) else error) from None


def size_of(file: File | Place) -> int | None:
    return file.size() if isinstance(file, Place) else None


def run(copies: Sequence[Copy], label: str, progress: bool) -> list[bytes]:
    """Runs them side by side, and returns the fingerprint of each file that was encrypted."""
    stop, lock = threading.Event(), threading.Lock()

    def run_one(copy: Copy) -> bytes:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            if stop.is_set():
                raise CancelledError
            with lock:
                done += count
                advance_bar(count)

        fingerprint = _copy(copy, advance)
        advance(max(0, (copy.size or 0) - done))  # a header and tags
        return fingerprint

    with progress_bar(progress, label, sum(copy.size or 0 for copy in copies) or None) as advance_bar:
        return side_by_side([functools.partial(run_one, copy) for copy in copies], stop)


def _copy(copy: Copy, advance: Callable[[int], None]) -> bytes:
    def pour(write: Callable[[memoryview], object]) -> None:
        for window in windows:
            write(window.numpy().data)
            advance(len(window))

    with copy.source as windows:
        if copy.target is None:
            pour(len)
        elif copy.recipients:
            with Writer(copy.target, list(copy.recipients), copy.mode) as writer:
                pour(writer.write)
            return writer._encryptor.fingerprint()
        else:
            refuse_to_replace_keys(copy.target)
            with storage.open_output(copy.target, copy.mode) as output:
                pour(functools.partial(write_all, output))
    return b""


@contextmanager
def new_folder(folder: Place, contents: Contents, output: Place, mode: int = 0o777) -> Iterator[Place]:
    """With the directories that `folder` has. It appears at `output` once the block has filled it."""
    if f"{output.key()}/".startswith(f"{folder.key().rstrip('/')}/"):
        raise ValueError(f"the output, {output}, must lie outside the folder {folder}.")
    with output.new_directory(mode) as target:
        for item in contents["directory"]:
            (target / item.name).make_directory()
        yield target


def unchanged(folder: Place, items: Iterable[storage.Item], target: Place) -> list[Copy]:
    return [Copy(as_it_is(folder / item.name), item.size, target / item.name, mode=item.mode) for item in items]
