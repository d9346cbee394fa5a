"""Tensors whose bytes are fetched only when they are needed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


class Deferred(Tensor):
    """A save takes its bytes a window at a time. Any op on it, as in a planner's hook, fetches them all."""

    read: Callable[[int, int], Tensor]  # bytes begin ... end-1, on any device

    def __new__(
        cls, shape: Sequence[int], dtype: torch.dtype, device: torch.device, read: Callable[[int, int], Tensor]
    ) -> Self:
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        tensor.read = read
        return tensor

    def __init__(self, *arguments: object) -> None:
        pass

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Deferred, (self.shape, self.dtype, self.device, self.read)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op is aten.is_pinned.default:
            return False
        if op in (aten.detach.default, aten.alias.default) or (op is aten.view.default and args[1] == [*args[0].shape]):
            return Deferred(args[0].shape, args[0].dtype, args[0].device, args[0].read)
        fetch = functools.partial(Deferred._fetched, kept=op.is_view or op._schema.is_mutable)
        args, kwargs = tree_map_only(Deferred, fetch, (args, kwargs or {}))
        return op(*args, **kwargs)

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def numpy(self, *, force: bool = False) -> Any:
        return self._fetched(kept=True).numpy(force=force)

    def tolist(self) -> Any:
        return self._fetched(kept=False).tolist()

    def _fetched(self, kept: bool) -> Tensor:
        """A plain tensor. It is `kept` if it may be changed, so that later reads see that."""
        row = self.read(0, self.nbytes).to(self.device)
        if kept:
            self.read = functools.partial(_part, row)
        return row.view(self.dtype).view(self.shape) if len(row) else row.new_empty(self.shape, dtype=self.dtype)


def _part(row: Tensor, begin: int, end: int) -> Tensor:
    return row[begin:end]
