"""Where a file's bytes come from: a path, a file object, a pipe or a tensor."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from torchkem import files
from torchkem.age.host import CPU, to_bytes
from torchkem.age.transfer import host_buffer
from torchkem.ops.ciphers import SEALED_CHUNK_BYTES

_PART_BYTES = 1 << 20  # the least that is worth a thread
_MAX_READERS = 8


class Source(ABC):
    size: int | None = None  # known if, and only if, the source can seek
    in_memory = False

    @abstractmethod
    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        """Bytes that are bound for `device`. There are fewer than `size` only at the end."""

    def read_bytes(self, offset: int, size: int) -> bytes:
        return to_bytes(self.read(offset, size, CPU))

    def has_at_least(self, size: int) -> bool:
        return self.size is not None and self.size >= size


class TensorSource(Source):
    in_memory = True

    def __init__(self, blob: Tensor) -> None:
        self._blob, self.size = blob, len(blob)

    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        return self._blob[offset : offset + size].contiguous()


class _HostSource(Source):
    def read(self, offset: int, size: int, device: torch.device) -> Tensor:
        buffer = host_buffer(size if self.size is None else max(0, min(size, self.size - offset)), device)
        return buffer[: self._fill(offset, buffer.numpy().data)]

    @abstractmethod
    def _fill(self, offset: int, buffer: memoryview) -> int: ...


class _RegularFile(_HostSource):
    """Read by several threads at once, since one cannot copy out of the page cache as fast as a GPU decrypts."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self.size = descriptor, size
        self._readers = min(-(-torch.get_num_threads() // 2), _MAX_READERS)  # torch's idle threads spin
        self._pool, self._owner = ThreadPoolExecutor(self._readers), os.getpid()

    def _fill(self, offset: int, buffer: memoryview) -> int:
        def fill_part(start: int) -> int:
            part = buffer[start : start + step]
            return files.fill(
                part, lambda rest: os.preadv(self._descriptor, [rest], offset + start + len(part) - len(rest))
            )

        readers = self._readers if os.getpid() == self._owner else 1  # a forked child has none of the pool's threads
        step = max(_PART_BYTES, -(-len(buffer) // readers))
        others = self._pool.map(fill_part, range(step, len(buffer), step))
        return fill_part(0) + sum(others)

    def close(self) -> None:
        self._pool.shutdown()


class _SeekableFile(_HostSource):
    """From where the file stands when it is opened."""

    def __init__(self, file: Any) -> None:
        self._file, self._start = file, file.tell()
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self._start

    def _fill(self, offset: int, buffer: memoryview) -> int:
        self._file.seek(self._start + offset)
        return files.read_into(self._file, buffer)


class _Pipe(_HostSource):
    """Reads only go forward, but may start a chunk or so before the last one ended."""

    _KEPT_BYTES = 2 * SEALED_CHUNK_BYTES

    def __init__(self, file: Any) -> None:
        self._file, self._position, self._kept = file, 0, b""
        self._ahead = bytearray()  # received, but not yet asked for

    def has_at_least(self, size: int) -> bool:
        while (missing := size - self._position - len(self._ahead)) > 0:
            part = memoryview(bytearray(min(missing, _PART_BYTES)))
            if not (count := files.read_into(self._file, part)):
                return False
            self._ahead += part[:count]
        return True

    def _fill(self, offset: int, buffer: memoryview) -> int:
        back = self._position - offset
        if back < 0:  # only past the end
            return 0
        again = self._kept[len(self._kept) - back :][: len(buffer)]
        buffer[: len(again)] = again
        fresh = buffer[len(again) :]
        fresh = fresh[: self._receive(fresh)]
        self._position += len(fresh)
        self._kept = (self._kept + fresh[-self._KEPT_BYTES :])[-self._KEPT_BYTES :]
        return len(again) + len(fresh)

    def _receive(self, buffer: memoryview) -> int:
        early = min(len(buffer), len(self._ahead))
        buffer[:early] = self._ahead[:early]
        del self._ahead[:early]
        return early + files.read_into(self._file, buffer[early:])


@contextmanager
def open_source(file: files.File) -> Iterator[Source]:
    """Closes what it opens, and never the caller's file."""
    with ExitStack() as stack:
        if not isinstance(file, str | os.PathLike):
            stream = stack.enter_context(files.binary(file, "read"))
            yield _SeekableFile(stream) if hasattr(stream, "seekable") and stream.seekable() else _Pipe(stream)
            return
        opened = stack.enter_context(open(files.path_of(file), "rb", buffering=0))
        status = os.fstat(opened.fileno())
        if stat.S_ISREG(status.st_mode):
            source = _RegularFile(opened.fileno(), status.st_size)
            stack.callback(source.close)
            yield source
        else:
            yield _Pipe(opened)
