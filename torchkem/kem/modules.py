"""Modules that hold a checked, expanded key, and never wait for the GPU."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from torchkem.batch import running
from torchkem.batch.broadcasting import as_rows, with_batch
from torchkem.batch.checks import Batch
from torchkem.kem import entry
from torchkem.kem.checks import KemChecks
from torchkem.kem.registry import find
from torchkem.kem.results import Encapsulation
from torchkem.kem.scheme import Scheme
from torchkem.slicing import without_repeats


class _KeyModule(nn.Module):
    """The key is neither a buffer nor a parameter, so state_dict(), DDP and casts never see it."""

    def __init__(self, scheme: Scheme, key: Tensor, field: str) -> None:
        super().__init__()
        checks = KemChecks(scheme, type(self).__name__.lower())
        checks.device(checks.bytes(key, field).device)
        self._scheme = scheme
        # Of a copy, since parts may be views, and the caller may wipe or reuse the original.
        prepare, own = getattr(scheme, f"prepare_{field}"), without_repeats(key).clone()
        parts = checks.with_valid_keys(key, field, lambda: running.map_rows(scheme, prepare, own))
        batch = parts[0].shape[:-1]
        kept = scheme.prepare_for_reuse([as_rows(part) for part in parts])
        self._key = tuple(with_batch(part, batch).expand(*key.shape[:-1], -1) for part in kept)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `fn` may cast or empty a tensor, so it is only asked where it would put one. A key on "meta" would be lost.
        device = fn(self._key[0].new_empty(0, dtype=torch.uint8)).device
        if device.type != "meta":
            self._key = tuple(without_repeats(part).to(device).expand_as(part) for part in self._key)
        return self

    # Copies stay in memory, so they do not go the way of pickles.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(nn.Module.__getstate__(self), memo))
        return twin

    def extra_repr(self) -> str:
        keys = self._key[0]
        return f"{self._scheme.name}, engine={self._scheme.engine}, keys={list(keys.shape[:-1])}, device={keys.device}"


class Encapsulator(_KeyModule):
    """Encapsulates to the public key, or the batch of them, that it was made with."""

    def __init__(self, scheme: Scheme, public_key: Tensor) -> None:
        super().__init__(scheme, public_key, "public_key")
        self._public_key = without_repeats(public_key).clone().expand_as(public_key)

    def forward(self, batch: Batch | None = None, *, coins: Tensor | None = None) -> Encapsulation:
        return entry.encaps(self._scheme, self._key, batch, coins, prepared=True, check=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the standard encoding, because the prepared form may change between releases.
        public_key = self._public_key.to(self._key[0].device)
        return _load_encapsulator, (self._scheme.name, self._scheme.engine, public_key)


def _load_encapsulator(name: str, engine: str, public_key: Tensor) -> Encapsulator:
    """Pickles name this function, so it keeps its name, place and arguments."""
    return Encapsulator(find(name, engine), public_key)


class Decapsulator(_KeyModule):
    """Decapsulates with the secret key, or the batch of them, that it was made with."""

    def __init__(self, scheme: Scheme, secret_key: Tensor) -> None:
        super().__init__(scheme, secret_key, "secret_key")

    def forward(self, ciphertext: Tensor) -> Tensor:
        return entry.decaps(self._scheme, self._key, ciphertext, prepared=True, check=False)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a decapsulator holds a secret key, so it cannot be pickled or saved.\n"
            "Make one from the key in the process that needs it."
        )
