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
    """Reads every chunk of a file, a folder or a distributed checkpoint, and keeps none of it.

    Raises a DecryptionError that names the file. A plain tensor file in a folder is an error too. With `trusted`, one
    of those keys must have signed the file, the checkpoint, or the folder's list of all its files.

        torchkem.verify("s3://bucket/model", identity, trusted=torchkem.VerifyingKey.load("release.pem"))
    """
    identities, keys = one_or_several(identity, Identity), checked_trusted(trusted)
    if isinstance(place := storage.locate(path, storage_options), Place) and place.is_directory():
        with expecting_signature(keys):
            _verify_folder(place, identities, keys, progress)
    else:
        run([Copy(verified(place, identities, keys), size_of(place))], "verifying", progress)


def _verify_folder(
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
