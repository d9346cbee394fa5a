"""Clearing secrets, since torch's allocator hands freed memory on as it is. SECURITY.md says which."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

# Seeds, shared secrets, and the coins and hashes beside them. Clearing polynomials too would take a tenth of a call.
SHORT_BYTES = 128


class _Thread(threading.local):
    made: list[Tensor] | None = None  # by ops, in the innermost `Wiping`


_THREAD = _Thread()


def wipe(tensors: Sequence[Tensor]) -> None:
    if tensors:
        torch._foreach_zero_(list(tensors))  # one launch


def note(result: object) -> None:
    """Every native op reports its result here."""
    if _THREAD.made is None or not isinstance(result, Tensor):
        return
    if result.dtype is torch.uint8 and result.shape[1] <= SHORT_BYTES:
        _THREAD.made.append(result)


class Wiping:
    """A block that clears, as it ends, each short byte string that an op made in it, so no scheme can miss one."""

    def __enter__(self) -> "Wiping":
        self._made: list[Tensor] = []
        self._outer, _THREAD.made = _THREAD.made, self._made
        return self

    def spare(self, results: list[Tensor]) -> list[Tensor]:
        """Lets these leave the block. Each is an op's whole result, or has other memory."""
        kept = [result.data_ptr() for result in results]
        self._made[:] = [tensor for tensor in self._made if tensor.data_ptr() not in kept]
        return results

    def __exit__(self, *exception: object) -> None:
        _THREAD.made = self._outer
        wipe(self._made)
