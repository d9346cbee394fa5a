"""Encrypting and decrypting a folder into a new one. Files keep their names."""

from collections.abc import Sequence

from torchkem.age.keys import Identity, Recipient
from torchkem.errors import CorruptFileError
from torchkem.folders.contents import Contents, refuse, survey
from torchkem.folders.copying import Copy, as_it_is, decrypted, new_folder, run, unchanged
from torchkem.storage import Place


def encrypt_folder(folder: Place, output: Place, recipients: Sequence[Recipient], progress: bool) -> Contents:
    """Encrypts the tensor files, copies the rest, and returns what `folder` holds."""
    contents = survey(folder)
    refuse(folder, contents, "secret")
    if not contents["tensors"]:
        raise ValueError(f"{folder} holds no plain tensor file. To encrypt other files, give one, or a tar archive.")
    with new_folder(folder, contents, output) as target:
        copies = [
            Copy(as_it_is(folder / item.name), item.size, target / item.name, recipients, item.mode)
            for item in contents["tensors"]
        ]
        rest = contents["encrypted"] + contents["distributed"] + contents["stub"] + contents["readable"]
        run(copies + unchanged(folder, rest, target), "encrypting", progress)
    return contents


def decrypt_folder(folder: Place, output: Place, identities: Sequence[Identity], progress: bool) -> Contents:
    """The reverse. A distributed checkpoint has no plain form, so it is copied as it is."""
    contents = survey(folder)
    if not contents["encrypted"]:
        hint = " dcp.load reads a distributed checkpoint, with torchkem.dcp.Reader." if contents["distributed"] else ""
        raise CorruptFileError(f"{folder} holds no file to decrypt.{hint}")
    refuse(folder, contents, "stub")
    with new_folder(folder, contents, output, 0o700) as target:
        copies = [
            Copy(decrypted(folder / item.name, identities), item.size, target / item.name, mode=0o600)
            for item in contents["encrypted"]
        ]
        rest = contents["distributed"] + contents["tensors"] + contents["secret"] + contents["readable"]
        run(copies + unchanged(folder, rest, target), "decrypting", progress)
    return contents
