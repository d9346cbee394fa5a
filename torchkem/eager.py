"""Keeping Python code out of compiled and traced graphs."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from torchkem import torch_internals

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_INFERENCE_KEYS = torch.DispatchKeySet(torch.DispatchKey.BackendSelect)
_PLAIN_KEYS = _INFERENCE_KEYS.raw_repr(), _INFERENCE_KEYS.add(torch.DispatchKey.ADInplaceOrView).raw_repr()


def outside_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """torch.compiler.disable, less its import of the compiler, which takes seconds and over 100 MB."""
    disabled = torch_internals.disable_compiler(function)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (disabled if torch_internals.COMPILER_MODULE in sys.modules else function)(*args, **kwargs)

    return call


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def fx_tracers() -> list[torch.fx.Tracer]:
    """Those that are tracing this call. torch's own flag is one for all threads, and is set by the compiler too."""
    found, frame = [], inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "trace" and isinstance(tracer := frame.f_locals.get("self"), torch.fx.Tracer):
            found.append(tracer)
        frame = frame.f_back
    return found


def dispatches_plainly() -> bool:
    """Whether nothing compiles, records, transforms or watches this thread's ops on real tensors."""
    return not torch.compiler.is_compiling() and torch_internals.thread_dispatch_keys().raw_repr() in _PLAIN_KEYS


def is_plainly_eager() -> bool:
    """Nor is there a symbolic trace, which adds no dispatch key."""
    return dispatches_plainly() and not fx_tracers()


def refuse_recording(name: str) -> None:
    """For a call that takes randomness to the host, which a recording would replay unchanged."""
    if (
        torch_internals.jit_tracing_state() is not None
        or torch.compiler.is_exporting()
        or torch_internals.get_dispatch_mode(torch_internals.PROXY_MODE) is not None
        or fx_tracers()
        or is_capturing()
    ):
        raise RuntimeError(
            f"torchkem.{name} cannot be traced, exported or captured in a CUDA graph: "
            "every replay would reuse one key. Call it outside the graph."
        )
