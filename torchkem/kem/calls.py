"""Each KEM call as one op.

A Python loop over slices would fix the batch size in a compiled or exported graph. So a graph holds only these ops
and `entropy`, and the loop runs inside them. `randomness` is the caller's coins or, if `seeded`, a seed. `key` is an
encoded key or, if `prepared`, the parts of a prepared one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from torchkem.kem import batching
from torchkem.kem.checks import Checks
from torchkem.kem.registry import find
from torchkem.kem.scheme import Scheme
from torchkem.ops.library import opaque
from torchkem.slicing import without_repeats


@contextmanager
def key_check(checks: Checks, key: Tensor, field: str, wanted: bool = True) -> Iterator[None]:
    """Queues the standard's check of `key`, and waits for it only after the work inside has been queued too."""
    scheme = checks.scheme
    if not wanted or getattr(scheme, f"{field}_fault") is None:
        yield
        return
    checks.may_wait(key)
    valid = _validity(scheme, getattr(scheme, f"is_valid_{field}"), key)
    yield
    checks.keys_valid(valid, field)


def _validity(scheme: Scheme, is_valid: Callable[[Tensor], Tensor], key: Tensor) -> Tensor:
    (valid,) = batching.map_rows(scheme, lambda rows: [is_valid(rows)], without_repeats(key))
    return valid.squeeze(-1).expand(key.shape[:-1])


def _coins(randomness: Tensor, seeded: bool, size: int) -> Tensor | batching.SeededCoins:
    return batching.SeededCoins(randomness, size) if seeded else randomness


def _keygen_fake(
    name: str, engine: str, randomness: Tensor, seeded: bool, batch: Sequence[int] | None
) -> tuple[Tensor, Tensor]:
    scheme = find(name, engine)
    shape = Checks(scheme, "keygen").result_shape([], None if seeded else randomness.shape[:-1], batch)
    return randomness.new_empty((*shape, scheme.sizes.public_key)), randomness.new_empty(
        (*shape, scheme.sizes.secret_key)
    )


@opaque(_keygen_fake)
def keygen(
    name: str, engine: str, randomness: Tensor, seeded: bool, batch: Sequence[int] | None
) -> tuple[Tensor, Tensor]:
    scheme = find(name, engine)
    shape = Checks(scheme, "keygen").result_shape([], None if seeded else randomness.shape[:-1], batch)
    coins = _coins(randomness, seeded, scheme.sizes.keygen_coins)
    public_key, secret_key = batching.run(scheme, lambda _, rows: scheme.keygen(rows), shape, coins)
    return public_key, secret_key


def _encaps_fake(
    name: str,
    engine: str,
    key: Sequence[Tensor],
    prepared: bool,
    check: bool,
    randomness: Tensor,
    seeded: bool,
    batch: Sequence[int] | None,
) -> tuple[Tensor, Tensor]:
    scheme = find(name, engine)
    shape = Checks(scheme, "encaps").result_shape(key[0].shape[:-1], None if seeded else randomness.shape[:-1], batch)
    sizes = scheme.sizes
    return randomness.new_empty((*shape, sizes.ciphertext)), randomness.new_empty((*shape, sizes.shared_secret))


@opaque(_encaps_fake)
def encaps(
    name: str,
    engine: str,
    key: Sequence[Tensor],
    prepared: bool,
    check: bool,
    randomness: Tensor,
    seeded: bool,
    batch: Sequence[int] | None,
) -> tuple[Tensor, Tensor]:
    scheme = find(name, engine)
    checks = Checks(scheme, "encaps")
    shape = checks.result_shape(key[0].shape[:-1], None if seeded else randomness.shape[:-1], batch)
    coins = _coins(randomness, seeded, scheme.sizes.encaps_coins)
    with key_check(checks, key[0], "public_key", check):
        prepare = None if prepared else scheme.prepare_public_key
        ciphertext, shared_secret = batching.run(scheme, scheme.encaps, shape, coins, key, prepare)
    return ciphertext, shared_secret


def _decaps_fake(
    name: str, engine: str, key: Sequence[Tensor], prepared: bool, check: bool, ciphertext: Tensor
) -> Tensor:
    scheme = find(name, engine)
    shape = Checks(scheme, "decaps").broadcast(key[0].shape[:-1], ciphertext.shape[:-1])
    return ciphertext.new_empty((*shape, scheme.sizes.shared_secret))


@opaque(_decaps_fake)
def decaps(name: str, engine: str, key: Sequence[Tensor], prepared: bool, check: bool, ciphertext: Tensor) -> Tensor:
    scheme = find(name, engine)
    checks = Checks(scheme, "decaps")
    shape = checks.broadcast(key[0].shape[:-1], ciphertext.shape[:-1])
    with key_check(checks, key[0], "secret_key", check):
        prepare = None if prepared else scheme.prepare_secret_key
        (shared_secret,) = batching.run(scheme, lambda *rows: [scheme.decaps(*rows)], shape, ciphertext, key, prepare)
    return shared_secret


@opaque(lambda name, public_key: public_key.new_empty(public_key.shape[:-1], dtype=torch.bool))
def is_valid_public_key(name: str, public_key: Tensor) -> Tensor:
    scheme = find(name, "auto")
    return _validity(scheme, scheme.is_valid_public_key, public_key).contiguous()
