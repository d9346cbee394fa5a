"""The one op that is not deterministic, and the expansion of what it gives.

Each guard below stops one of torch's transformations from silently reusing a key. That for CUDA graphs is in
`csrc/cuda/randomness/draw_seed.cu`.
"""

from typing import NoReturn

import torch
from torch import Tensor

from torchkem import torch_internals
from torchkem.eager import fx_tracers, outside_graphs
from torchkem.ops.library import LIBRARY, as_effect, native

SEED_BYTES = 32
BLOCK_BYTES = 64

_BACKENDS = torch_internals.dispatch_keys_after(torch.DispatchKey.BackendSelect)


def entropy(anchor: Tensor) -> Tensor:
    """A fresh [1, 32] seed from the operating system, on the device of `anchor`."""
    return anchor.new_empty((1, SEED_BYTES), dtype=torch.uint8)


def _refuse_vmap(anchor: Tensor) -> NoReturn:
    raise RuntimeError(
        "torchkem cannot draw randomness under vmap, which would give every row the same coins. "
        "Pass the whole batch to keygen or encaps instead."
    )


@outside_graphs
def _refuse_symbolic_trace(keys: torch.DispatchKeySet, anchor: Tensor) -> Tensor:
    """Only make_fx's tracer records an op with no traced argument. Others run it once, and keep the result."""
    if tracers := fx_tracers():
        from torch.fx.experimental.proxy_tensor import PythonKeyTracer

        if not all(isinstance(tracer, PythonKeyTracer) for tracer in tracers):
            raise RuntimeError(
                "torchkem cannot draw randomness under torch.fx.symbolic_trace: every replay would reuse one key. "
                "Use torch.export, or make the call in a function that torch.fx.wrap marks and gets a traced value."
            )
    return torch.ops.torchkem.entropy.default.redispatch(keys & _BACKENDS, anchor)


entropy = as_effect(native, entropy)
LIBRARY.impl("entropy", _refuse_vmap, "FuncTorchVmapMode")
# A kernel, and not a wrapper, since a graph that is traced again calls the op itself.
LIBRARY.impl("entropy", _refuse_symbolic_trace, "BackendSelect", with_keyset=True)


@native
def expand_seed(seed: Tensor, first_row: int, rows: int, blocks: int) -> Tensor:
    """ChaCha20 blocks under the key `seed`, with each row's number as its nonce."""
    return seed.new_empty((rows, blocks * BLOCK_BYTES))


def coins_from_seed(seed: Tensor, first_row: int, rows: int, size: int) -> Tensor:
    """`size` bytes for each row. No two rows of one seed may be given the same number."""
    return expand_seed(seed, first_row, rows, -(-size // BLOCK_BYTES))[:, :size]
