"""A folder's signed list of all its files. It names plaintexts, so it outlasts `rekey`, and is encrypted itself."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity
from torchkem.checkpoint.index import MAX_INDEX_BYTES, METADATA
from torchkem.checkpoint.signed import checked_size
from torchkem.dcp_names import INDEX
from torchkem.errors import SignatureError, shown
from torchkem.folders.contents import Contents, checkpoints_in
from torchkem.folders.copying import Copy, Windows, naming
from torchkem.folders.distributed import Checkpoint
from torchkem.host import to_bytes
from torchkem.memory import CPU
from torchkem.signing import SigningKey, VerifyingKey, documents
from torchkem.storage import Item, Place

NAME = "torchkem.sig"


class Listing:
    """What each file is, and the SHA-256 of its plaintext, noted as it is read."""

    def __init__(self) -> None:
        self.files: dict[str, list[str]] = {}

    def noting(self, kind: str, items: Sequence[Item], copies: Sequence[Copy]) -> list[Copy]:
        """The same copies, one for each item, which now note what they read."""
        pairs = zip(items, copies, strict=True)
        return [copy._replace(source=self._noting(kind, item.name, copy.source)) for item, copy in pairs]

    @contextmanager
    def _noting(self, kind: str, name: str, source: Windows) -> Iterator[Iterable[Tensor]]:
        def hashed() -> Iterator[Tensor]:
            digest = hashlib.sha256()
            for window in windows:
                digest.update(window.numpy().data)
                yield window
            self.files[name] = [kind, digest.hexdigest()]

        with source as windows:
            yield hashed()

    def shards(self, folder: Place, contents: Contents, identities: Sequence[Identity]) -> list[Copy]:
        """A distributed checkpoint is noted by its index, against which these check its shards."""
        copies, strays = [], {item.name for item in contents["distributed"]}
        for directory in checkpoints_in(contents):

            def note(text: bytes, name: str = posixpath.join(directory, INDEX)) -> None:
                if not documents.is_signed(text):
                    raise SignatureError("the distributed checkpoint is not signed. Save it with dcp.Writer(signer=).")
                self.files[name] = ["distributed", hashlib.sha256(text).hexdigest()]

            checkpoint = Checkpoint(folder / directory, identities, note)
            copies += checkpoint.shards()
            strays -= {posixpath.join(directory, name) for name in (INDEX, *checkpoint.names)}
        if strays:
            raise SignatureError(f"{shown(folder / min(strays))} is no part of the distributed checkpoint beside it.")
        return copies

    def signed(self, signer: SigningKey) -> bytes:
        document = {METADATA: {"format": "folder"}, "files": dict(sorted(self.files.items()))}
        checked_size(text := documents.extended(json.dumps(document, separators=(",", ":")).encode(), signer))
        return documents.signed(text, signer, documents.FOLDER)


def take_out(items: list[Item]) -> list[Item]:
    """Removes the list itself from these, if it is there, and returns it."""
    found = [item for item in items if item.name == NAME]
    items[:] = [item for item in items if item.name != NAME]
    return found


@contextmanager
def checked(
    folder: Place, contents: Contents, identities: Sequence[Identity], trusted: Sequence[VerifyingKey]
) -> Iterator[Listing]:
    """The block must read every file through the listing. Names are compared before it, and digests after it."""
    signed = _read(folder, identities, trusted)
    names = {item.name for kind in contents.keys() - {"directory", "distributed"} for item in contents[kind]} - {NAME}
    names |= {item.name for item in contents["distributed"] if posixpath.basename(item.name) == INDEX}
    _refuse(folder, signed.keys() - names, "is missing, though the signed list has it")
    _refuse(folder, names - signed.keys(), "is not in the signed list: it was added")
    yield (found := Listing())
    changed = {name for name in names if found.files.get(name) != signed[name]}
    _refuse(folder, changed, "is not the file in the signed list: it was changed, or comes from another save")


def _refuse(folder: Place, names: set[str], reason: str) -> None:
    if names:
        more = f" So it is with {len(names) - 1} more." if len(names) > 1 else ""
        raise SignatureError(f"{shown(folder / min(names))} {reason}.{more}")


def _read(folder: Place, identities: Sequence[Identity], trusted: Sequence[VerifyingKey]) -> dict[str, object]:
    if (file := folder / NAME).size() is None:
        raise SignatureError(
            f"{folder} has no {NAME}, the signed list of its files, which `torchkem encrypt --sign` writes. "
            "Without one, each tensor file can only be verified alone."
        )
    with naming(file), file.reading(cached=False) as source:
        decryptor = Decryptor(source, identities, CPU)
        if decryptor.size is None or decryptor.size > MAX_INDEX_BYTES:
            raise SignatureError(f"the list is over the limit of {MAX_INDEX_BYTES} bytes.")
        documents.check_signature(trusted, documents.FOLDER, text := to_bytes(decryptor.read(0, decryptor.size)))
        match documents.parsed(text):
            case {"files": dict(files)}:
                return files
        raise SignatureError("the file is signed, but is not a list of files.")
