"""A checkpoint's directory, local or behind an fsspec URL, and the names of the files in it."""

import glob
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from torchkem import files
from torchkem.age.key_text import refuse_to_replace_keys
from torchkem.age.sources import Source, open_source

Location = str | os.PathLike[str]

INDEX = "dcp-index.age"
# Each save writes new names, so that it never touches a file of the checkpoint that is already there.
PART = re.compile(r"dcp-(rank[0-9]{1,9}|index)-[0-9a-f]{32}\.age")


def new_name(stem: str) -> str:
    return f"dcp-{stem}-{secrets.token_hex(16)}.age"


class Directory:
    def __init__(self, location: Location) -> None:
        self.location = files.path_of(location)
        if not self.location:
            raise ValueError("a checkpoint's directory must be a path or a URL, got an empty string.")
        if "://" in self.location:
            self._fs, self._path = url_to_fs(self.location)
        else:
            self._fs, self._path = LocalFileSystem(), os.path.realpath(self.location)
        self._is_local = isinstance(self._fs, LocalFileSystem)

    def make(self) -> None:
        if self._is_local:
            files.make_directories(self._path)
        elif glob.has_magic(self._path):  # or `mv` would fail only after every shard is written
            raise ValueError(f"cannot save to {self.location}: fsspec reads *, ? and [ in a URL as a pattern.")
        else:
            self._fs.makedirs(self._path, exist_ok=True)

    def parts(self) -> set[str]:
        """The files beside the index that some save has written."""
        self._fs.invalidate_cache(self._path)
        try:
            paths = self._fs.ls(self._path, detail=False)
        except FileNotFoundError:  # as an object store says of an empty directory
            return set()
        return set(filter(PART.fullmatch, map(os.path.basename, paths)))

    def size(self, name: str) -> int | None:
        """None unless there is a regular file of this name."""
        self._fs.invalidate_cache(self._path)
        try:
            info = self._fs.info(self._path_of(name))
        except FileNotFoundError:
            return None
        return info["size"] if info["type"] == "file" else None

    @contextmanager
    def reading(self, name: str) -> Iterator[Source]:
        path = self._path_of(name)
        if self._is_local:
            with open_source(path) as source:
                yield source
        else:
            with self._fs.open(path, "rb") as file, open_source(file) as source:
                yield source

    @contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        """A file for `write_all`, which is there under this name only if the block succeeds."""
        if self._is_local:
            refuse_to_replace_keys(self._path_of(name))
            with files.replacing(self._path_of(name)) as file:
                yield file
            return
        # A remote file may be visible before it is whole. That matters only for the index, which names the rest.
        draft = new_name("index") if name == INDEX else name
        try:
            with self._fs.open(self._path_of(draft), "wb") as file:
                yield file
        except BaseException:
            self.remove(draft)
            raise
        if draft != name:
            self._fs.mv(self._path_of(draft), self._path_of(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path_of(name))

    def _path_of(self, name: str) -> str:
        return f"{self._path.rstrip('/')}/{name}"
