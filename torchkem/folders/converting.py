"""Encrypting and decrypting a folder into a new one. Files keep their names."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext

from torchkem.age.file import Writer
from torchkem.age.keys import Identity, Recipient
from torchkem.errors import CorruptFileError, shown
from torchkem.folders import listing, signatures
from torchkem.folders.contents import Contents, refuse, survey
from torchkem.folders.copying import Copy, Windows, as_it_is, decrypted, new_folder, run, unchanged
from torchkem.folders.verifying import verify_folder
from torchkem.signing import SigningKey, VerifyingKey
from torchkem.storage import Item, Place
from torchkem.storage.local import LocalPath


def encrypt_folder(folder: Place, output: Place, recipients: Sequence[Recipient], progress: bool) -> Contents:
    """Encrypts the tensor files, copies the rest, and returns what `folder` holds."""
    contents = survey(folder)
    refuse(folder, contents, "secret")
    if not contents["tensors"]:
        raise _no_tensors(folder)
    contents["tensors"] += listing.take_out(contents["readable"])  # it would confirm guessed weights
    with new_folder(folder, contents, output) as target:
        copies = [_encrypting(as_it_is(folder / item.name), item, target, recipients) for item in contents["tensors"]]
        rest = contents["encrypted"] + contents["distributed"] + contents["stub"] + contents["readable"]
        run(copies + unchanged(folder, rest, target), "encrypting", progress)
    return contents


def sign_folder(
    folder: Place,
    output: Place,
    recipients: Sequence[Recipient],
    signer: SigningKey,
    identities: Sequence[Identity],
    progress: bool,
) -> tuple[Contents, list[Item]]:
    """The same, with a signature in each new file and a signed list. It also returns the files with no place for one.

    Files that are encrypted already are copied as they are. `identities` must open them, for their digests.
    """
    contents = survey(folder)
    refuse(folder, contents, "secret")
    refuse(folder, contents, "stub")
    tensors, readable, encrypted = contents["tensors"], contents["readable"], contents["encrypted"]
    listing.take_out(readable)
    listing.take_out(encrypted)
    if (closed := encrypted + contents["distributed"]) and not identities:
        raise ValueError(f"{shown(folder / closed[0].name)} is encrypted already, so listing it needs -i KEY_FILE.")
    if not tensors and not closed:
        raise _no_tensors(folder)

    unsigned: list[Item] = []
    found = listing.Listing()
    with new_folder(folder, contents, output) as target:
        sources = [
            signatures.signed(folder / one.name, signer, functools.partial(unsigned.append, one)) for one in tensors
        ]
        new = [_encrypting(source, item, target, recipients) for source, item in zip(sources, tensors, strict=True)]
        old = [Copy(decrypted(folder / item.name, identities), item.size) for item in encrypted]
        copies = found.noting("encrypted", tensors + encrypted, new + old) + found.shards(folder, contents, identities)
        copies += found.noting("readable", readable, unchanged(folder, readable, target))
        run(copies + unchanged(folder, closed, target), "encrypting", progress)
        with Writer(target / listing.NAME, list(recipients)) as file:
            file.write(found.signed(signer))
    return contents, unsigned


def _no_tensors(folder: Place) -> ValueError:
    return ValueError(f"{folder} holds no plain tensor file. To encrypt other files, give one, or a tar archive.")


def _encrypting(source: Windows, item: Item, target: Place, recipients: Sequence[Recipient]) -> Copy:
    return Copy(source, item.size, target / item.name, recipients, item.mode)


def decrypt_folder(
    folder: Place,
    output: Place,
    identities: Sequence[Identity],
    progress: bool,
    trusted: Sequence[VerifyingKey] | None = None,
) -> Contents:
    """The reverse. A distributed checkpoint has no plain form, so it is copied as it is."""
    contents = survey(folder)
    if not (encrypted := contents["encrypted"]):
        hint = " dcp.load reads a distributed checkpoint, with torchkem.dcp.Reader." if contents["distributed"] else ""
        raise CorruptFileError(f"{folder} holds no file to decrypt.{hint}")
    refuse(folder, contents, "stub")
    if trusted and not isinstance(output, LocalPath):  # a folder at a URL cannot be hidden until its list is checked
        verify_folder(folder, list(identities), list(trusted), progress)
    with (
        new_folder(folder, contents, output, 0o700) as target,
        listing.checked(folder, contents, identities, trusted) if trusted else nullcontext() as found,
    ):
        opened = [
            Copy(decrypted(folder / item.name, identities), item.size, target / item.name, mode=0o600)
            for item in encrypted
        ]
        copied = unchanged(folder, rest := contents["tensors"] + contents["secret"] + contents["readable"], target)
        if found:
            opened, copied = found.noting("encrypted", encrypted, opened), found.noting("readable", rest, copied)
            copied += found.shards(folder, contents, identities)
        run(opened + copied + unchanged(folder, contents["distributed"], target), "decrypting", progress)
    return contents
