"""`safe_open`: single tensors and slices, at the cost of only the chunks that hold them."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor

from torchkem import storage
from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity, one_or_several
from torchkem.checkpoint import tree
from torchkem.checkpoint.index import Entry
from torchkem.checkpoint.loading import Device, read_index, resolve
from torchkem.checkpoint.lookahead import Lookahead, in_file_order
from torchkem.eager import outside_graphs
from torchkem.errors import quoted
from torchkem.memory import CPU, destination
from torchkem.signing.documents import expecting_signature, signed_by
from torchkem.signing.keys import Trusted, VerifyingKey, checked_trusted

_SPAN_BYTES = 16 << 20  # the most that a strided slice decrypts beside its result
_FRAMEWORKS = {"pt": False, "torch": False, "pytorch": False, "np": True, "numpy": True}  # whether each takes arrays


class safe_open:
    """Opens an encrypted checkpoint to read single tensors or slices, as `safetensors.safe_open` opens a plain one.

    Only the parts that are read get decrypted. Use it in a `with` block, or call `close`. If it was given a path or a
    URL, it can be pickled, and the pickle holds the secret identities.

    Args:
        file: A path, an fsspec URL, or a binary file that can seek.
        identities, device, storage_options: As for `load`.
        framework: "pt" for tensors or, on the CPU, "numpy" for arrays.
        backend: "mmap" or "pread", as in safetensors. Both read alike here.
        trusted: As for `load`. The signature is checked at once, and each tensor or slice as it is read.

    Raises:
        DecryptionError, TypeError, OSError: As for `load`. Damage to a tensor may show only when it is read.
        ValueError: The file cannot seek, or `framework`, `backend` or `device` is not one of the choices.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> torchkem.save({"weight": torch.arange(1000)}, "model.age", identity.recipient)
        >>> with torchkem.safe_open("model.age", identity) as file:
        ...     file.get_slice("weight")[:3]
        tensor([0, 1, 2])
    """

    @outside_graphs
    def __init__(
        self,
        file: storage.File,
        identities: Identity | Iterable[Identity],
        *,
        framework: str = "pt",
        device: Device = "cpu",
        backend: str = "mmap",
        trusted: Trusted = None,
        storage_options: storage.Options = None,
    ) -> None:
        keys, target = one_or_several(identities, Identity), resolve(device)
        if framework not in _FRAMEWORKS or (_FRAMEWORKS[framework] and target != CPU):
            raise ValueError(f'the framework must be "pt" or, on the CPU, "numpy", got {quoted(framework)}.')
        if backend not in ("mmap", "pread"):
            raise ValueError(f'the backend must be "mmap" or "pread", got {quoted(backend)}.')
        self._open(
            storage.locate(file, storage_options), keys, target, _FRAMEWORKS[framework], checked_trusted(trusted)
        )

    def _open(
        self,
        file: storage.File | storage.Place,
        keys: list[Identity],
        device: torch.device,
        arrays: bool,
        trusted: list[VerifyingKey] | None = None,
    ) -> None:
        with expecting_signature(trusted), ExitStack() as stack:
            source = stack.enter_context(storage.open_source(file, seeking=True))
            if source.size is None:
                raise ValueError("safe_open needs a file that can seek. Use torchkem.load for a pipe or a socket.")
            self._index, decryptor = read_index(Decryptor(source, keys, device), signed_by(trusted))
            self._decryptor: Decryptor | None = decryptor
            names = tree.stored_names(self._index.metadata, self._index.entries)
            self._entries = {name: self._index.entries[stored] for name, stored in names.items()}
            self._resources = stack.pop_all()
        self._place, self._keys, self._arrays = file.pinned() if isinstance(file, storage.Place) else None, keys, arrays
        self._trusted, self._lookahead = trusted, Lookahead(self._entries)

    def keys(self) -> list[str]:
        """Lists the tensors. Nested keys are joined by dots, and tied tensors appear under each of their names.

        Returns:
            Every tensor's name, sorted.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"model": {"bias": torch.ones(2)}, "step": 100}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.keys()
            ['model.bias']
        """
        return sorted(self._entries)

    def offset_keys(self) -> list[str]:
        """Lists the tensors in the order that is fastest to read.

        Returns:
            The names that `keys` gives, in the order of their bytes in the file.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"a": torch.ones(2).half(), "b": torch.ones(2)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.offset_keys()
            ['b', 'a']
        """
        return in_file_order(self._entries)

    def metadata(self) -> dict[str, str] | None:
        """Reads the strings that were stored with the state.

        Returns:
            What `save` was given as `metadata`, or None if there is none.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save(torch.ones(2), "model.age", identity.recipient, metadata={"run": "a"})
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.metadata()
            {'run': 'a'}
        """
        return tree.callers_metadata(self._index.metadata) or None

    def get_tensor(self, name: str) -> Any:
        """Decrypts one tensor.

        Args:
            name: One of the names that `keys` gives.

        Returns:
            A new tensor on the `device` that the file was opened for, or an array if `framework` is "numpy".

        Raises:
            KeyError: The file has no tensor of this name.
            DecryptionError: The tensor's bytes are damaged or, with `trusted`, are not those that were signed.
            ValueError: The file is closed, or torch lacks the tensor's dtype.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"bias": torch.ones(2)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_tensor("bias")
            tensor([1., 1.])
        """
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        """Decrypts every tensor. Tied ones are read once, and stay tied.

        Returns:
            A flat dict from each name to its tensor, in the order of `offset_keys`.

        Raises:
            DecryptionError, ValueError: As for `get_tensor`.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"model": {"bias": torch.ones(2)}}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_tensors()
            {'model.bias': tensor([1., 1.])}
        """
        stored = {entry.name: self.get_tensor(entry.name) for entry in self._index.in_order}
        return {name: stored[self._entries[name].name] for name in self.offset_keys()}

    def get_slice(self, name: str) -> "Slice":
        """Picks a tensor to read a part of. Nothing is decrypted yet.

        Args:
            name: One of the names that `keys` gives.

        Returns:
            A `Slice`. Index it to decrypt that part, or ask it for the tensor's shape and dtype.

        Raises:
            KeyError: The file has no tensor of this name.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"weight": torch.eye(3)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_slice("weight")[1]
            tensor([0., 1., 0.])
        """
        if name not in self._entries:
            raise KeyError(f"the file has no tensor {quoted(name)}; keys() lists those it has.")
        return Slice(self, name)

    def close(self) -> None:
        """Closes the file, as the end of a `with` block does. A file object that you passed in stays open.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"bias": torch.ones(2)}, "model.age", identity.recipient)
            >>> file = torchkem.safe_open("model.age", identity)
            >>> bias = file.get_tensor("bias")
            >>> file.close()
            >>> bias  # what was read stays valid
            tensor([1., 1.])
        """
        self._decryptor = None
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        if self._place is None:
            raise TypeError("safe_open pickles only if it was given a path or a URL, and not an open file.")
        return self._place, self._keys, self._opened().device, self._arrays, self._trusted, self._opened().fingerprint

    @outside_graphs
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._open(*state[:-1])
        if self._opened().fingerprint != state[-1]:
            raise ValueError(f"{self._place} has been replaced since safe_open opened it. Open it again.")

    def _opened(self) -> Decryptor:
        if (decryptor := self._decryptor) is None:
            raise ValueError("the file is closed.")
        return decryptor


class Slice:
    """A stored tensor that is decrypted only where it is indexed. `safe_open.get_slice` makes one."""

    def __init__(self, file: safe_open, name: str) -> None:
        self._file, self._name, self._entry = file, name, file._entries[name]

    def get_shape(self) -> list[int]:
        """Gives the whole tensor's shape, without decrypting the tensor.

        Returns:
            The size of each dimension. For F4 it counts values, of which torch holds two in an element.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"weight": torch.ones(2, 3)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_slice("weight").get_shape()
            [2, 3]
        """
        return list(self._entry.stored_shape)

    def get_dtype(self) -> str:
        """Gives the tensor's dtype, without decrypting the tensor.

        Returns:
            The name that safetensors has for it, such as "F32" or "BF16".

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"bias": torch.ones(2)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_slice("bias").get_dtype()
            'F32'
        """
        return self._entry.stored_dtype

    @outside_graphs
    def __getitem__(self, selection: Any) -> Any:
        """Decrypts a part of the tensor.

        Args:
            selection: Integers, slices with a positive step, None and `...`, as for indexing a tensor.

        Returns:
            That part, as a new tensor, or an array if `framework` is "numpy".

        Raises:
            TypeError: The selection holds a list or a mask. For those, index what `get_tensor` returns.
            IndexError: An integer is out of range.
            DecryptionError, ValueError: As for `get_tensor`. A slice that splits a pair of F4 values is a ValueError.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.save({"weight": torch.arange(6).view(2, 3)}, "model.age", identity.recipient)
            >>> with torchkem.safe_open("model.age", identity) as file:
            ...     file.get_slice("weight")[:, 1]
            tensor([1, 4])
        """
        decryptor, entry = self._file._opened(), self._entry
        # A view with no storage works out where the selection lies.
        whole = torch.empty(entry.stored_shape, dtype=entry.dtype, device="meta")
        view = whole[selection]
        if view.untyped_storage() is not whole.untyped_storage():
            raise TypeError("a slice takes integers, slices, None and `...`. For more, index what get_tensor returns.")
        view = _in_pairs(view) if entry.stored_dtype == "F4" else view

        out = destination(view.shape, entry.dtype, decryptor.device)
        if out.nbytes == entry.end - entry.begin:
            self._file._lookahead.before(self._name, decryptor)
        read_view(decryptor, entry, view, out)
        return out.numpy() if self._file._arrays else out


def _in_pairs(values: Tensor) -> Tensor:
    """An F4 tensor's shape and slices count values, and torch counts the bytes that hold two."""
    try:
        return values.view(torch.int16)  # which halves the sizes, the strides and the offset
    except RuntimeError:
        raise ValueError(
            "F4 values come in pairs: slice the last dimension at even bounds, with a step of 1."
        ) from None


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
        decryptor.read_into(out, begin)
    elif widest_gap < decryptor.unit and span <= _SPAN_BYTES:  # nothing in the span can be skipped
        out.copy_(decryptor.read(begin, begin + span).as_strided(out.shape, strides))
    elif len(out) == 1:
        _gather(decryptor, out[0], begin, strides[1:])
    else:
        half = len(out) // 2
        _gather(decryptor, out[:half], begin, strides)
        _gather(decryptor, out[half:], begin + half * strides[0], strides)
