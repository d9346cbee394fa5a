"""`load` and `unseal`."""

import bisect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torchkem import files, ops
from torchkem.age.decrypt import Decryptor
from torchkem.age.host import to_bytes
from torchkem.age.keys import Identity, one_or_several
from torchkem.age.sources import TensorSource, open_source
from torchkem.checkpoint import index, tree
from torchkem.checkpoint.index import Entry, Index
from torchkem.eager import outside_graphs
from torchkem.errors import CorruptFileError
from torchkem.memory import destination
from torchkem.ops.ciphers import CHUNK_BYTES
from torchkem.progress import progress_bar

Device = torch.device | str | int | None

_SLOW_INDEX_BYTES = 1 << 20  # a longer index is searched for a false claim before it is parsed


@outside_graphs
def load(
    file: files.File, identities: Identity | Iterable[Identity], *, device: Device = "cpu", progress: bool = False
) -> Any:
    """The state in an encrypted file, with every tensor on `device`. Tensors bound for a GPU are decrypted there.

    Raises WrongKeyError or CorruptFileError, and then returns nothing.
    """
    keys, target = one_or_several(identities, Identity), resolve(device)
    with open_source(file) as source:
        return read_state(Decryptor(source, keys, target), progress)


@outside_graphs
def unseal(blob: Tensor, identities: Identity | Iterable[Identity]) -> Any:
    """The state in what `seal` returned, or in any encrypted file's bytes, with every tensor on the blob's device."""
    if not isinstance(blob, Tensor):
        raise TypeError(
            f"unseal takes a uint8 tensor, got {type(blob).__name__}. For bytes, use load(io.BytesIO(data))."
        )
    if blob.dtype != torch.uint8 or blob.dim() != 1:
        error = TypeError if blob.dtype != torch.uint8 else ValueError
        raise error(f"unseal takes a uint8 tensor of one dimension, got {blob.dtype} {list(blob.shape)}.")
    return read_state(Decryptor(TensorSource(blob), one_or_several(identities, Identity), resolve(blob.device)))


def resolve(device: Device) -> torch.device:
    """With its index, so that it equals its tensors' device."""
    device = ops.as_device("cpu" if device is None else device)
    ops.require_device("decrypting", device)
    return torch.empty(0, device=device).device


def read_index(decryptor: Decryptor) -> Index:
    # Most indices fit the first chunk, and each read waits for the GPU. A pipe's length is not known yet.
    start = to_bytes(decryptor.read(0, min(CHUNK_BYTES, max(decryptor.size or 0, index.LENGTH_BYTES))))
    end = index.LENGTH_BYTES + index.decode_length(start[: index.LENGTH_BYTES])
    if end > len(start):
        start += to_bytes(decryptor.read(len(start), end))
    text = start[index.LENGTH_BYTES : end]
    if end > _SLOW_INDEX_BYTES and decryptor.size is not None and index.ends_past(text, decryptor.size - end):
        raise _wrong_length()
    found = index.decode(text)
    if decryptor.size is not None:
        _expect_end(decryptor, found)
    return found


def _expect_end(decryptor: Decryptor, found: Index) -> None:
    if decryptor.size != found.data_end:
        raise _wrong_length()


def _wrong_length() -> CorruptFileError:
    return index.not_safetensors("its length is not the one that its index claims")


def read_state(decryptor: Decryptor, progress: bool = False) -> Any:
    found = read_index(decryptor)
    tensors = _Tensors(found, decryptor)
    with (
        progress_bar(progress, "decrypting", found.data_end - found.data_begin) as advance,
        decryptor.reading(tensors.covering, found.data_begin, found.data_end, advance),
    ):
        _expect_end(decryptor, found)
        state = tree.unflatten(found.metadata, tensors.by_name())
    return state


class _Tensors:
    """Allocates each tensor when its bytes arrive, since a pipe may not have all that its index claims."""

    def __init__(self, found: Index, decryptor: Decryptor) -> None:
        self._index, self._decryptor = found, decryptor
        self._names = sorted(found.entries, key=lambda name: found.entries[name][2:])
        self._entries = [found.entries[name] for name in self._names]
        self._begins = [entry.begin for entry in self._entries]
        self._made: list[Tensor] = []

    def covering(self, begin: int, end: int) -> tuple[list[Tensor], int]:
        first, stop = max(0, bisect.bisect_right(self._begins, begin) - 1), bisect.bisect_right(self._begins, end)
        if stop:
            self._decryptor.check_claim(self._entries[stop - 1].end)
        try:
            self._made += map(self._allocate, self._entries[len(self._made) : stop])
        except RuntimeError:
            if self._decryptor.size is None:  # tell a false claim from a full memory
                for _ in self._decryptor.windows(end):
                    pass
            _expect_end(self._decryptor, self._index)
            raise
        return self._made[first:stop], self._begins[first]

    def by_name(self) -> dict[str, Tensor]:
        self._made += map(self._allocate, self._entries[len(self._made) :])  # all empty, if any are left
        made = dict(zip(self._names, self._made, strict=True))
        return {name: made[name] for name in self._index.entries}

    def _allocate(self, entry: Entry) -> Tensor:
        return destination(entry.shape, entry.dtype, self._decryptor.device)
