"""The copy of a state that dcp.async_save writes while training goes on.

torch takes it before it plans which rank writes what, and a planner may still change each tensor. So it cannot be the
shard itself. The tensors are sealed under a key of their own, and the writer decrypts them again, on their GPU.
"""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributed._shard.sharded_tensor.api import ShardedTensor
from torch.distributed._shard.sharded_tensor.shard import Shard
from torch.distributed.tensor import DTensor

from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Identity
from torchkem.checkpoint import saving
from torchkem.checkpoint.deferred import Deferred
from torchkem.checkpoint.flattening import unfit, view_of
from torchkem.checkpoint.loading import read_index
from torchkem.checkpoint.plaintext import Plaintext
from torchkem.storage.sources import TensorSource


@torch.no_grad()
def staged_copy(state: Any, staging: saving.Staging) -> Any:
    sealed = _Sealed()
    copies = {id(tensor): _with_local_parts(tensor, sealed.add) for tensor in _tensors_in(state, set())}
    sealed.seal(staging)
    return copy.deepcopy(state, copies)


def _tensors_in(value: object, seen: set[int]) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item, seen)


def _with_local_parts(tensor: Any, replace: Callable[[Tensor], Tensor]) -> Tensor:
    """The same kind of tensor, around other local ones."""
    if isinstance(tensor, ShardedTensor):
        shards = [Shard(_with_local_parts(one.tensor, replace), one.metadata) for one in tensor.local_shards()]
        return ShardedTensor._init_from_local_shards_and_global_metadata(
            shards, tensor.metadata(), tensor._process_group
        )
    if isinstance(tensor, DTensor):
        local = _with_local_parts(tensor.to_local(), replace)
        return DTensor.from_local(
            local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
        )
    # What no file could hold as it is may yet be taken apart by a planner. Its copy stays on its device.
    return tensor.detach().clone() if unfit(tensor) else replace(tensor)


class _Sealed:
    """A checkpoint in memory, of a list of tensors. It pickles, for a save that runs in another process."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._stand_ins: dict[object, Deferred] = {}
        self._opened: tuple[Decryptor, Any] | None = None

    def add(self, tensor: Tensor) -> Deferred:
        if (view := view_of(tensor)) not in self._stand_ins:
            read = functools.partial(self._read, str(len(self._tensors)))
            self._stand_ins[view] = Deferred(tensor.shape, tensor.dtype, tensor.device, read)
            self._tensors.append(tensor)
        return self._stand_ins[view]

    def seal(self, staging: saving.Staging) -> None:
        plaintext, self._identity = Plaintext(self._tensors, None), Identity.generate()
        self._rows = saving.stage(plaintext, Encryptor([self._identity.recipient]), staging)
        self._device, self._tensors, self._stand_ins = plaintext.device, [], {}

    def _read(self, name: str, begin: int, end: int) -> Tensor:
        if self._opened is None:
            decryptor = Decryptor(TensorSource(self._rows), [self._identity], self._device)
            self._opened = decryptor, read_index(decryptor, None)[0].entries
        decryptor, entries = self._opened
        return decryptor.read(entries[name].begin + begin, entries[name].begin + end)
