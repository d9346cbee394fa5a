"""The folders that are protected now, and which of them a file lies in."""

import io
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import torch

from torchkem import storage
from torchkem.age import armor
from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Identity, Recipient
from torchkem.checkpoint import saving
from torchkem.checkpoint.plaintext import Pieces
from torchkem.eager import refuse_recording
from torchkem.errors import WrongKeyError, shown
from torchkem.signing import SigningKey, VerifyingKey
from torchkem.storage import File, Options, Place, background

# A process that Lightning has spawned hands its weights back in a file of this name, in a temporary directory.
_HANDED_BACK = ".temp.ckpt"


@dataclass(frozen=True, eq=False, repr=False)
class Folder:
    place: Place
    roots: Sequence[str]  # where it really is, and as it was given. Each ends in a slash
    recipients: list[Recipient]
    identities: list[Identity]
    signer: SigningKey | None
    trusted: list[VerifyingKey] | None
    gpu: torch.device | None
    options: Options
    passing_key: Identity  # for what a job's own processes pass each other. It is never stored

    def locate(self, file: File) -> File | Place:
        return storage.locate(file, self.options)

    def for_writing(self, file: object) -> list[Recipient]:
        if not self.recipients:
            raise ValueError(f"{shown(file)} is protected, so writing it needs torchkem.protect(recipients=...).")
        return self.recipients

    def for_reading(self, file: object) -> list[Identity]:
        if not self.identities:
            raise WrongKeyError(f"{shown(file)} is protected, so reading it needs torchkem.protect(identities=...).")
        return self.identities

    def write(self, pieces: Pieces, file: File) -> None:
        refuse_recording("protect")
        encryptor = Encryptor(self.for_writing(target := self.locate(file)))
        background.wait_for_writes(target)
        saving.write(pieces, encryptor, target)


ACTIVE: list[Folder] = []


def covering(file: object) -> Folder | None:
    """The innermost folder that holds this path, URL or open file. Of equals, the one that was entered last."""
    if not (active := ACTIVE[:]):
        return None
    names = [f"{spelling}/" for location in _locations(file) for spelling in _spellings(location)]
    holding = [folder for folder in active if any(name.startswith(tuple(folder.roots)) for name in names)]
    if not holding and any(name.endswith(f"/{_HANDED_BACK}/") for name in names):
        key = active[0].passing_key
        return replace(active[0], recipients=[key.recipient], identities=[key], signer=None, trusted=None, gpu=None)
    return max(reversed(holding), key=lambda folder: len(folder.roots[0]), default=None)


def to_read(file: object) -> Folder | None:
    """As `covering`. But an encrypted file that was read into memory has no path, so all identities are tried.

    If any folder wants a signature, such a file must have one.
    """
    if isinstance(file, io.BytesIO) and (active := ACTIVE[:]) and not file.closed:
        start = file.read(armor.START_BYTES)
        file.seek(-len(start), os.SEEK_CUR)
        if armor.is_age(start):
            identities = [identity for folder in active for identity in folder.identities]
            return replace(active[-1], identities=identities, trusted=all_trusted() or None)
    return covering(file)


def all_trusted() -> list[VerifyingKey]:
    return [key for folder in ACTIVE[:] for key in folder.trusted or ()]


def _locations(file: Any) -> list[str]:
    if isinstance(file, str | bytes | os.PathLike):
        return [os.fsdecode(file)]
    found: list[str] = []
    with suppress(AttributeError):  # as fsspec's files have
        found.append(file.fs.unstrip_protocol(str(file.path)))
    if not isinstance(file, tempfile.SpooledTemporaryFile):  # which would move to the disk if it were asked
        with suppress(AttributeError, OSError, ValueError, TypeError):
            found.append(os.readlink(f"/proc/self/fd/{file.fileno()}"))
            if os.path.samefile(file.name, found[-1]) and not isinstance(file.name, int):  # it may be a link
                found.append(os.fsdecode(file.name))
    return [location for location in found if not location.startswith(("pipe:[", "socket:["))]


def _spellings(location: str) -> list[str]:
    """A path is in a folder if it leads there through links, and also if it leads on from there through one."""
    if "://" in (location := location.removeprefix("file://").removeprefix("local://")):
        return [location]
    if not location or "\0" in location:
        return []
    parents = map(str, PurePath(absolute := os.path.abspath(location)).parents)
    return [absolute, *map(os.path.realpath, (location, *parents))]
