"""`Writer`."""

import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, StorageMeta, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem, WriteItemType
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Recipient, one_or_several
from torchkem.age.stanzas import placeholders
from torchkem.checkpoint import saving
from torchkem.checkpoint.plaintext import Plaintext
from torchkem.dcp import index
from torchkem.dcp.directory import INDEX, Directory, Location, new_name
from torchkem.dcp.index import Block, Index, Shape, Shard, Sharded
from torchkem.dcp.shards import block_key
from torchkem.dcp.values import get_value
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import quoted

_FINISHING = threading.Lock()  # for calls of async_save that overlap


class _Written(NamedTuple):
    """What a rank tells the coordinator."""

    shard: Shard
    recipients: frozenset[bytes]
    blocks: list[tuple[str, Shape, Shape]]  # name, offsets, sizes
    values: list[str]


class Writer(StorageWriter):
    """The `storage_writer` of dcp.save and dcp.async_save. Each rank encrypts its own shard, to public keys.

    `directory` is a path or an fsspec URL that all ranks share. A checkpoint that is already there stays whole until
    the new one is.
    """

    def __init__(self, directory: Location, recipients: Recipient | Iterable[Recipient]) -> None:
        self._directory = Directory(directory)
        self._recipients = one_or_several(recipients, Recipient)
        placeholders(self._recipients)  # refuses those that cannot share a file
        self._rank = 0
        self._stale: set[str] = set()

    @property
    def checkpoint_id(self) -> str:
        return self._directory.location

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id is not None:
            self._directory = Directory(checkpoint_id)

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("torchkem.dcp.Writer needs use_collectives=True, since one index binds all ranks' shards.")
        self._rank = kwargs.get("rank", 0)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        self._directory.make()
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        self._stale = self._directory.parts()  # now, so that it has no file of a save that starts later
        return plans

    @outside_graphs
    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        refuse_recording("dcp.Writer")
        state: dict[Any, object] = {}
        blocks, values = [], []
        for item in plan.items:
            name = item.index.fqn
            if item.type == WriteItemType.BYTE_IO:
                state[name] = get_value(planner, item)
                values.append(name)
            elif (tensor := _tensor(planner, item)).numel():
                assert item.tensor_data is not None
                offsets = tuple(item.tensor_data.chunk.offsets)
                state[block_key(name, offsets)] = tensor
                blocks.append((name, offsets, tuple(tensor.shape)))

        # The name is not part of the plan, which a planner may cache and use for the next save too.
        plaintext, name = Plaintext(state, None), new_name(f"rank{self._rank}")
        shard = Shard(name, self._write(plaintext, name))
        written = _Written(shard, frozenset(one._public_key for one in self._recipients), blocks, values)
        done: Future[list[WriteResult]] = Future()
        done.set_result([WriteResult(MetadataIndex(name), plaintext.size, written)])
        return done

    @outside_graphs
    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        ranks: list[_Written] = [result.storage_data for (result,) in results]
        if len({rank.recipients for rank in ranks}) > 1:
            raise ValueError("the ranks' Writers have different recipients. Make one key, and give it to all of them.")
        found = _index_of(metadata, ranks)
        try:
            index.check(found)
        except ValueError as error:
            raise ValueError(f"the checkpoint's index would be malformed: {error}.") from None
        plaintext = Plaintext(index.encode(found), None)
        if plaintext.size > index.MAX_BYTES:
            raise ValueError(f"the checkpoint's index would be over the limit of {index.MAX_BYTES >> 30} GiB.")

        with _FINISHING:
            sizes = [self._directory.size(shard.name) for shard in found.shards]
            if None in sizes:
                raise FileNotFoundError(
                    f"the shard of rank {sizes.index(None)} is not in {self.checkpoint_id}. "
                    "All ranks must share the directory, and one save must end before the next one there starts."
                )
            if index.claims_too_much(found, sizes):
                raise ValueError(f"the tensors are tied over the limit of {index.MAX_EXPANSION} times on average.")
            self._write(plaintext, INDEX)
            for name in self._stale - {shard.name for shard in found.shards}:
                self._directory.remove(name)

    def _write(self, plaintext: Plaintext, name: str) -> bytes:
        """Returns the file's fingerprint."""
        encryptor = Encryptor(self._recipients)
        with self._directory.writing(name) as output:
            saving.write(plaintext, encryptor, output)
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
