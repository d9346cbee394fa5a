"""A rank's file: a dict with each tensor's block under (name, *offsets), and each other item under its name."""

import functools
import hmac
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity
from torchkem.checkpoint import tree
from torchkem.checkpoint.index import Entry, Index
from torchkem.checkpoint.loading import plaintext_windows, read_index, resolve
from torchkem.checkpoint.plaintext import is_dense
from torchkem.checkpoint.random_access import read_view
from torchkem.dcp.index import Block, Shard
from torchkem.errors import CorruptFileError, SignatureError, WrongKeyError, quoted
from torchkem.memory import CPU, destination
from torchkem.signing.documents import expecting_signature
from torchkem.signing.verifier import digests_of
from torchkem.storage import Place, Source

_FOREIGN = "the file is not the one that the index binds. It was swapped, or comes from another save."


def block_key(name: str, offsets: Sequence[int]) -> tuple[Any, ...]:
    return name, *offsets


def pickle_key(name: str) -> tuple[str, str]:
    return name, "pickle"


@contextmanager
def open_shard(directory: Place, shard: Shard, identities: Sequence[Identity], verified: bool) -> Iterator["ShardFile"]:
    """If the index is `verified`, the shard is compared with its digest. Errors, from the block too, name it."""
    try:
        with expecting_signature(verified):
            if (directory / shard.name).size() is None:
                raise CorruptFileError("the file is missing, or a later save has replaced this checkpoint.")
            with (directory / shard.name).reading() as source:
                yield ShardFile(source, shard, identities, verified)
    except (CorruptFileError, SignatureError) as error:
        raise type(error)(f"shard {shard.name}: {error}") from None


def _expect_digest(digest: bytes, text: bytes) -> None:
    if not digest or digests_of(text) != digest:
        raise SignatureError(_FOREIGN)


class ShardFile:
    def __init__(self, source: Source, shard: Shard, identities: Sequence[Identity], verified: bool) -> None:
        try:
            decryptor = Decryptor(source, identities, CPU)
        except WrongKeyError:  # though they opened the index
            raise CorruptFileError(_FOREIGN) from None
        if not hmac.compare_digest(decryptor.fingerprint, shard.fingerprint):
            raise CorruptFileError(_FOREIGN)
        check = functools.partial(_expect_digest, shard.digest) if verified else None
        self.windows = functools.partial(plaintext_windows, decryptor, check)
        # Without a check, its index can wait until something is needed from it.
        found, reader = read_index(decryptor, check) if check else (None, decryptor)
        self._index: Index | None = found
        self.on = functools.cache(lambda device: reader.on(resolve(device)))
        self._read: dict[Any, Any] | None = None

    @property
    def _contents(self) -> dict[Any, Any]:
        if self._read is None:  # no cached_property, whose lock a forked child could find taken
            self._read = self._read_contents()
        return self._read

    def _read_contents(self) -> dict[Any, Any]:
        """With an Entry in place of each block. Tensors inside other items are few, and are read at once."""
        found = self._index or read_index(self.on(CPU), None)[0]

        @functools.cache
        def value(kind: str, name: str) -> object:
            entry = found.entries[name]
            tensor = destination(entry.shape, entry.dtype, CPU)
            self.read(entry, [0] * tensor.dim(), tensor)
            return tree.value_of(kind, tensor)

        def leaf(kind: str, name: str, path: tree.Path) -> object:
            if kind == "tensor" and len(path) == 1 and type(path[0]) is tuple:
                return found.entries[name]
            return value(kind, name)

        contents = tree.walk(found.metadata, leaf)
        if tree.KEY not in found.metadata or not isinstance(contents, dict):
            raise CorruptFileError("the file decrypts, but is not a shard.")
        return contents

    def pickled(self, name: str) -> bytes | None:
        """What `protect` stored for an object that a state cannot hold."""
        return found if isinstance(found := self._contents.get(pickle_key(name)), bytes) else None

    def value(self, name: str) -> object:
        if self.pickled(name) is not None:
            raise CorruptFileError(
                f"{quoted(name[:100])} is pickled, so only dcp.load inside torchkem.protect reads it."
            )
        if name not in self._contents:
            raise CorruptFileError(f"the file lacks {quoted(name[:100])}, which the index lists.")
        return self._contents[name]

    def entry(self, name: str, block: Block) -> Entry:
        entry = self._contents.get(block_key(name, block.offsets))
        if not isinstance(entry, Entry) or tuple(entry.shape) != block.sizes:
            raise CorruptFileError(f"the file lacks the part of {quoted(name[:100])} that the index lists.")
        return entry

    def read(self, entry: Entry, offsets: Sequence[int], target: Tensor) -> None:
        """Fills `target` with the elements from these offsets on, decrypting only their chunks, on its device."""
        view = torch.empty(entry.shape, dtype=entry.dtype, device="meta")
        for dimension, (offset, size) in enumerate(zip(offsets, target.shape, strict=True)):
            view = view.narrow(dimension, offset, size)
        decryptor = self.on(target.device)
        in_place = type(target) is Tensor and target.dtype == entry.dtype and is_dense(target)
        out = target if in_place else destination(target.shape, entry.dtype, decryptor.device)
        try:
            read_view(decryptor, entry, view, out)
        except BaseException:
            out.as_strided([out.numel()], [1]).view(torch.uint8).zero_()  # it may hold bytes that are not authentic
            raise
        if not in_place:
            target.copy_(out)
