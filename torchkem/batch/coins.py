"""The randomness of a batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchkem import ops


class SeededCoins(NamedTuple):
    """`size` bytes for each row, which are expanded a slice at a time."""

    seed: Tensor
    size: int

    @property
    def device(self) -> torch.device:
        return self.seed.device

    def rows(self, first: int, count: int) -> Tensor:
        return ops.coins_from_seed(self.seed, first, count, self.size)


def with_seed(anchor: Tensor, call: Callable[[Tensor], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """call(a fresh seed on the anchor's device). The seed gives every row's secrets, so it is then cleared."""
    seed = ops.entropy(anchor)
    results = call(seed)
    ops.discard(seed, results[0])
    return results


def coins_of(randomness: Tensor, seeded: bool, size: int) -> tuple[Tensor | SeededCoins, Sequence[int] | None]:
    """The coins that an op was given, or a seed for them, and their batch shape. A seed serves any."""
    return (SeededCoins(randomness, size), None) if seeded else (randomness, randomness.shape[:-1])
