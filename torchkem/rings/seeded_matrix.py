"""FrodoKEM's matrix A, which is too large to hold for every key of a batch.

A product makes a strip of its rows, uses the strip and drops it, for a bounded number of keys at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkem import ops
from torchkem.rings.matrices import MatrixRing
from torchkem.slicing import in_blocks

# Each strip costs a pass over the sums of every row that uses the key, so a strip has this many lines for each.
_STRIP_LINES = 128
_CUDA_STRIP_BYTES = 132 * 8 << 20  # about 1 GiB, in even shares for an H100's multiprocessors
_CPU_STRIP_BYTES_PER_THREAD = 2 << 20  # few enough to stay in cache, and enough to hide Python's time


@dataclass(frozen=True)
class SeededMatrix:
    """An n x n matrix for each 16-byte seed. The other operands are matrices of `ring`."""

    ring: MatrixRing
    n: int
    aes: bool

    def whole(self, seed: Tensor) -> Tensor:
        """[keys, entries], to stand for the seed in `left_product`."""
        return self._strip(seed, 0, self.n, transposed=True).flatten(1)

    def left_product(self, S: Tensor, A: Tensor, E: Tensor) -> Tensor:
        """S * A + E, where A is given as its seed or whole."""
        if A.dtype != torch.uint8:
            return self.ring.multiply(S, A.unflatten(1, (self.n, -1)), E)
        group = max(1, len(S) // max(1, len(A)))

        def product(seed: Tensor, S: Tensor, total: Tensor) -> Tensor:
            for first, count in self._strips(group):
                total = self.ring.multiply(S, self._strip(seed, first, count, transposed=True), total, first=first)
            return total

        return in_blocks(product, A, [S, E], group * self._keys_at_once(A, group))

    def right_product(self, seed: Tensor, S_T: Tensor) -> Tensor:
        """(A * S)^T, for a seed in each row."""

        def product(seed: Tensor, S_T: Tensor) -> Tensor:
            strips = self._strips(1)
            return torch.cat([self.ring.multiply(S_T, self._strip(seed, *at, transposed=False)) for at in strips], 2)

        return in_blocks(product, seed, [S_T], self._keys_at_once(seed, 1))

    def _strip(self, seed: Tensor, first: int, count: int, transposed: bool) -> Tensor:
        strip = ops.expand_matrix(seed, self.n, first, count, transposed, self.aes)
        return strip.unflatten(1, (self.n if transposed else count, -1))

    def _strips(self, group: int) -> Iterator[tuple[int, int]]:
        """The first row of each strip, and how many it has."""
        lines = _STRIP_LINES * group
        return ((first, min(lines, self.n - first)) for first in range(0, self.n, lines))

    def _keys_at_once(self, seed: Tensor, group: int) -> int:
        budget = _CUDA_STRIP_BYTES if seed.is_cuda else _CPU_STRIP_BYTES_PER_THREAD * torch.get_num_threads()
        _, count = next(self._strips(group))
        return max(1, budget // (2 * ops.pitch(self.n) * ops.pitch(count)))
