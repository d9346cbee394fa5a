"""File objects, which may read or write less than they are asked to, and may be wrong about whether they can seek."""

import errno
import io
import os
import socket
import stat
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torchkem.processes import PerProcess, Workers
from torchkem.storage.descriptors import RegularFile, read_at
from torchkem.storage.sources import LEAST_PART_BYTES, PART_BYTES, HostSource, ParallelSource, Source, fill

_DOWNLOADERS = PerProcess(lambda: Workers(16))
_KEPT_READS, _KEPT_BYTES = 64, 128 << 10
_PLAIN_WRAPPERS = {"_TemporaryFileWrapper": "file", "LocalFileOpener": "f"}  # of tempfile and fsspec


def expect_binary(file: Any, verb: str) -> None:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, verb) or isinstance(file, socket.socket)):
        raise TypeError(f"expected a path or a file opened in binary mode, got {type(file).__name__}.")


@contextmanager
def binary(file: Any, verb: str) -> Iterator[Any]:
    """`file` as an object that can "read" or "write" bytes."""
    expect_binary(file, verb)
    if isinstance(file, socket.socket):
        with file.makefile("rb" if verb == "read" else "wb", buffering=0) as stream:
            yield stream
    else:
        yield file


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


def source_of(file: Any, seeking: bool = False, reopened: Callable[[], Any] | None = None) -> Source:
    """From where `file` stands. `reopened` gives this process's own copy of it.

    Unless the caller is `seeking`, a stream of unknown kind is read in order: to find the end of a compressed one is to
    read it all, and there may be no way back. So is a file whose size is given as 0, as in /proc.
    """
    inner = getattr(file, _PLAIN_WRAPPERS.get(type(file).__name__, ""), file)
    raw = inner.raw if type(inner) in (io.BufferedReader, io.BufferedRandom) else inner
    with suppress(OSError, AttributeError, ValueError, NotImplementedError):  # all the ways to say "cannot seek"
        if type(raw) is io.FileIO:
            if raw.writable():
                inner.flush()
            status, start = os.fstat(raw.fileno()), inner.tell()
            if stat.S_ISREG(status.st_mode) and (status.st_size or not os.pread(raw.fileno(), 1, 0)):
                return RegularFile(raw, start, max(0, status.st_size - start), file)
        elif _fetches_ranges(file):
            return _Ranges(reopened or (lambda: file))
        elif (seeking or isinstance(raw, io.BytesIO | io.FileIO)) and _claims_to_seek(file):
            source = _Seekable(reopened or (lambda: file))
            return source if source.size else _Pipe(file)
    return _Pipe(file)


def _fetches_ranges(file: Any) -> bool:
    """As fsspec's remote files do. FTP's have one connection, and those of "blockcache::" must fill that cache."""
    if not hasattr(file, "_fetch_range") or file.mode != "rb" or not file.size:
        return False
    return type(file).__name__ != "FTPFile" and file.cache.name != "mmap" and file.seekable()


def _claims_to_seek(file: Any) -> bool:
    """A gzip file always does, so the file under it is asked too."""
    under = getattr(file, "fileobj", None) or getattr(file, "raw", None)
    return file.seekable() and (under is None or under is file or _claims_to_seek(under))


class _Remembering(HostSource):
    """Keeps the ends of its last reads. Readers go back a little, which a pipe cannot, and other files do slowly."""

    _kept: deque[tuple[int, bytes]]

    def _fill(self, offset: int, buffer: memoryview) -> int:
        def read_some(rest: memoryview) -> int:
            at = offset + len(buffer) - len(rest)
            for start, data in self._kept.copy():
                if start <= at < start + len(data):
                    known = memoryview(data)[at - start :][: len(rest)]
                    rest[: len(known)] = known
                    return len(known)
                rest = rest[: start - at] if start > at else rest
            count = self._fetch(at, rest)
            if end := bytes(rest[:count][-_KEPT_BYTES:]):
                self._kept.append((at + count - len(end), end))
            return count

        return fill(buffer, read_some)

    @abstractmethod
    def _fetch(self, offset: int, buffer: memoryview) -> int: ...


class _Ranges(_Remembering, ParallelSource):
    """Asks for exactly the bytes that are wanted. The file's own `read` would fetch up to 50 MiB more."""

    _least_part_bytes = PART_BYTES

    def __init__(self, file: Callable[[], Any]) -> None:
        self._file, self._base, self._kept = file, file().tell(), deque(maxlen=_KEPT_READS)
        super().__init__(max(0, file().size - self._base), _DOWNLOADERS)

    def _fetch(self, offset: int, buffer: memoryview) -> int:
        data = self._file()._fetch_range(self._base + offset, self._base + offset + len(buffer))[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)


class _Seekable(_Remembering):
    def __init__(self, file: Callable[[], Any]) -> None:
        self._file, self._base, self._kept = file, file().tell(), deque(maxlen=_KEPT_READS)
        self._lock, self._process = PerProcess(threading.RLock), os.getpid()
        file().seek(0, os.SEEK_END)
        self.size = max(0, file().tell() - self._base)

    def _fetch(self, offset: int, buffer: memoryview) -> int:
        file = self._file()
        if os.getpid() != self._process and isinstance(raw := getattr(file, "raw", file), io.FileIO):
            return read_at(raw, self._base + offset, buffer)  # its offset is the parent's too
        with self._lock():
            file.seek(self._base + offset)
            return read_into(file, buffer)


class _Pipe(_Remembering):
    def __init__(self, file: Any) -> None:
        self._file, self._position, self._kept = file, 0, deque(maxlen=_KEPT_READS)
        self._ahead = bytearray()  # received, but not yet asked for
        self._ended = False  # a terminal would wait for another Ctrl-D

    def has_at_least(self, size: int) -> bool:
        while (missing := size - self._position - len(self._ahead)) > 0 and not self._ended:
            part = memoryview(bytearray(min(missing, LEAST_PART_BYTES)))
            self._ahead += part[: self._receive(part)]
        return missing <= 0

    def _fetch(self, offset: int, buffer: memoryview) -> int:
        if offset != self._position:  # past the end, or lost to an error
            return 0
        early = min(len(buffer), len(self._ahead))
        buffer[:early] = self._ahead[:early]
        del self._ahead[:early]
        count = early + self._receive(buffer[early:])
        self._position += count
        return count

    def _receive(self, buffer: memoryview) -> int:
        count = 0 if self._ended else read_into(self._file, buffer)
        self._ended |= count < len(buffer)
        return count
