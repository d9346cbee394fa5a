"""Clearing intermediates, since torch's allocator hands freed memory on as it is. SECURITY.md says which."""

from typing import Self

import torch
from torch import Tensor

from torchkem import ops
from torchkem.ops.library import THREAD

# Seeds, shared secrets, and the coins and hashes beside them. Longer ones are most of the memory that a call writes.
SHORT_BYTES = 128


class Wiping:
    """A block that clears, as it ends, each short byte string that an op made in it, so no scheme can miss one."""

    def __enter__(self) -> Self:
        self._made: list[Tensor] = []
        self._outer, THREAD.on_result = THREAD.on_result, self._note
        return self

    def _note(self, result: object) -> None:
        if isinstance(result, Tensor) and result.dtype is torch.uint8 and result.shape[1] <= SHORT_BYTES:
            self._made.append(result)

    def spare(self, results: list[Tensor]) -> list[Tensor]:
        """Lets these leave the block. Each is an op's whole result, or has other memory."""
        kept = [result.data_ptr() for result in results]
        self._made = [tensor for tensor in self._made if tensor.data_ptr() not in kept]
        return results

    def __exit__(self, *exception: object) -> None:
        THREAD.on_result = self._outer
        if self._made:
            ops.wipe(self._made)
