"""Loads the native library, and turns typed Python functions into ops."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torchkem import torch_internals

Function = TypeVar("Function", bound=Callable[..., Any])

LIBRARY = torch.library.Library("torchkem", "DEF")

_binary = Path(__file__).parent.parent / "libtorchkem.so"
if not _binary.exists():
    raise ImportError(f"torchkem's native library is not built ({_binary} is missing). Run `make build`.")
torch.ops.load_library(str(_binary))


def _build_info(name: str) -> str:
    LIBRARY.define(f"{name}() -> str")
    return getattr(torch.ops.torchkem, name)()


CPU_LEVEL, COMPILER, NVCC_VERSION = map(_build_info, ("cpu_level", "compiler", "nvcc_version"))
CUDA_ARCHITECTURES = _build_info("cuda_architectures").split()
HAS_CUDA = bool(CUDA_ARCHITECTURES)


class _Thread(threading.local):
    on_result: Callable[[object], None] | None = None  # called with each native op's


THREAD = _Thread()


def define(name: str, schema: str, fake: Callable[..., Any], **options: Any) -> Any:
    def checked_fake(*arguments: Any) -> Any:
        # One "meta" operand is enough to send a call here, which would then return real memory that nothing wrote.
        if len({leaf.is_meta for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}) > 1:
            raise RuntimeError("torchkem: expected every tensor on one device")
        return fake(*arguments)

    LIBRARY.define(name + schema, **options)
    torch.library.register_fake(f"torchkem::{name}", checked_fake, lib=LIBRARY)
    return getattr(torch.ops.torchkem, name).default


def native(fake: Function, writes: Sequence[str] = (), **options: Any) -> Function:
    """Declares the native op of this name. The function's signature is its schema, and the body its fake kernel."""
    schema = torch.library.infer_schema(fake, mutates_args=writes).replace("SymInt", "int")
    op = define(fake.__name__, schema, fake, **options)

    @functools.wraps(fake)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            made = op(*args, **kwargs)
        except RuntimeError as error:
            _explain_failed_allocation(str(error))
            raise
        if THREAD.on_result is not None:
            THREAD.on_result(made)
        return made

    return cast(Function, call)


def _explain_failed_allocation(message: str) -> None:
    """The stable ABI drops the type and text of torch's error, so the allocation is repeated here to get them."""
    if failed := re.match(r"torchkem: cannot allocate (\d+) bytes on (\S+)", message):
        torch.empty(int(failed[1]), dtype=torch.uint8, device=failed[2])
        raise torch.OutOfMemoryError(message)  # it fits now that the op has freed its other tensors


def native_writing(*arguments: str) -> Callable[[Function], Function]:
    """`native`, for an op that writes into these arguments."""
    return lambda fake: native(fake, arguments)


def as_effect(declare: Callable[..., Function], function: Callable[..., Any]) -> Function:
    """declare(function), as an op whose every call must run.

    torch.compile would merge two calls, or freeze one, without both the tag and the effect. torch.jit would do the same
    without the conservative alias analysis.
    """
    op = declare(function, tags=(torch.Tag.nondeterministic_seeded,), alias_analysis="CONSERVATIVE")
    torch_internals.register_effect(f"torchkem::{function.__name__}", torch_internals.ORDERED_EFFECT, lib=LIBRARY)
    return op


def result(operands: Sequence[Tensor | None], width: int, dtype: torch.dtype = torch.uint8) -> Tensor:
    """What an op on these operands returns, without its values."""
    given = [operand for operand in operands if operand is not None]
    counts = [operand.shape[0] for operand in given]
    return given[0].new_empty((max(counts) if min(counts) else 0, width), dtype=dtype)


def padded(n: int) -> int:
    """The length of a polynomial's row."""
    return -(-n // 64) * 64


def polynomials(n: int, *operands: Tensor) -> Tensor:
    return result(operands, padded(n), torch.int16)
