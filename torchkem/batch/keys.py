"""Making key pairs, and keeping a prepared key in a module."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, Self

import torch
from torch import Tensor, nn

from torchkem import ops
from torchkem.batch import replay, running
from torchkem.batch.checks import AnyScheme, Batch, SchemeChecks, describe_fields
from torchkem.batch.coins import coins_of, with_seed
from torchkem.ops.opaque import Empty, Plan
from torchkem.slicing import without_repeats


class KeyPair(NamedTuple):
    """What `keygen` returns. Its `repr` shows shapes only.

    Attributes:
        public_key: uint8 [..., public_key_bytes], to share.
        secret_key: uint8 [..., secret_key_bytes], to keep.
    """

    # Pickles name this class, here or in `kem/results.py`.
    public_key: Tensor
    secret_key: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


def generate(
    checks: SchemeChecks[AnyScheme],
    op: Callable[[Tensor, bool, Sequence[int] | None], tuple[Tensor, Tensor]],
    batch: Batch,
    device: torch.device | str | int | None,
    coins: Tensor | None,
) -> KeyPair:
    """From the arguments of `keygen` to the op that `plan` gives, which takes the same three."""
    scheme = checks.scheme
    if coins is not None:
        checks.bytes(coins, "keygen_coins")
        device = coins.device if device is None else device
    if device is not None:
        checks.device(device := ops.as_device(device))
    anchor = torch.empty(0, dtype=torch.uint8, device=device)  # resolves the default device, and "cuda" to "cuda:0"

    def call() -> tuple[Tensor, ...]:
        shape = checks.batch(batch)
        checks.device(anchor.device, scheme.engine)
        if coins is None:
            return with_seed(anchor, lambda seed: op(seed, True, shape))
        checks.same_device(coins, "coins", anchor.device, "the device asked for")
        return op(coins, False, shape or None)

    label = "keygen", scheme.name, scheme.engine, batch is None
    return KeyPair(*replay.run(label, [anchor] if coins is None else [anchor, coins], batch, call))


def plan(
    checks: SchemeChecks[AnyScheme], randomness: Tensor, seeded: bool, batch: Sequence[int] | None
) -> Plan[tuple[Tensor, Tensor]]:
    scheme = checks.scheme
    coins, coins_shape = coins_of(randomness, seeded, scheme.sizes.keygen_coins)
    shape = checks.result_shape([], coins_shape, batch)
    work = partial(running.run, scheme, lambda _, rows: scheme.keygen(rows), shape, [coins])
    return Plan(
        [Empty((*shape, scheme.sizes.public_key)), Empty((*shape, scheme.sizes.secret_key))],
        partial(replay.run, (plan, scheme.name, scheme.engine, seeded), [randomness], shape, work),
    )


class KeyModule(nn.Module, Generic[AnyScheme]):
    """The key is neither a buffer nor a parameter, so state_dict(), DDP and casts never see it."""

    def __init__(self, scheme: AnyScheme, key: Tensor, parts: Sequence[Tensor]) -> None:
        """`parts` were prepared from `_copy_of(key)`."""
        super().__init__()
        self._scheme = scheme
        self._key = tuple(part.expand(*key.shape[:-1], -1) for part in parts)

    @staticmethod
    def _copy_of(checks: SchemeChecks[AnyScheme], key: Tensor, field: str) -> Tensor:
        """Its distinct rows. Parts may be views, and the caller may wipe or reuse the original."""
        checks.device(checks.bytes(key, field).device)
        return without_repeats(key).clone()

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
