"""The one op that is not deterministic, and the expansion of what it gives.

Each guard below stops one of torch's transformations from silently reusing a key. The fourth, for CUDA graphs, is in
`csrc/cuda/randomness/entropy.cu`.
"""

from typing import NoReturn

import torch
from torch import Tensor
from torch._library.effects import EffectType

from torchkem.ops.library import LIBRARY, native

SEED_BYTES = 32
BLOCK_BYTES = 64


def entropy(anchor: Tensor) -> Tensor:
    """A fresh [1, 32] seed from the operating system, on the device of `anchor`."""
    return anchor.new_empty((1, SEED_BYTES), dtype=torch.uint8)


def _refuse_vmap(anchor: Tensor) -> NoReturn:
    raise RuntimeError(
        "torchkem cannot draw randomness under vmap, which would give every row the same coins. "
        "Pass the whole batch to keygen or encaps instead."
    )


# torch.compile would merge two draws, or freeze one, without both the tag and the effect.
# torch.jit would do the same without the conservative alias analysis.
entropy = native(entropy, tags=(torch.Tag.nondeterministic_seeded,), alias_analysis="CONSERVATIVE")
torch.library._register_effectful_op("torchkem::entropy", EffectType.ORDERED, lib=LIBRARY)
LIBRARY.impl("entropy", _refuse_vmap, "FuncTorchVmapMode")


@native
def expand_seed(seed: Tensor, first_row: int, rows: int, blocks: int) -> Tensor:
    """ChaCha20 blocks under the key `seed`, with each row's number as its nonce."""
    return seed.new_empty((rows, blocks * BLOCK_BYTES))


def coins_from_seed(seed: Tensor, first_row: int, rows: int, size: int) -> Tensor:
    """`size` bytes for each row. No two rows of one seed may be given the same number."""
    return expand_seed(seed, first_row, rows, -(-size // BLOCK_BYTES))[:, :size]
