"""What a path and a URL have in common."""

import errno
import io
import os
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, Literal, NamedTuple, Self

from torchkem.errors import InvalidKeyError, holds_secret_key
from torchkem.storage.sources import Source

Location = str | os.PathLike[str]
File = Location | IO[bytes] | io.IOBase | socket.socket

UNFINISHED = ".torchkem-unfinished"  # a file in a directory that is being filled where it stands


class Item(NamedTuple):
    """Something in a directory. A dead link, a pipe or what cannot be listed is "other"."""

    name: str  # from the directory down
    kind: Literal["file", "directory", "other"]
    size: int = 0
    mode: int = 0o666
    version: object = None  # changes when the file does


class Place(ABC):
    """Where a file or a directory is, or will be. It pickles, and holds nothing open."""

    @abstractmethod
    def __str__(self) -> str:
        """For messages."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self:
        """A file in this directory, or with an empty name the directory itself."""

    @abstractmethod
    def key(self) -> str:
        """The same for all the ways to spell one place."""

    def pinned(self) -> Self:
        """The same place, whatever the working directory becomes."""
        return self

    @abstractmethod
    def size(self) -> int | None:
        """None unless a regular file is there. It comes from no cache, and nor do `names`."""

    @abstractmethod
    def names(self) -> list[str]:
        """Of the files in this directory, if there is one."""

    @abstractmethod
    def is_directory(self) -> bool: ...

    @abstractmethod
    def walk(self) -> Iterator[Item]:
        """Everything under this directory, if there is one. Links are followed."""

    @abstractmethod
    def reading(self, cached: bool = True) -> AbstractContextManager[Source]: ...

    @abstractmethod
    def writing(self, mode: int = 0o666) -> AbstractContextManager[Any]:
        """A file for `write_all`, which takes the place of the old one only if the block succeeds."""

    @abstractmethod
    def create(self, data: bytes, mode: int = 0o600) -> None:
        """Writes a key to a new file, by default for its owner alone, or raises FileExistsError."""

    @abstractmethod
    def move(self, target: Self) -> None:
        """Replaces `target` with this file in one step. If this file is removed first, that fails."""

    @abstractmethod
    def remove(self) -> None:
        """If the file is there."""

    @abstractmethod
    def make_directory(self) -> None:
        """With its parents. Other processes may be making the same ones."""

    @abstractmethod
    def new_directory(self, mode: int = 0o777) -> AbstractContextManager[Self]:
        """An empty directory to fill, which is here only if the block succeeds. It never replaces a file."""

    def start(self, size: int) -> bytes:
        """Up to `size` bytes of the file as it is now."""
        with self.reading(cached=False) as source:
            return source.read_bytes(0, size)


def not_a_path(advice: str) -> InvalidKeyError:
    return InvalidKeyError(f"got a key's text where a file's path is wanted. {advice}")


def path_of(path: Location, advice: str = "Check the order of the arguments.") -> str:
    """Every caller's path comes through here. A key in its place would end up in an OSError, or as a file's name."""
    text = os.fsdecode(path)
    is_raw_key = isinstance(path, bytes) and not text.isprintable() and not os.path.lexists(path)
    if is_raw_key or holds_secret_key(text):
        raise not_a_path(advice)
    return text


def temporary_name() -> str:
    return f".torchkem-{secrets.token_hex(8)}.tmp"


def is_taken(directory: Place) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "it exists, and a folder never replaces anything", str(directory))


def cannot_rename(target: Place, cause: OSError | None = None) -> OSError:
    number, reason = (cause.errno, cause.strerror) if cause else (errno.ENOTSUP, "it reported success, but did nothing")
    advice = "Save under another name or, to write in place, pass an open file object"
    return OSError(number, f"the file system cannot rename a new file onto this one ({reason}). {advice}", str(target))
