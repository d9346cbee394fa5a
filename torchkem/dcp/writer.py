"""`Writer`."""

import dataclasses
import os
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, StorageMeta, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem, WriteItemType
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Recipient, one_or_several
from torchkem.age.stanzas import placeholders
from torchkem.checkpoint import saving
from torchkem.checkpoint.plaintext import Pieces, Plaintext
from torchkem.checkpoint.signed import Signed
from torchkem.dcp import index
from torchkem.dcp.directory import Claim, directory_at
from torchkem.dcp.index import Block, Index, Shape, Shard, Sharded
from torchkem.dcp.shards import block_key
from torchkem.dcp.staging import staged_copy
from torchkem.dcp.values import get_value
from torchkem.dcp_names import new_name
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import quoted
from torchkem.signing.keys import SigningKey, checked_signer
from torchkem.signing.verifier import digests_of
from torchkem.storage import Location, Options, Place, transfer

_SIGNING = "signing"  # in the plan that the coordinator sends each rank


@dataclasses.dataclass
class _Save:
    """One call's state. Calls of async_save may overlap, each on a thread of its own."""

    directory: Place
    rank: int
    called: int
    claim: Claim | None = None  # on the coordinator


class _Written(NamedTuple):
    """What a rank tells the coordinator."""

    shard: Shard
    recipients: frozenset[bytes]
    has_signer: bool
    blocks: list[tuple[str, Shape, Shape]]  # name, offsets, sizes
    values: list[str]


class Writer(StorageWriter, AsyncStager):
    """Encrypts a distributed checkpoint. Pass it as the `storage_writer` of torch's `dcp.save` or `dcp.async_save`.

    Each rank encrypts its own shard, and needs only public keys. torch wraps an error during the save, such as the
    TypeError for an object that cannot be stored, in a CheckpointException.

    Args:
        directory: A path or an fsspec URL that all ranks share. An old checkpoint stays whole until the new one is.
        recipients: The public key to encrypt to, or several. They must be the same on every rank.
        staging: Where the encrypted copy waits during `dcp.async_save`, as for `torchkem.async_save`.
        signer: A key that signs the index, which binds every shard. Only the coordinator, by default rank 0, needs it.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Raises:
        TypeError: A key has the wrong type.
        ValueError: `directory` is "", `staging` is unknown, or there are no recipients or they cannot share a file.

    Example:
        >>> import torch.distributed.checkpoint as dcp
        >>> writer = torchkem.dcp.Writer("run", torchkem.Identity.generate().recipient)
        >>> metadata = dcp.save({"weight": torch.ones(2)}, storage_writer=writer)
        >>> list(metadata.state_dict_metadata)
        ['weight']
    """

    _synchronize_after_execute = False

    def __init__(
        self,
        directory: Location,
        recipients: Recipient | Iterable[Recipient],
        *,
        staging: saving.Staging = "host",
        signer: SigningKey | None = None,
        storage_options: Options = None,
    ) -> None:
        self._options, self._staging = storage_options, saving.checked_staging(staging)
        self.reset(directory)
        self._recipients, self._signer = one_or_several(recipients, Recipient), checked_signer(signer)
        placeholders(self._recipients)  # refuses those that cannot share a file
        self._saves: dict[int, _Save] = {}  # by thread
        self._last = _Save(self._directory, 0, 0)
        self._staged: tuple[int, int] | None = None  # by which thread, and when

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_saves": {}, "_staged": None}

    @property
    def checkpoint_id(self) -> str:
        """The directory's path or URL, as it was given."""
        return self._location

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id is not None:
            self._directory, self._location = directory_at(checkpoint_id, self._options), os.fsdecode(checkpoint_id)

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.checkpoint_id)

    @outside_graphs
    def stage(self, state_dict: Any) -> Any:
        refuse_recording("dcp.Writer")
        staged, self._staged = staged_copy(state_dict, self._staging), (threading.get_ident(), time.monotonic_ns())
        return staged

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("torchkem.dcp.Writer needs use_collectives=True, since one index binds all ranks' shards.")
        thread, called = threading.get_ident(), time.monotonic_ns()
        if self._staged and self._staged[0] != thread:
            (_, called), self._staged = self._staged, None
        self._saves[thread] = self._last = _Save(self._directory, kwargs.get("rank", 0), called)

    @property
    def _save(self) -> _Save:
        return self._saves.get(threading.get_ident(), self._last)  # some frameworks plan and write on two threads

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        self._save.directory.make_directory()
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        self._save.claim = Claim(self._save.directory, self._save.called)
        return [dataclasses.replace(plan, storage_data=_SIGNING) for plan in plans] if self._signer else plans

    @outside_graphs
    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        done: Future[list[WriteResult]] = Future()
        try:
            done.set_result([self._write_shard(plan, planner)])
        except BaseException:
            if claim := self._save.claim:
                claim.release()
            raise
        return done

    def _write_shard(self, plan: SavePlan, planner: SavePlanner) -> WriteResult:
        refuse_recording("dcp.Writer")
        state: dict[Any, object] = {}
        blocks, values = [], []
        for item in plan.items:
            name = item.index.fqn
            if item.type == WriteItemType.BYTE_IO:
                state |= self._stored_value(planner, item)
                values.append(name)
            elif (tensor := _tensor(planner, item)).numel():
                assert item.tensor_data is not None
                offsets = tuple(item.tensor_data.chunk.offsets)
                state[block_key(name, offsets)] = tensor
                blocks.append((name, offsets, tuple(tensor.shape)))

        # The name is not part of the plan, which a planner may cache and use for the next save too.
        plaintext, name = Plaintext(state, None), new_name(f"rank{self._save.rank}")
        hashed = Signed(plaintext, None) if self._signer or plan.storage_data == _SIGNING else None
        fingerprint = self._write(hashed or plaintext, self._save.directory / name)
        shard = Shard(name, fingerprint, digests_of(hashed.text()) if hashed else b"")
        written = _Written(
            shard, frozenset(one._key.data for one in self._recipients), bool(self._signer), blocks, values
        )
        return WriteResult(MetadataIndex(name), plaintext.size, written)

    def _stored_value(self, planner: SavePlanner, item: WriteItem) -> dict[Any, object]:
        return {item.index.fqn: get_value(planner, item)}

    @outside_graphs
    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        save = self._saves.pop(threading.get_ident(), self._last)
        claim = save.claim or Claim(save.directory, time.monotonic_ns())
        try:
            self._land(save.directory, claim, metadata, [result.storage_data for (result,) in results])
        finally:
            claim.release()

    def _land(self, directory: Place, claim: Claim, metadata: Metadata, ranks: list[_Written]) -> None:
        if len({rank.recipients for rank in ranks}) > 1:
            raise ValueError("the ranks' Writers have different recipients. Make one key, and give it to all of them.")
        if not (
            all(rank.shard.digest for rank in ranks) if self._signer else not any(rank.has_signer for rank in ranks)
        ):
            raise ValueError("the checkpoint cannot be signed as it was planned. Give signer= to every rank's Writer.")
        found = _index_of(metadata, ranks)
        try:
            index.check(found)
        except ValueError as error:
            raise ValueError(f"the checkpoint's index would be malformed: {error}.") from None
        plaintext: Pieces = Plaintext(index.encode(found), None)
        if self._signer:
            plaintext = Signed(plaintext, self._signer, index.without_places)
        if plaintext.size > index.MAX_BYTES:
            raise ValueError(f"the checkpoint's index would be over the limit of {index.MAX_BYTES >> 30} GiB.")

        sizes = [(directory / shard.name).size() for shard in found.shards]
        if None in sizes:
            claim.check()
            raise FileNotFoundError(
                f"the shard of rank {sizes.index(None)} is not in {directory}. All ranks must share the directory."
            )
        if index.claims_too_much(found, sizes):
            raise ValueError(f"the tensors are tied over the limit of {index.MAX_EXPANSION} times on average.")
        claim.land(lambda draft: self._write(plaintext, draft), [shard.name for shard in found.shards])

    def _write(self, plaintext: Pieces, file: Place) -> bytes:
        """Returns the file's fingerprint."""
        encryptor = Encryptor(self._recipients)
        with transfer.aside(plaintext.device):
            saving.write(plaintext, encryptor, file)
        return encryptor.fingerprint()


def _tensor(planner: SavePlanner, item: WriteItem) -> Tensor:
    tensor = planner.resolve_data(item)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"the planner gave a {type(tensor).__name__} for the tensor {quoted(item.index.fqn)}.")
    return tensor


def _index_of(metadata: Metadata, ranks: list[_Written]) -> Index:
    items: dict[str, Any] = {
        name: Sharded(item.properties.dtype, tuple(item.size), []) if isinstance(item, TensorStorageMetadata) else -1
        for name, item in metadata.state_dict_metadata.items()
    }
    for rank, written in enumerate(ranks):
        items.update(dict.fromkeys(written.values, rank))
        for name, offsets, sizes in written.blocks:
            items[name].blocks.append(Block(rank, offsets, sizes))
    return Index([written.shard for written in ranks], items, metadata.planner_data)
