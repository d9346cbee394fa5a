"""fsspec URLs."""

import errno
import io
import os
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem

from torchkem.processes import PerProcess
from torchkem.storage.local import LocalPath
from torchkem.storage.place import UNFINISHED, Item, Place, cannot_rename, is_taken, temporary_name
from torchkem.storage.sources import Source
from torchkem.storage.streams import source_of, write_all

# Here an object appears only when its upload is complete. Elsewhere, opening a file for writing may empty it.
_OBJECT_STORES = {"s3", "gcs", "abfs"}
_COMPARED_BYTES = 4096


def from_url(url: str, options: dict[str, Any]) -> Place:
    fs, path = url_to_fs(url, **options)
    return LocalPath(path) if isinstance(fs, LocalFileSystem) else Url(url, options, path)


def _may_clean_up(process: int) -> bool:
    """A child leaves that to its parent. Once Python has stopped fsspec's thread, a call would never return."""
    return os.getpid() == process and not sys.is_finalizing()


@dataclass(frozen=True, repr=False)  # the URL and the options may hold passwords
class Url(Place):
    url: str
    options: dict[str, Any]
    path: str  # within the file system
    _shown_after: str = ""

    def __str__(self) -> str:
        return re.sub(r"(?<=://)[^/]*@|\?\w[\w-]*=.*", "", self.url).rstrip("/") + self._shown_after

    def __truediv__(self, name: str) -> Self:
        path = f"{self.path.rstrip('/')}/{name}"
        return replace(self, path=path, _shown_after=f"{self._shown_after}/{name}") if name else self

    def _layers(self) -> list[Any]:
        """Any caches, and then the file system behind them. fsspec keeps these for each process."""
        layers = [url_to_fs(self.url, **self.options)[0]]
        while isinstance(layers[-1], CachingFileSystem):
            layers.append(layers[-1].fs)
        layers[-1].invalidate_cache(self.path)
        layers[-1].invalidate_cache(posixpath.dirname(self.path))
        return layers

    @property
    def _fs(self) -> Any:
        return self._layers()[-1]

    def _speaks(self, protocols: set[str]) -> bool:
        protocol = self._fs.protocol
        return not protocols.isdisjoint([protocol] if isinstance(protocol, str) else protocol)

    def key(self) -> str:
        return self._fs.unstrip_protocol(self.path.rstrip("/"))

    def size(self) -> int | None:
        try:
            info = self._fs.info(self.path)
        except FileNotFoundError:
            return None
        return info["size"] if info["type"] == "file" else None

    def names(self) -> list[str]:
        try:
            return [posixpath.basename(path) for path in self._fs.ls(self.path, detail=False)]
        except FileNotFoundError:  # as an object store says of an empty directory
            return []

    def is_directory(self) -> bool:
        with suppress(FileNotFoundError):
            return self._fs.info(self.path)["type"] == "directory"
        return False

    def walk(self) -> Iterator[Item]:
        (fs := self._fs).invalidate_cache()
        for path, info in sorted(fs.find(self.path, withdirs=True, detail=True).items()):
            if not (name := path[len(self.path.rstrip("/")) + 1 :].removesuffix("/")):
                continue
            if {"", ".", ".."} & set(name.split("/")):  # a store allows such a name, which would lead out of a copy
                yield Item(name, "other")
            elif info["type"] == "directory" or path.endswith("/"):
                yield Item(name, "directory")
            else:
                yield Item(name, "file", info["size"], version=info)

    @contextmanager
    def reading(self, cached: bool = True) -> Iterator[Source]:
        fs = PerProcess(lambda: self._layers()[0 if cached else -1])  # an archive closes its files when it is collected
        file = PerProcess(lambda: self._open(fs()))
        first = file()
        try:
            yield source_of(first, seeking=True, reopened=file)
        finally:
            file().close()

    def _open(self, fs: Any) -> Any:
        try:
            file = fs.open(self.path, "rb")
        except FileNotFoundError as error:  # which may hold nothing but a part of the URL
            raise self._missing() from error.__cause__
        if isinstance(file, io.BytesIO):  # memory:// hands one object to all its readers
            return io.BytesIO(file.getvalue())
        if self._speaks({"http"}) and getattr(file, "size", None):
            try:
                file._fetch_range(file.size - 1, file.size)
            except ValueError:  # the server sends no ranges
                return fs.open(self.path, "rb", block_size=0)
        return file

    def _missing(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    @contextmanager
    def writing(self, mode: int = 0o666) -> Iterator[Any]:
        if self._speaks(_OBJECT_STORES):
            with self._uploading("wb") as file:
                yield file
            return
        draft, process = replace(self, path=posixpath.join(posixpath.dirname(self.path), temporary_name())), os.getpid()
        try:
            with draft._uploading("wb") as file:
                yield file
            draft.move(self)
        except BaseException:
            if _may_clean_up(process):
                with suppress(Exception):
                    draft.remove()
            raise

    @contextmanager
    def _uploading(self, mode: str) -> Iterator[Any]:
        """fsspec would complete an upload that failed, on leaving a `with` block or when the file is collected."""
        file, process = self._fs.open(self.path, mode), os.getpid()
        try:
            yield file
            file.close()
        except BaseException:
            with suppress(Exception):  # an error here must not hide the one that stopped the write
                try:
                    if _may_clean_up(process):
                        getattr(file, "discard", file.close)()
                finally:
                    file.closed = True
            raise
        self._forget()

    def create(self, data: bytes, mode: int = 0o600) -> None:
        if self._fs.exists(self.path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self))
        with self._uploading("xb") if self._speaks(_OBJECT_STORES) else self.writing() as file:
            write_all(file, data)

    def move(self, target: Self) -> None:
        fs, old, new = self._fs, target._sample(), self._sample()
        if new[0] is None:
            raise self._missing()
        # fsspec's own `mv` copies too, but would read *, ? and [ in a name as a pattern.
        copies = type(fs).mv is AbstractFileSystem.mv
        try:
            (fs.cp_file if copies else fs.mv)(self.path, target.path)
        except NotImplementedError:
            raise cannot_rename(target, OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))) from None
        target._forget()
        # Some file systems fail without a word. A third file there is one that another save has put since.
        found = target._sample()
        if found != new and (found == old or new[1].startswith(found[1])):
            raise cannot_rename(target)
        self.remove()

    def _sample(self) -> tuple[int | None, bytes]:
        size = self.size()
        return size, self.start(_COMPARED_BYTES) if size else b""

    def _forget(self) -> None:
        """A cache would go on serving the old file."""
        for cache in self._layers()[:-1]:
            LocalPath(os.path.join(cache.storage[-1], cache.hash_name(self.path))).remove()

    def remove(self) -> None:
        if self.size() is not None:
            with suppress(FileNotFoundError):
                self._fs.rm_file(self.path)

    def make_directory(self) -> None:
        if not self._speaks(_OBJECT_STORES):  # which have none, and would make a bucket
            self._fs.makedirs(self.path, exist_ok=True)

    @contextmanager
    def new_directory(self, mode: int = 0o777) -> Iterator[Self]:
        """An object store cannot rename one. So it is filled where it stands, and a file marks it until then."""
        if self.size() is not None or any(item.kind != "directory" for item in self.walk()):
            raise is_taken(self)
        self.make_directory()
        with (self / UNFINISHED).writing():
            pass
        try:
            yield self
        except BaseException:
            with suppress(Exception):  # an error here must not hide the one that stopped the work
                for item in sorted(self.walk(), key=lambda item: item.name == UNFINISHED):
                    (self / item.name).remove()
            raise
        (self / UNFINISHED).remove()
