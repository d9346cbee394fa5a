"""`protect`."""

import os
from collections.abc import Iterable
from contextlib import ContextDecorator, suppress

from torchkem import ops, storage
from torchkem.age.keys import Identity, Recipient, one_or_several
from torchkem.age.stanzas import placeholders
from torchkem.checkpoint.loading import Device
from torchkem.errors import shown
from torchkem.folders.contents import is_ours, kind_of
from torchkem.integrations.folder import ACTIVE, Folder
from torchkem.integrations.routes import PATCHES
from torchkem.signing.keys import SigningKey, Trusted, checked_signer, checked_trusted
from torchkem.storage import Item, Location, Options, Place

_MOST_LISTED = 5


class protect(ContextDecorator):
    """A `with` block in which tensor files under a folder are encrypted when saved, and decrypted when loaded.

    It holds on every thread, for torch.save, torch.load, safetensors and torch.distributed.checkpoint, and so for calls
    built on them, such as `save_pretrained` and `from_pretrained`. Files keep their names. Configs, tokenizers and
    other files stay readable, and paths outside the folder behave as ever.

    Args:
        folder: A path or an fsspec URL. It need not exist yet.
        recipients: The public key to encrypt to, or several. Without it, saving raises ValueError.
        identities: The secret key that opens the files, or several. Without it, loading raises WrongKeyError.
        signer: A key to sign each saved file with.
        trusted: A `VerifyingKey`, or several, of which one must have signed each file that is loaded.
        device: A CUDA device. Weights that a library loads for the CPU are then decrypted there, and arrive there.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Raises:
        ValueError: `folder` is a file or an empty string, a list of keys is empty, or the recipients cannot be mixed.
        TypeError: A key has the wrong type.
        DecryptionError: From a load in the block, as for `load`. A plain tensor file there is a CorruptFileError.
        RuntimeError: On leaving the block, if a plain tensor file has appeared in the folder. That file stays.

    Example:
        >>> import os
        >>> identity = torchkem.Identity.generate()
        >>> os.mkdir("out")
        >>> with torchkem.protect("out", recipients=identity.recipient, identities=identity):
        ...     torch.save(torch.ones(2), "out/model.pt")
        ...     torch.load("out/model.pt")
        tensor([1., 1.])
        >>> torchkem.verify("out", identity)  # it would raise if the file were plain
    """

    # Not a generator, which would end the protection without a word if nothing held it after `__enter__`.
    def __init__(
        self,
        folder: Location,
        recipients: Recipient | Iterable[Recipient] | None = None,
        identities: Identity | Iterable[Identity] | None = None,
        *,
        signer: SigningKey | None = None,
        trusted: Trusted = None,
        device: Device = None,
        storage_options: Options = None,
    ) -> None:
        self._folder = _checked(folder, recipients, identities, signer, trusted, device, storage_options)
        self._before: list[dict[str, Item]] = []  # for each time that it is entered

    def __enter__(self) -> None:
        self._before.append(_files_in(self._folder.place))
        PATCHES.install()
        ACTIVE.append(self._folder)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ACTIVE.remove(self._folder)
        PATCHES.remove()
        if complaint := _about_plain_files(self._folder.place, self._before.pop()):
            if error is None or isinstance(error, SystemExit):  # whose notes nobody would see
                raise RuntimeError(complaint)
            error.add_note(complaint)


def _checked(
    folder: Location,
    recipients: object,
    identities: object,
    signer: object,
    trusted: object,
    device: Device,
    options: Options,
) -> Folder:
    if not str(place := storage.place_of(folder, options)) or place.size() is not None:
        raise ValueError(f"protect takes a folder, but {shown(place) or 'an empty string'} is not one.")
    writing = [] if recipients is None else one_or_several(recipients, Recipient)
    reading = [] if identities is None else one_or_several(identities, Identity)
    if writing:
        placeholders(writing)  # refuses those that cannot share a file
    # Its index is left open: a rank may choose its GPU inside the block.
    ops.require_build("protect", target := ops.as_device("cpu" if device is None else device))
    gpu = target if target.type == "cuda" else None
    given = text if "://" in (text := os.fsdecode(folder)) else os.path.abspath(text)  # it may yet become a link
    roots = [f"{spelling.rstrip('/')}/" for spelling in (place.key(), given)]
    signing = checked_signer(signer), checked_trusted(trusted)
    return Folder(place.pinned(), roots, writing, reading, *signing, gpu, options, Identity.generate())


def _files_in(folder: Place) -> dict[str, Item]:
    return {item.name: item for item in folder.walk() if item.kind == "file" and not is_ours(item.name)}


def _about_plain_files(folder: Place, before: dict[str, Item]) -> str | None:
    plain = []
    for name, item in _files_in(folder).items():
        with suppress(FileNotFoundError, PermissionError):  # another rank has removed it, or another user wrote it
            if item != before.get(name) and kind_of(folder / name) == "tensors":
                plain.append(shown(folder / name))
    if not plain:
        return None
    more = f" and {len(plain) - _MOST_LISTED} more" if len(plain) > _MOST_LISTED else ""
    return (
        f"tensors were written UNENCRYPTED to {', '.join(plain[:_MOST_LISTED])}{more}, by a route that "
        "torchkem.protect does not cover. They are still there: encrypt or remove them."
    )
