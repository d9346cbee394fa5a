"""`rekey`.

In place, a folder's files are all written as drafts before any is replaced, so an error changes nothing. A note then
lists the new files until the last has landed. After a kill, the next run reads it and does only what is left.
"""

import functools
import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from torchkem import storage
from torchkem.age.key_file import refuse_to_replace_keys
from torchkem.age.keys import Identity, Recipient, one_or_several
from torchkem.age.stanzas import placeholders
from torchkem.dcp_names import DISTRIBUTED, INDEX
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import shown
from torchkem.folders.contents import Contents, checkpoints_in, refuse, survey_encrypted
from torchkem.folders.copying import Copy, decrypted, naming, new_folder, run, size_of, unchanged
from torchkem.folders.distributed import Checkpoint
from torchkem.storage import File, Item, Options, Place, background
from torchkem.storage.local import LocalPath, expect_writable
from torchkem.storage.streams import write_all

_NOTE, _DRAFT = ".torchkem-rekey", ".torchkem-rekey-"
_HEADER_BYTES = 1024  # random enough to tell a file from every other


@outside_graphs
def rekey(
    path: File,
    identity: Identity | Iterable[Identity],
    new_recipients: Recipient | Iterable[Recipient],
    output: File | None = None,
    *,
    progress: bool = False,
    storage_options: Options = None,
) -> None:
    """Encrypts a file, a folder or a distributed checkpoint again, to other keys. No plaintext is written.

    Each file gets a new file key, the one that encrypts its contents, and signatures stay valid. After a kill, each
    file is whole, and the same call finishes the work. So keep the old identity until the call has succeeded.

    Args:
        path: A path or an fsspec URL. With `output`, it may also be an open binary file.
        identity: The secret key that opens the files now, or several to try in order.
        new_recipients: The public key to encrypt to, or several. They replace all the old ones.
        output: Where to write the result, or None to work in place. For a folder, it is a new or empty folder.
        progress, storage_options: As for `save`.

    Raises:
        DecryptionError: A file cannot be opened, or a folder holds a plain tensor file or nothing encrypted.
        ValueError: `path` is one part of a distributed checkpoint, or an open file with no `output`; a folder's
            `output` is an open file or lies inside it; or a key file would be replaced or copied.
        OSError: A file cannot be read or written, or was replaced meanwhile; or the `output` folder is not empty.
        TypeError, RuntimeError: As for `save`.

    Example:
        >>> old, new = torchkem.Identity.generate(), torchkem.Identity.generate()
        >>> torchkem.save(torch.ones(2), "model.age", old.recipient)
        >>> torchkem.rekey("model.age", old, new.recipient)
        >>> torchkem.load("model.age", new)
        tensor([1., 1.])
    """
    refuse_recording("rekey")
    rekeying = _Rekeying(one_or_several(identity, Identity), one_or_several(new_recipients, Recipient), progress)
    placeholders(rekeying.recipients)  # refuses those that cannot share a file
    source = storage.locate(path, storage_options)
    target = source if output is None else storage.locate(output, storage_options)
    if not isinstance(source, Place):
        if target is source:
            raise ValueError("a stream cannot be rekeyed in place. Name an output.")
    elif source.is_directory():
        if not isinstance(target, Place):
            raise ValueError(f"{source} is a folder, so the output must be a path or a URL.")
        contents = survey_encrypted(source)
        if target.key() == source.key():
            return rekeying.in_place(source, contents)
        return rekeying.elsewhere(source, contents, target)
    elif DISTRIBUTED.fullmatch(posixpath.basename(source.key())):
        raise ValueError(f"{source} is a part of a distributed checkpoint. Give its directory.")
    background.wait_for_writes(source)
    with ExitStack() as stack:
        if isinstance(source, Place) and isinstance(target, Place) and target.key() == source.key() and source.size():
            refuse_to_replace_keys(source, rekeying.identities)  # as a Writer would, but it could not look inside
            target = stack.enter_context(target.writing())
        copy = Copy(_steady(source, rekeying.identities), size_of(source), target, rekeying.recipients)
        run([copy], "rekeying", progress)


@contextmanager
def _steady(file: File | Place, identities: Sequence[Identity]) -> Iterator[Iterable[Tensor]]:
    """As `decrypted`, but it fails before its end if a save has replaced the file, which the copy would then undo."""

    def checked() -> Iterator[Tensor]:
        yield from windows
        if isinstance(file, Place) and header:
            _expect(file, header)

    header = file.start(_HEADER_BYTES) if isinstance(file, Place) and file.size() else None
    with decrypted(file, identities) as windows:
        yield checked()


def _expect(file: Place, header: bytes) -> None:
    if file.start(_HEADER_BYTES) != header:
        raise OSError(f"{shown(file)} was replaced while it was being rekeyed, and is left as it is. Run rekey again.")


class _Landing(NamedTuple):
    file: Place
    header: bytes  # as it was found
    draft: Place
    land: Callable[[], None]


@dataclass
class _Rekeying:
    identities: list[Identity]
    recipients: list[Recipient]
    progress: bool

    def elsewhere(self, folder: Place, contents: Contents, output: Place) -> None:
        refuse(folder, contents, "secret")
        checkpoints = {name: Checkpoint(folder / name, self.identities) for name in checkpoints_in(contents)}
        with new_folder(folder, contents, output) as target:
            files = [self._copy(folder / item.name, item, target / item.name) for item in contents["encrypted"]]
            places = [(checkpoint, target / name, target / name / INDEX) for name, checkpoint in checkpoints.items()]
            self._write(files + unchanged(folder, contents["readable"], target), places)

    def in_place(self, folder: Place, contents: Contents) -> None:
        note = folder / _NOTE
        done = set(note.start(size).split()) if (size := note.size()) else set()
        files, checkpoints, landings, stale = [], [], [], []
        with ExitStack() as stack:
            for item in _distinct(folder, contents["encrypted"]):
                file, draft = _with_draft(folder, item.name)
                if self._mark(header := file.start(_HEADER_BYTES)) not in done:
                    with naming(file):
                        refuse_to_replace_keys(file, self.identities)
                    files.append(self._copy(file, item, draft))
                    landings.append(_Landing(file, header, draft, functools.partial(draft.move, file)))
            for directory in {(folder / name).key(): folder / name for name in checkpoints_in(contents)}.values():
                file, draft = directory / INDEX, directory / f"{_DRAFT}index"
                if self._mark(header := file.start(_HEADER_BYTES) if file.size() else b"") in done:
                    parts = (name for name in directory.names() if DISTRIBUTED.fullmatch(name) and name != INDEX)
                    stale += [directory / name for name in parts if self._mark(name.encode()) not in done]
                    continue
                checkpoints.append((checkpoint := Checkpoint(directory, self.identities), directory, draft))
                landings.append(_Landing(file, header, draft, stack.enter_context(checkpoint.claimed(draft))))

            stack.callback(_remove, [landing.draft for landing in landings])
            new_shards = [(directory, name) for one, directory, _ in checkpoints for name in one.new_names]
            try:
                self._write(files, checkpoints)
                done.update(self._mark(landing.draft.start(_HEADER_BYTES)) for landing in landings)
                done.update(self._mark(name.encode()) for _, name in new_shards)
                with note.writing() as output:
                    write_all(output, b"\n".join(done))
            except BaseException:
                _remove(directory / name for directory, name in new_shards)
                raise
            for landing in landings:
                _expect(landing.file, landing.header)
                landing.land()
        for file in [*stale, *(folder / item.name for item in folder.walk() if f"/{_DRAFT}" in f"/{item.name}"), note]:
            file.remove()

    def _copy(self, file: Place, item: Item, target: Place) -> Copy:
        return Copy(decrypted(file, self.identities), item.size, target, self.recipients, item.mode)

    def _write(self, files: list[Copy], checkpoints: list[tuple[Checkpoint, Place, Place]]) -> None:
        """A checkpoint comes with the directory for its new shards, and the place for their index."""
        shards = [copy for checkpoint, place, _ in checkpoints for copy in checkpoint.shards(place, self.recipients)]
        fingerprints = iter(run(shards + files, "rekeying", self.progress))
        for checkpoint, _, index in checkpoints:
            checkpoint.write_index(index, fingerprints, self.recipients)

    def _mark(self, new: bytes) -> bytes:
        """For the note. It stands for a file's header or a shard's name, and for whom it was written."""
        keys = sorted({recipient._key.data for recipient in self.recipients})
        return hashlib.sha256(b"".join([*keys, new])).hexdigest().encode()


def _distinct(folder: Place, items: list[Item]) -> Iterable[Item]:
    """Several links may lead to one file."""
    return {(folder / item.name).key(): item for item in items}.values()


def _with_draft(folder: Place, name: str) -> tuple[Place, Place]:
    """The file that this name leads to, and its draft beside it. A later run takes the same name for that."""
    if isinstance(folder, LocalPath):
        directory, name = os.path.split(path := (folder / name).key())
        expect_writable(path)  # now, and not after others have landed
        folder = LocalPath(directory)
    draft = _DRAFT + hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
    return folder / name, folder / posixpath.join(posixpath.dirname(name), draft)


def _remove(files: Iterable[Place]) -> None:
    for file in files:
        with suppress(Exception):  # an error here must not hide the one that stopped the work
            file.remove()
