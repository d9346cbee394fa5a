"""Files that appear whole or not at all, and file objects that read or write less than they are asked to."""

import errno
import io
import os
import secrets
import socket
import stat
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from torchkem.errors import InvalidKeyError, holds_secret_key

File = str | os.PathLike[str] | IO[bytes] | io.IOBase | socket.socket

_TEMPORARY: dict[str, int] = {}  # the names that `replacing` may be using, with their directories


def not_a_path(advice: str) -> InvalidKeyError:
    return InvalidKeyError(f"got a key's text where a file's path is wanted. {advice}")


def path_of(path: str | os.PathLike[str], advice: str = "Check the order of the arguments.") -> str:
    """Every caller's path comes through here. A key in its place would end up in an OSError, or as a file's name."""
    text = os.fsdecode(path)
    is_raw_key = isinstance(path, bytes) and not text.isprintable() and not os.path.lexists(path)
    if is_raw_key or holds_secret_key(text):
        raise not_a_path(advice)
    return text


@contextmanager
def binary(file: Any, verb: str) -> Iterator[Any]:
    """`file` as an object that can "read" or "write" bytes."""
    if isinstance(file, socket.socket):
        with file.makefile("rb" if verb == "read" else "wb", buffering=0) as stream:
            yield stream
    elif isinstance(file, io.TextIOBase) or not hasattr(file, verb):
        raise TypeError(f"expected a path or a file opened in binary mode, got {type(file).__name__}.")
    else:
        yield file


def fill(buffer: memoryview, read_some: Callable[[memoryview], int | None]) -> int:
    """Reads until `buffer` is full or the file ends, and returns the count."""
    done = 0
    while done < len(buffer) and (count := read_some(buffer[done:])) != 0:
        if count is None:
            raise BlockingIOError(errno.EAGAIN, "torchkem needs a file in blocking mode")
        done += count
    return done


def read_into(file: Any, buffer: memoryview) -> int:
    def read_some(rest: memoryview) -> int | None:
        if (data := file.read(len(rest))) is None:
            return None
        rest[: len(data)] = data
        return len(data)

    # `read` is the one method that every file-like object has. Python's own files save a copy with `readinto`.
    if type(file) is io.BufferedReader:  # whose `readinto` would keep a signal's handler waiting for a stalled pipe
        return fill(buffer, file.readinto1)
    return fill(buffer, file.readinto if type(file) in (io.FileIO, io.BytesIO) else read_some)


def write_all(file: Any, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        # Another kind of file may keep what it is handed, and `data` may be a buffer that is about to be reused.
        count = file.write(rest if type(file) in (io.FileIO, io.BufferedWriter, io.BytesIO) else bytes(rest[: 1 << 20]))
        if count is None and not isinstance(file, io.RawIOBase):  # it keeps no count, so it took everything
            count = 1 << 20
        if not count:
            raise BlockingIOError(errno.EAGAIN, "torchkem needs a file in blocking mode")
        rest = rest[count:]


@contextmanager
def open_output(file: File, mode: int = 0o666) -> Iterator[Any]:
    """A file for `write_all`. A path to a regular file is replaced atomically, and only if the block succeeds."""
    if not isinstance(file, str | os.PathLike):
        with binary(file, "write") as stream:
            yield stream
            if hasattr(stream, "flush"):
                stream.flush()
    elif (os.path.exists(path_of(file)) and not os.path.isfile(file)) or not os.path.basename(file):
        # A pipe or a device. A directory fails here.
        with open(file, "wb", buffering=0) as stream:
            yield stream
    else:
        with replacing(os.path.realpath(file), mode) as stream:
            yield stream


def make_private(descriptor: int) -> None:
    """Comes before a key is written. A shell makes files that all can read, and so do some file systems."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode) and mode & 0o077:
        with suppress(OSError):
            os.fchmod(descriptor, mode & 0o700)
        if os.fstat(descriptor).st_mode & 0o077:
            warnings.warn("other users can read this key file, and its mode cannot be changed. Move it.", stacklevel=4)


def create_private(path: str | os.PathLike[str], data: bytes) -> None:
    """Durably writes a new file that only its owner can read."""
    with open(path_of(path), "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            make_private(file.fileno())
            write_all(file, data)
            os.fsync(file.fileno())
        except BaseException:
            os.unlink(path)
            raise
    with _directory(os.path.dirname(os.path.realpath(path))) as directory:
        os.fsync(directory)


def make_directories(path: str) -> None:
    """Durably, at an absolute path. Other processes may be making the same ones."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        if not os.path.exists(parent):
            make_directories(parent)
        os.makedirs(path, exist_ok=True)
        with _directory(parent) as directory:
            os.fsync(directory)


@contextmanager
def _directory(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str, mode: int = 0o666) -> Iterator[io.FileIO]:
    """A new file, which durably takes the place of whatever is at the absolute `path` if the block succeeds."""
    folder, name = os.path.split(path)
    with _directory(folder) as directory, _temporary_name(directory) as temporary:
        try:
            # A file with no name vanishes even if the process is killed. Not every file system has them.
            descriptor, named = os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), False
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
                raise
            descriptor, named = os.open(temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode, dir_fd=directory), True
        with open(descriptor, "wb", buffering=0) as file:
            with suppress(FileNotFoundError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(path).st_mode) & mode)
            yield file
            os.fsync(descriptor)
            if not named:
                os.link(f"/proc/self/fd/{descriptor}", temporary, dst_dir_fd=directory)
        os.replace(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
        os.fsync(directory)


@contextmanager
def _temporary_name(directory: int) -> Iterator[str]:
    """A file that has this name when the block ends is removed."""
    name = f".torchkem-{secrets.token_hex(8)}.tmp"
    _TEMPORARY[name] = directory
    try:
        yield name
    finally:
        _remove(name, directory)
        del _TEMPORARY[name]


def remove_temporary_files() -> None:
    """For a process that is about to end without unwinding."""
    for name, directory in list(_TEMPORARY.items()):
        _remove(name, directory)


def _remove(name: str, directory: int) -> None:
    with suppress(OSError):  # mostly there is none, and an error here must not hide the one that stopped the write
        os.unlink(name, dir_fd=directory)
