"""`Reader`."""

import dataclasses
import errno
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    STORAGE_TYPES,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity, one_or_several
from torchkem.checkpoint.index import Entry
from torchkem.checkpoint.loading import read_state
from torchkem.dcp import index
from torchkem.dcp.directory import directory_at, parts_in
from torchkem.dcp.index import Block, Index, Sharded
from torchkem.dcp.shards import ShardFile, open_shard
from torchkem.dcp.values import ValueSetter
from torchkem.dcp_names import INDEX
from torchkem.eager import outside_graphs
from torchkem.errors import CorruptFileError, SignatureError
from torchkem.memory import CPU
from torchkem.signing.documents import Check, expecting_signature, signed_by
from torchkem.signing.keys import Trusted, checked_trusted
from torchkem.storage import Location, Options, Place

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SMALL_BYTES, _RUN_BYTES = 4 << 20, 28 << 20


class Reader(StorageReader):
    """Decrypts a distributed checkpoint. Pass it as the `storage_reader` of torch's `dcp.load`.

    Each rank decrypts only what it needs, on its tensors' device. The reader opens the checkpoint's index at once, so
    make a new one after a later save. Damage to a shard shows in `dcp.load`, inside torch's CheckpointException.

    Args:
        directory: The path or fsspec URL that `Writer` was given.
        identities: The secret key that opens the checkpoint, or several to try in order.
        trusted: A `VerifyingKey`, or several, of which one must have signed the index. All that is read is then
            compared with the index's digests. None checks no signature.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Raises:
        FileNotFoundError: The directory has no encrypted checkpoint.
        WrongKeyError: No identity fits.
        CorruptFileError: The index is damaged, or the save or copy did not finish.
        SignatureError: With `trusted`, the index is unsigned, signed by another key, or changed.

    Example:
        >>> import torch.distributed.checkpoint as dcp
        >>> identity, state = torchkem.Identity.generate(), {"weight": torch.zeros(2)}
        >>> _ = dcp.save({"weight": torch.ones(2)}, storage_writer=torchkem.dcp.Writer("run", identity.recipient))
        >>> dcp.load(state, storage_reader=torchkem.dcp.Reader("run", identity))
        >>> state
        {'weight': tensor([1., 1.])}
    """

    def __init__(
        self,
        directory: Location,
        identities: Identity | Iterable[Identity],
        *,
        trusted: Trusted = None,
        storage_options: Options = None,
    ) -> None:
        self._check = signed_by(checked_trusted(trusted))
        self._identities, self._options = one_or_several(identities, Identity), storage_options
        self.reset(directory)

    @property
    def checkpoint_id(self) -> str:
        """The directory's path or URL, as it was given."""
        return self._location

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    @outside_graphs
    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id is not None:
            # Not in read_metadata, whose errors torch swallows.
            directory = directory_at(checkpoint_id, self._options)
            self._directory, self._index = directory, read_index(directory, self._identities, self._check)
            self._location = os.fsdecode(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return Metadata(
            {name: _metadata_of(item) for name, item in self._index.items.items()},
            planner_data=_planner_data(self._index),
            storage_meta=StorageMeta(checkpoint_id=self.checkpoint_id),
        )

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        """Says which save this rank has verified. Someone may have shown each rank another one."""
        digests = b"".join(shard.digest for shard in self._index.shards)
        return dataclasses.replace(plan, storage_data=hashlib.sha256(digests).digest()) if self._check else plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Deals the shards out, so that each is checked against the index even if nothing is needed from it."""
        if self._check and len({plan.storage_data for plan in plans} - {None}) > 1:
            raise SignatureError("the ranks have opened different saves: the checkpoint was replaced meanwhile.")
        return [dataclasses.replace(plan, storage_data=slice(i, None, len(plans))) for i, plan in enumerate(plans)]

    @outside_graphs
    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        shards, set_value = self._index.shards, ValueSetter(planner)
        values: list[list[ReadItem]] = [[] for _ in shards]
        blocks: list[list[tuple[ReadItem, Block]]] = [[] for _ in shards]
        for item, place in self._places(plan.items):
            if isinstance(place, Block):
                blocks[place.rank].append((item, place))
            else:
                values[place].append(item)

        dealt = range(len(shards))[plan.storage_data if isinstance(plan.storage_data, slice) else slice(None)]
        for rank in (rank for rank in range(len(shards)) if rank in dealt or values[rank] or blocks[rank]):
            with (
                open_shard(self._directory, shards[rank], self._identities, bool(self._check)) as file,
                torch.no_grad(),
            ):
                for item in values[rank]:
                    self._load_value(item, file, planner, set_value)
                _fill_tensors(planner, blocks[rank], file)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _load_value(self, item: ReadItem, file: ShardFile, planner: LoadPlanner, set_value: ValueSetter) -> None:
        set_value(item, file.value(item.storage_index.fqn))

    def _places(self, items: list[ReadItem]) -> Iterator[tuple[ReadItem, Block | int]]:
        """Each item's block or, if it is no tensor, its rank."""
        by_offsets: dict[str, dict[str, Block]] = {}  # as text, for the reason in checkpoint/dict_keys.py
        for item in items:
            name = item.storage_index.fqn
            if isinstance(stored := self._index.items[name], int):
                yield item, stored
                continue
            if name not in by_offsets:
                by_offsets[name] = {str(block.offsets): block for block in stored.blocks}
            yield item, by_offsets[name][str(tuple(item.storage_index.offset or ()))]


def read_index(directory: Place, identities: list[Identity], check: Check | None) -> Index:
    """`check` is given the text that a signature covers."""
    with expecting_signature(check):
        return _read_index(directory, identities, check and (lambda text: check(index.without_places(text))))


def _read_index(directory: Place, identities: list[Identity], check: Check | None) -> Index:
    if (directory / INDEX).size() is None:
        if parts_in(directory):
            raise CorruptFileError(f"{directory} has shards but no {INDEX}: its save or copy did not finish.")
        is_plain = (directory / ".metadata").size() is not None
        hint = ". It has an unencrypted one, for FileSystemReader" if is_plain else ""
        raise FileNotFoundError(errno.ENOENT, f"this directory has no encrypted checkpoint{hint}", str(directory))

    with (directory / INDEX).reading(cached=False) as source:
        decryptor = Decryptor(source, identities, CPU)
        if decryptor.size is None or decryptor.size > index.MAX_BYTES:
            raise CorruptFileError(f"the checkpoint's index is over the limit of {index.MAX_BYTES >> 30} GiB.")
        found = index.decode(read_state(decryptor, check), decryptor.size)
    if index.claims_too_much(found, ((directory / shard.name).size() for shard in found.shards)):
        raise CorruptFileError("the index claims far more bytes than the shards hold. Some are missing or cut short.")
    return found


def _metadata_of(item: Sharded | int) -> STORAGE_TYPES:
    if isinstance(item, int):
        return BytesStorageMetadata()
    chunks = [ChunkStorageMetadata(torch.Size(block.offsets), torch.Size(block.sizes)) for block in item.blocks]
    return TensorStorageMetadata(TensorProperties(item.dtype), torch.Size(item.shape), chunks)


def _planner_data(found: Index) -> dict[Any, Any] | None:
    if found.planner_data is None:
        return None
    # Where a list that torch rebuilds has a gap, its error prints the name raw. Such a name stays out of lists.
    unsafe = (name for name in found.items if _CONTROL.search(name))
    return found.planner_data | {name: (name,) for name in unsafe if int in map(type, found.planner_data.get(name, ()))}


def _runs(entries: Iterable[Entry]) -> dict[int, int]:
    """Where each run of small neighbours begins and ends. One by one, they would each wait for a remote file."""
    runs: dict[int, int] = {}
    begin = -1
    for entry in (entry for entry in entries if entry.end - entry.begin < _SMALL_BYTES):
        if runs.get(begin) != entry.begin or entry.end - begin > _RUN_BYTES:
            begin = entry.begin
        runs[begin] = entry.end
    return runs


def _fill_tensors(planner: LoadPlanner, blocks: list[tuple[ReadItem, Block]], file: ShardFile) -> None:
    reads = [(file.entry(item.storage_index.fqn, block), item) for item, block in blocks]
    reads.sort(key=lambda read: read[0].begin)
    runs = _runs(entry for entry, item in reads if tuple(entry.shape) == tuple(item.lengths))
    for entry, item in reads:
        target = planner.resolve_tensor(item).detach()
        if target.shape != item.lengths:
            raise ValueError(f"the planner gave a tensor of {list(target.shape)} to take {list(item.lengths)}.")
        if entry.begin in runs:
            file.on(target.device).prefetch([(entry.begin, runs[entry.begin])])
        file.read(entry, item.storage_offsets, target)
        planner.commit_tensor(item, target)
