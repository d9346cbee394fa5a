"""`verify`."""

from collections.abc import Iterable

from torchkem import storage
from torchkem.age.keys import Identity, one_or_several
from torchkem.eager import outside_graphs
from torchkem.folders.contents import checkpoints_in, survey_encrypted
from torchkem.folders.copying import Copy, decrypted, run, size_of
from torchkem.folders.distributed import Checkpoint
from torchkem.storage import File, Options, Place


@outside_graphs
def verify(
    path: File, identity: Identity | Iterable[Identity], *, progress: bool = False, storage_options: Options = None
) -> None:
    """Reads every chunk of a file, a folder or a distributed checkpoint, and keeps none of it.

    Raises WrongKeyError or CorruptFileError, which names the file. A plain tensor file in a folder is an error too.

        torchkem.verify("s3://bucket/model", identity)
    """
    identities, place = one_or_several(identity, Identity), storage.locate(path, storage_options)
    if isinstance(place, Place) and place.is_directory():
        contents = survey_encrypted(place)
        copies = [Copy(decrypted(place / item.name, identities), item.size) for item in contents["encrypted"]]
        for name in checkpoints_in(contents):
            copies += Checkpoint(place / name, identities).shards()
    else:
        copies = [Copy(decrypted(place, identities), size_of(place))]
    run(copies, "verifying", progress)
