"""Keeping Python code out of compiled and traced graphs."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch._compile import _disable_dynamo

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def outside_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """torch.compiler.disable, less its import of the compiler, which takes seconds and over 100 MB."""
    disabled = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def refuse_recording(name: str) -> None:
    """For a call that takes randomness to the host, which a recording would replay unchanged."""
    if (
        torch._C._get_tracing_state() is not None
        or torch.compiler.is_exporting()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        or is_capturing()
    ):
        raise RuntimeError(
            f"torchkem.{name} cannot be traced, exported or captured in a CUDA graph: "
            "every replay would reuse one key. Call it outside the graph."
        )
