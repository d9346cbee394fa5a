"""Taking Python out of a call that repeats, which in a small batch is most of its time.

The second call of its kind runs as usual while the bindings record its jobs. Later ones launch those jobs natively, on
their own tensors and with a seed of their own. A call is recorded only if all its work is native ops and views.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchkem.eager import is_plainly_eager, outside_graphs
from torchkem.ops import replay as native
from torchkem.ops.opaque import BODIES

ENABLED = True  # a test that watches or replaces an op must see every call

Call = Callable[[], Sequence[Tensor]]

_NUMBERS = itertools.count()
# What a recording may leave out, if any tensor that it gives is empty or shares its argument's memory.
_LOOKS = {"__get__", "__len__", "data_ptr", "dim", "numel", "size", "stride", "untyped_storage"}
_LOOKS |= {"is_complex", "is_contiguous", "is_floating_point", "long", "new_empty", "sym_max"}
_LOOKS |= {"__getitem__", "chunk", "expand", "flatten", "reshape", "split", "unbind", "unflatten", "view"}


def run(label: Hashable, inputs: Sequence[Any], batch: Any, call: Call) -> Sequence[Tensor]:
    """What `call` returns. Its jobs must depend on nothing but the label, the batch, and how its inputs are laid out.

    The inputs are all the tensors that it reads, each with its bytes last. They and the batch may be unchecked, since
    only what has passed the call's own checks is ever recorded.
    """
    if not is_plainly_eager() or not ENABLED:
        return call()
    sizes = () if batch is None else batch if isinstance(batch, (tuple, list)) else (batch,)
    for size in sizes:
        if type(size) is not int:
            return call()
    for tensor in inputs:
        if type(tensor) is not Tensor or tensor.layout is not torch.strided or tensor.is_nested:
            return call()
    number = _number_of(label)
    return native.replay_call(number, inputs, sizes) or _run_plainly(number, inputs, sizes, call)


@functools.lru_cache(maxsize=1024)
def _number_of(label: Hashable) -> int:
    return next(_NUMBERS)


@outside_graphs
def _run_plainly(number: int, inputs: Sequence[Tensor], batch: Sequence[int], call: Call) -> Sequence[Tensor]:
    if not native.start_recording(number, inputs, batch):
        return call()
    kept: Sequence[Tensor] = ()
    try:
        with _Watch() as watch:
            results = call()
        kept = results if watch.all_native else ()
        return results
    finally:
        native.stop_recording(kept)


class _Watch(TorchFunctionMode):
    """Notices work that the bindings do not see."""

    all_native = True

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function in BODIES and self.all_native:
            with self:
                return BODIES[function](*args, **kwargs or {})
        result = function(*args, **kwargs or {})
        if self.all_native and getattr(function, "namespace", None) != "torchkem":
            made = [one for one in (result if isinstance(result, tuple) else [result]) if isinstance(one, Tensor)]
            self.all_native = function.__name__ in _LOOKS and all(_shares(one, args[0]) for one in made)
        return result


def _shares(view: Tensor, base: Tensor) -> bool:
    return not view.numel() or view.untyped_storage().data_ptr() == base.untyped_storage().data_ptr()
