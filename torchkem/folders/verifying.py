"""`verify`."""

from collections.abc import Iterable

from torchkem import storage
from torchkem.age.keys import Identity, one_or_several
from torchkem.eager import outside_graphs
from torchkem.folders import listing
from torchkem.folders.contents import checkpoints_in, survey_encrypted
from torchkem.folders.copying import Copy, as_it_is, decrypted, run, size_of
from torchkem.folders.distributed import Checkpoint
from torchkem.folders.signatures import verified
from torchkem.signing.documents import expecting_signature, signed_by
from torchkem.signing.keys import Trusted, VerifyingKey, checked_trusted
from torchkem.storage import File, Options, Place


@outside_graphs
def verify(
    path: File,
    identity: Identity | Iterable[Identity],
    *,
    trusted: Trusted = None,
    progress: bool = False,
    storage_options: Options = None,
) -> None:
    """Checks that a file, a folder or a distributed checkpoint is intact. It decrypts every byte, and keeps none.

    Args:
        path: A path, an fsspec URL or an open binary file.
        identity: The secret key that opens the files, or several to try in order.
        trusted: A `VerifyingKey`, or several. One of them must have signed the file, the distributed checkpoint, or
            the list of all a folder's files that `torchkem encrypt --sign` writes. None checks no signature.
        progress, storage_options: As for `load`.

    Raises:
        DecryptionError: As for `load`, and it names the file. A folder that holds a plain tensor file, or nothing
            encrypted, is a CorruptFileError too.
        TypeError, ValueError, OSError: As for `load`.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> torchkem.save(torch.ones(2), "model.age", identity.recipient)
        >>> torchkem.verify("model.age", identity)  # returns None, so all is well
        >>> torchkem.verify("model.age", torchkem.Identity.generate())
        Traceback (most recent call last):
        torchkem.errors.WrongKeyError: model.age: no identity given (x-wing) fits any of the file's recipients ...
    """
    identities, keys = one_or_several(identity, Identity), checked_trusted(trusted)
    if isinstance(place := storage.locate(path, storage_options), Place) and place.is_directory():
        with expecting_signature(keys):
            verify_folder(place, identities, keys, progress)
    else:
        run([Copy(verified(place, identities, keys), size_of(place))], "verifying", progress)


def verify_folder(
    folder: Place, identities: list[Identity], trusted: list[VerifyingKey] | None, progress: bool
) -> None:
    contents = survey_encrypted(folder)
    copies = [Copy(decrypted(folder / item.name, identities), item.size) for item in contents["encrypted"]]
    readable = contents["readable"] + contents["secret"]
    # A distributed checkpoint's index is a list of its own.
    if trusted and (copies or readable or checkpoints_in(contents) != [""]):
        with listing.checked(folder, contents, identities, trusted) as found:
            copies = found.noting("encrypted", contents["encrypted"], copies)
            plain = [Copy(as_it_is(folder / item.name), item.size) for item in readable]
            copies += found.noting("readable", readable, plain) + found.shards(folder, contents, identities)
            run(copies, "verifying", progress)
        return
    for name in checkpoints_in(contents):
        copies += Checkpoint(folder / name, identities, signed_by(trusted)).shards()
    run(copies, "verifying", progress)
