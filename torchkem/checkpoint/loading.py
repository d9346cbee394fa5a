"""`load` and `unseal`."""

import bisect
import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torchkem import ops, storage
from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity, one_or_several
from torchkem.checkpoint import index, tree
from torchkem.checkpoint.filling import Targets
from torchkem.checkpoint.index import Entry, Index
from torchkem.eager import outside_graphs
from torchkem.errors import CorruptFileError
from torchkem.host import to_bytes, to_tensor
from torchkem.memory import destination
from torchkem.progress import progress_bar
from torchkem.signing.documents import DIGESTS, Check, expecting_signature, signed_by
from torchkem.signing.keys import Trusted, checked_trusted
from torchkem.signing.verifier import Verifier, decode_digests
from torchkem.storage.sources import TensorSource

Device = torch.device | str | int | None

_SLOW_INDEX_BYTES = 1 << 20  # a longer index is searched for a false claim before it is parsed


@outside_graphs
def load(
    file: storage.File,
    identities: Identity | Iterable[Identity],
    *,
    device: Device = "cpu",
    into: object = None,
    trusted: Trusted = None,
    progress: bool = False,
    storage_options: storage.Options = None,
) -> Any:
    """Reads and decrypts a checkpoint. Tensors bound for a GPU are decrypted there.

    Args:
        file: A path, an fsspec URL such as "s3://bucket/model.age", or a binary file, which is read from its current
            position to its end.
        identities: The secret key that opens the file, or several to try in order.
        device: Where to put every tensor, such as "cuda". With `into`, it has no effect.
        into: A state of the saved structure, such as `model.state_dict()`, whose tensors are filled where they are.
            After a failure, each holds old values, verified new ones or zeros.
        trusted: A `VerifyingKey`, or several, of which one must have signed the file. None checks no signature.
        progress: Whether to show a progress bar.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Returns:
        The state that was saved. With `into`, it holds `into`'s tensors in place of new ones.

    Raises:
        WrongKeyError: No identity fits. Like the next two, it is a DecryptionError.
        CorruptFileError: The file is damaged, cut short, or not an encrypted checkpoint.
        SignatureError: With `trusted`, the file is unsigned, signed by another key, or changed.
        ValueError: `into` has a missing or extra tensor, or one of another shape or dtype, and was left untouched.
            Or a list of keys is empty, or `device` is neither the CPU nor CUDA.
        TypeError: A key has the wrong type, or `into` is not a state.
        OSError: The file cannot be read.

    Example:
        >>> identity, model = torchkem.Identity.generate(), torch.nn.Linear(2, 1, bias=False)
        >>> torchkem.save({"weight": torch.ones(1, 2)}, "model.age", identity.recipient)
        >>> torchkem.load("model.age", identity)
        {'weight': tensor([[1., 1.]])}
        >>> state = torchkem.load("model.age", identity, into=model.state_dict())
        >>> model.weight.tolist()
        [[1.0, 1.0]]
    """
    keys, target, check = one_or_several(identities, Identity), resolve(device), signed_by(checked_trusted(trusted))
    with expecting_signature(check), storage.open_source(storage.locate(file, storage_options)) as source:
        if into is not None:
            return _fill(source, keys, check, into, progress)
        return read_state(Decryptor(source, keys, target), check, progress)


@outside_graphs
def unseal(
    blob: Tensor, identities: Identity | Iterable[Identity], *, into: object = None, trusted: Trusted = None
) -> Any:
    """Decrypts a checkpoint from a tensor instead of a file.

    Args:
        blob: A 1-D uint8 tensor: what `seal` returned, or the bytes of any encrypted checkpoint file.
        identities, into, trusted: As for `load`.

    Returns:
        The state, with every tensor on the blob's device. With `into`, it holds `into`'s tensors instead.

    Raises:
        DecryptionError: As for `load`.
        TypeError, ValueError: `blob` is not a 1-D uint8 tensor, or as for `load`.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> torchkem.unseal(torchkem.seal([torch.ones(2), "text"], identity.recipient), identity)
        [tensor([1., 1.]), 'text']
    """
    if not isinstance(blob, Tensor):
        raise TypeError(
            f"unseal takes a uint8 tensor, got {type(blob).__name__}. For bytes, use load(io.BytesIO(data))."
        )
    if blob.dtype != torch.uint8 or blob.dim() != 1:
        error = TypeError if blob.dtype != torch.uint8 else ValueError
        raise error(f"unseal takes a uint8 tensor of one dimension, got {blob.dtype} {list(blob.shape)}.")
    keys, check = one_or_several(identities, Identity), signed_by(checked_trusted(trusted))
    ops.require_device("decrypting", blob.device)
    with expecting_signature(check):
        if into is not None:
            return _fill(TensorSource([blob]), keys, check, into)
        # A blob is as long as it says, so its last chunk can wait for its turn.
        decryptor = Decryptor(TensorSource([blob]), keys, blob.device, reads_all=True)
        try:
            return read_state(decryptor, check)
        except Exception:
            decryptor.check_end()  # a cut explains any other error
            raise


def _fill(
    source: storage.Source, keys: list[Identity], check: Check | None, into: object, progress: bool = False
) -> Any:
    targets = Targets(into)
    found, decryptor = read_index(Decryptor(source, keys, resolve(targets.gpu or source.device)), check)
    with progress_bar(progress, "decrypting", found.data_end - found.data_begin) as advance:
        state = targets.fill(found, decryptor, advance)
    _expect_end(decryptor, found)
    return state


def resolve(device: Device) -> torch.device:
    """With its index, so that it equals its tensors' device."""
    device = ops.as_device("cpu" if device is None else device)
    ops.require_device("decrypting", device)
    return torch.empty(0, device=device).device


def read_index(decryptor: Decryptor, check: Check | None) -> tuple[Index, Decryptor]:
    """With the reader for its tensors, which after a `check` compares them with their digests."""
    text = read_text(decryptor)
    return verified_index(text, decryptor, check) if check else (_decoded(text, decryptor), decryptor)


def read_text(decryptor: Decryptor) -> bytes:
    start = decryptor.window(0, 1)  # most indices fit it. It may also hold a tensor's bytes, which must stay on a GPU
    end = index.LENGTH_BYTES + index.decode_length(to_bytes(start[: index.LENGTH_BYTES + 1]))
    fits = end <= start.numel()
    return to_bytes(start[index.LENGTH_BYTES : end] if fits else decryptor.read(index.LENGTH_BYTES, end))


def verified_index(text: bytes, decryptor: Decryptor, check: Check) -> tuple[Index, Verifier]:
    check(text)
    found = _decoded(text, decryptor)
    sizes = [entry.end - entry.begin for entry in found.in_order]
    return found, Verifier(decryptor, found.data_begin, sizes, decode_digests(found.metadata.get(DIGESTS), sizes))


def plaintext_windows(decryptor: Decryptor, check: Check | None) -> Iterable[Tensor]:
    """All of it. After a `check`, each piece is held back until it is compared with its digest."""
    if check is None:
        return decryptor.windows()
    _, verifier = verified_index(text := read_text(decryptor), decryptor, check)
    return itertools.chain([to_tensor(index.with_length(text))], verifier.in_order())


def _decoded(text: bytes, decryptor: Decryptor) -> Index:
    end = index.LENGTH_BYTES + len(text)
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


def read_state(decryptor: Decryptor, check: Check | None, progress: bool = False) -> Any:
    found, decryptor = read_index(decryptor, check)
    tensors = _Tensors(found, decryptor)
    with (
        progress_bar(progress, "decrypting", found.data_end - found.data_begin) as advance,
        decryptor.reading(tensors.covering, found.data_begin, found.data_end, advance, len(found.entries)),
    ):
        _expect_end(decryptor, found)
        state = tree.walk(found.metadata, tree.Values(tensors.by_name()).of, found.entries)
        found.entries.clear()  # freeing them takes time too, which the GPU's work hides
        found.in_order.clear()
    return state


class _Tensors:
    """Allocates each tensor when its bytes arrive, since a pipe may not have all that its index claims."""

    def __init__(self, found: Index, decryptor: Decryptor) -> None:
        self._index, self._decryptor = found, decryptor
        self._entries = found.in_order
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
        return {entry.name: tensor for entry, tensor in zip(self._entries, self._made, strict=True)}

    def _allocate(self, entry: Entry) -> Tensor:
        return destination(entry.shape, entry.dtype, self._decryptor.device)
