"""A file's own signature, in a copy of its bytes: adding it, and checking it."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from torchkem import storage
from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import ranges, window_bytes
from torchkem.age.file import Writer
from torchkem.age.keys import Identity
from torchkem.checkpoint import index, loading, zips
from torchkem.checkpoint.deferred import Deferred
from torchkem.checkpoint.plaintext import Pieces
from torchkem.checkpoint.signed import Signed, signable
from torchkem.errors import CorruptFileError
from torchkem.folders.copying import Windows, decrypted, naming, windows_of
from torchkem.host import to_bytes
from torchkem.memory import CPU
from torchkem.signing import SigningKey, VerifyingKey, documents
from torchkem.storage import File, Place, Source

Read = Callable[[int, int], Tensor]  # bytes begin ... end-1


def verified(file: File | Place, identities: Sequence[Identity], trusted: Sequence[VerifyingKey] | None) -> Windows:
    """As `decrypted`. With `trusted`, each piece is held back until it is checked."""
    return _verified(file, identities, trusted) if trusted else decrypted(file, identities)


@contextmanager
def _verified(
    file: File | Place, identities: Sequence[Identity], trusted: Sequence[VerifyingKey]
) -> Iterator[Iterable[Tensor]]:
    with naming(file), documents.expecting_signature(trusted), storage.open_source(file, seeking=True) as source:
        decryptor = Decryptor(source, identities, CPU)
        if index.is_zip(to_bytes(decryptor.window(0, 1))):
            yield zips.verifier(decryptor, trusted).in_order()
        else:
            yield loading.plaintext_windows(decryptor, documents.signed_by(trusted))


@contextmanager
def signed(file: File | Place, signer: SigningKey, otherwise: Callable[[], None]) -> Iterator[Iterable[Tensor]]:
    """A plain file's bytes, with a signature. If it has no place for one, they come as they are after `otherwise`."""
    with storage.open_source(file, seeking=True) as source, _twice(source) as (read, size):
        if (runs := _signed_checkpoint(read, size, signer) or _signed_zip(read, size, signer)) is None:
            otherwise()
            runs = [_lazy(read, 0, size)]
        yield (
            run.read(begin, end) if isinstance(run, Deferred) else run[begin:end]
            for run in runs
            for begin, end in ranges(0, run.nbytes, window_bytes(CPU))
        )


@contextmanager
def _twice(source: Source) -> Iterator[tuple[Read, int]]:
    """Signing reads a file twice. So a pipe's bytes wait in a temporary file, under a key that is never stored."""

    def read(begin: int, end: int) -> Tensor:
        if len(row := source.read(begin, end - begin, CPU)) < end - begin:
            raise OSError("the file became shorter while it was being signed.")
        return row

    if source.size is not None:
        yield read, source.size
        return
    with tempfile.TemporaryFile() as spool:
        with Writer(spool, [(key := Identity.generate()).recipient]) as writer:
            size = sum(writer.write(window.numpy().data) for window in windows_of(source))
        spool.seek(0)
        with storage.open_source(spool) as spooled:
            yield Decryptor(spooled, [key], CPU).read, size


def _lazy(read: Read, begin: int, end: int) -> Tensor:
    return Deferred([end - begin], torch.uint8, CPU, lambda low, high: read(begin + low, begin + high))


def _signed_checkpoint(read: Read, size: int, signer: SigningKey) -> list[Tensor] | None:
    with suppress(CorruptFileError):
        end = index.LENGTH_BYTES + index.decode_length(to_bytes(read(0, min(size, index.LENGTH_BYTES + 1))))
        if end <= size and (found := index.decode(text := to_bytes(read(index.LENGTH_BYTES, end)))).data_end == size:
            members = {index.METADATA: None} | json.loads(text) | {index.METADATA: signable(found.metadata)}
            start = index.padded(json.dumps(members, separators=(",", ":")).encode())
            return Signed(Pieces(start, [_lazy(read, one.begin, one.end) for one in found.in_order]), signer).tensors
    return None


def _signed_zip(read: Read, size: int, signer: SigningKey) -> list[Tensor] | None:
    offset = zips.directory_offset(to_bytes(read(max(0, size - zips.END.size), size)))
    if not offset or not zips.END.size <= size - offset <= index.MAX_INDEX_BYTES:
        return None
    if not index.is_zip(to_bytes(read(0, index.LENGTH_BYTES + 1))):
        return None
    return zips.signed([_lazy(read, 0, offset)], to_bytes(read(offset, size)), signer)
