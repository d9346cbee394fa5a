"""The private names of torch that the guards against a repeated key rest on.

All are looked up on import, before any op is defined, so a torch that lacks one cannot run torchkem unguarded.
"""

import importlib.util
import pkgutil
from typing import Any

import torch


def _missing(name: str) -> ImportError:
    return ImportError(
        f"torch {torch.__version__} has no {name}, without which torchkem could repeat a key. "
        "Upgrade torchkem, or install a torch that it supports."
    )


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise _missing(name) from None


disable_compiler = _find("torch._compile._disable_dynamo")
jit_tracing_state = _find("torch._C._get_tracing_state")
dispatch_keys_after = _find("torch._C._dispatch_keyset_full_after")
thread_dispatch_keys = _find("torch._C._dispatch_tls_local_include_set")
get_dispatch_mode = _find("torch._C._get_dispatch_mode")
PROXY_MODE = _find("torch._C._TorchDispatchModeKey.PROXY")
register_effect = _find("torch.library._register_effectful_op")
ORDERED_EFFECT = _find("torch._library.effects.EffectType.ORDERED")

COMPILER_MODULE = "torch._dynamo"  # too slow to import here
if importlib.util.find_spec(COMPILER_MODULE) is None:
    raise _missing(COMPILER_MODULE)
