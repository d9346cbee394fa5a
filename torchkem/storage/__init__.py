"""Bytes in files, at URLs and in streams: reading at offsets, and replacing a file. It knows nothing of encryption."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torchkem.storage.local import LocalPath
from torchkem.storage.place import File, Item, Location, Place, path_of
from torchkem.storage.sources import Source
from torchkem.storage.streams import binary, source_of

__all__ = ["File", "Item", "Location", "Options", "Place", "Source", "locate", "open_output", "open_source", "place_of"]

Options = Mapping[str, Any] | None  # for fsspec. A path or a file object ignores them


def place_of(location: Location, options: Options = None) -> Place:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, got {type(options).__name__}.")
    if not re.match(r"[\w+.:-]+://", text := path_of(location)):
        return LocalPath(text)
    from torchkem.storage.remote import from_url  # which imports fsspec

    return from_url(text, dict(options or {}))


def locate(file: File, options: Options = None) -> File | Place:
    """A Place for a path or a URL, and a file object as it is."""
    return place_of(file, options) if isinstance(file, str | os.PathLike) else file


@contextmanager
def open_source(file: File | Place, seeking: bool = False) -> Iterator[Source]:
    """Takes what `locate` gives, and never closes the caller's file. `seeking` says that reads will jump about."""
    if isinstance(file, Place):
        with file.reading() as source:
            yield source
    else:
        with binary(file, "read") as stream:
            yield source_of(stream, seeking)


@contextmanager
def open_output(file: File | Place, mode: int = 0o666) -> Iterator[Any]:
    """A file for `write_all`, from what `locate` gives. A Place is replaced whole, and only if the block succeeds."""
    if isinstance(file, Place):
        with file.writing(mode) as stream:
            yield stream
    else:
        with binary(file, "write") as stream:
            yield stream
            if hasattr(stream, "flush"):
                stream.flush()
