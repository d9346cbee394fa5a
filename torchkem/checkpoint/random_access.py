"""`safe_open`: single tensors and slices, at the cost of only the chunks that hold them."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor

from torchkem import files
from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity, one_or_several
from torchkem.age.sources import open_source
from torchkem.checkpoint import index, tree
from torchkem.checkpoint.index import Entry
from torchkem.checkpoint.loading import Device, read_index, resolve
from torchkem.eager import outside_graphs
from torchkem.errors import quoted
from torchkem.memory import destination
from torchkem.ops.ciphers import CHUNK_BYTES

_SPAN_BYTES = 16 << 20  # the most that a strided slice decrypts beside its result


class safe_open:
    """An encrypted checkpoint, opened as `safetensors.safe_open` opens a plain one. The file must be able to seek."""

    @outside_graphs
    def __init__(self, file: files.File, identities: Identity | Iterable[Identity], *, device: Device = "cpu") -> None:
        keys, target = one_or_several(identities, Identity), resolve(device)
        with ExitStack() as stack:
            source = stack.enter_context(open_source(file))
            if source.size is None:
                raise ValueError("safe_open needs a file that can seek. Use torchkem.load for a pipe or a socket.")
            self._decryptor: Decryptor | None = Decryptor(source, keys, target)
            self._index = read_index(self._decryptor)
            self._names = tree.stored_names(self._index.metadata, self._index.entries)
            self._resources = stack.pop_all()

    def keys(self) -> list[str]:
        """Every tensor's name, sorted. Tied tensors are listed under each of theirs."""
        return sorted(self._names)

    def metadata(self) -> dict[str, str] | None:
        """What `save` was given as metadata."""
        return {key: value for key, value in self._index.metadata.items() if key != tree.KEY} or None

    def get_tensor(self, name: str) -> Tensor:
        return self.get_slice(name)[...]

    def get_slice(self, name: str) -> "Slice":
        if name not in self._names:
            raise KeyError(f"the file has no tensor {quoted(name)}; keys() lists those it has.")
        return Slice(self, self._index.entries[self._names[name]])

    def close(self) -> None:
        self._decryptor = None
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Slice:
    """A tensor that is decrypted when it is indexed, by integers, slices, None and `...`."""

    def __init__(self, file: safe_open, entry: Entry) -> None:
        self._file, self._entry = file, entry

    def get_shape(self) -> list[int]:
        return list(index.stored_shape(self._entry.dtype, self._entry.shape))

    def get_dtype(self) -> str:
        return index.DTYPE_NAMES[self._entry.dtype]

    @outside_graphs
    def __getitem__(self, selection: Any) -> Tensor:
        decryptor, entry = self._file._decryptor, self._entry
        if decryptor is None:
            raise ValueError("the file is closed.")
        # A view with no storage works out where the selection lies.
        whole = torch.empty(entry.shape, dtype=entry.dtype, device="meta")
        view = whole[selection]
        if view.untyped_storage() is not whole.untyped_storage():
            raise TypeError("a slice takes integers, slices, None and `...`. For more, index what get_tensor returns.")

        out = destination(view.shape, entry.dtype, decryptor.device)
        read_view(decryptor, entry, view, out)
        return out


def read_view(decryptor: Decryptor, entry: Entry, view: Tensor, out: Tensor) -> None:
    """Fills the contiguous `out` with the part of a stored tensor that `view`, a view of its meta twin, selects."""
    if out.numel():
        # Bytes become a last dimension, so that dtype and alignment no longer matter.
        size = entry.dtype.itemsize
        strides = [stride * size for stride in view.stride()]
        target = out.as_strided([out.numel()], [1]).view(torch.uint8).view(*out.shape, size)
        _gather(decryptor, target, entry.begin + int(view.storage_offset()) * size, [*strides, 1])


def _gather(decryptor: Decryptor, out: Tensor, begin: int, strides: Sequence[int]) -> None:
    """Fills the contiguous `out` with the plaintext's bytes at these strides from `begin`."""
    span, widest_gap = 1, 0
    for size, stride in zip(reversed(out.shape), reversed(strides), strict=True):
        if size > 1:
            span, widest_gap = span + (size - 1) * stride, max(widest_gap, stride - span)

    if widest_gap == 0:
        decryptor.read_into(lambda *_: ([out], begin), begin, begin + span)
    elif widest_gap < CHUNK_BYTES and span <= _SPAN_BYTES:  # no chunk in the span can be skipped
        out.copy_(decryptor.read(begin, begin + span).as_strided(out.shape, strides))
    elif len(out) == 1:
        _gather(decryptor, out[0], begin, strides[1:])
    else:
        half = len(out) // 2
        _gather(decryptor, out[:half], begin, strides)
        _gather(decryptor, out[half:], begin + half * strides[0], strides)
