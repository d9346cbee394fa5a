"""From a caller's arguments to an op: the part of each call that torch.compile traces.

In plain eager code each call is replayed whole, which spares it the dispatcher too.
"""

from functools import partial

import torch
from torch import Tensor

from torchkem.batch import replay, running
from torchkem.batch.checks import Batch
from torchkem.batch.coins import with_seed
from torchkem.eager import is_capturing
from torchkem.kem import calls
from torchkem.kem.checks import KemChecks
from torchkem.kem.results import Encapsulation
from torchkem.kem.scheme import Prepared, Scheme
from torchkem.slicing import without_repeats

_EARLY_KEY_BYTES = 128 << 20  # of scratch. A larger batch has little to gain, and would copy parts of its keys


def encaps(
    scheme: Scheme, key: Prepared, batch: Batch | None, coins: Tensor | None, *, prepared: bool, check: bool
) -> Encapsulation:
    label = "encaps", scheme.name, scheme.engine, prepared, bool(check), batch is None
    call = partial(_encaps, scheme, key, batch, coins, prepared, check)
    return Encapsulation(*replay.run(label, key if coins is None else (*key, coins), batch, call))


def _encaps(
    scheme: Scheme, key: Prepared, batch: Batch | None, coins: Tensor | None, prepared: bool, check: bool
) -> tuple[Tensor, ...]:
    checks = KemChecks(scheme, "encaps")
    if not prepared:
        checks.bytes(key[0], "public_key")
    checks.device(key[0].device, scheme.engine)
    shape = None if batch is None else checks.batch(batch)
    if coins is not None:
        checks.same_device(checks.bytes(coins, "encaps_coins"), "coins", key[0].device, "like the key")
    elif not prepared and not check and _is_small_capture(scheme, key[0]):
        # A replay then expands the key while it waits for the host to draw its seed.
        parts = running.map_rows(scheme, scheme.prepare_public_key, without_repeats(key[0]))
        key, prepared = [part.expand(*key[0].shape[:-1], -1) for part in parts], True

    def call(randomness: Tensor) -> tuple[Tensor, Tensor]:
        return calls.encaps(scheme.name, scheme.engine, list(key), prepared, check, randomness, coins is None, shape)

    return with_seed(key[0], call) if coins is None else call(coins)


def _is_small_capture(scheme: Scheme, key: Tensor) -> bool:
    if torch.compiler.is_compiling() or not key.is_cuda or not is_capturing():
        return False
    return key.shape[:-1].numel() * scheme.scratch_bytes <= _EARLY_KEY_BYTES


def decaps(scheme: Scheme, key: Prepared, ciphertext: Tensor, *, prepared: bool, check: bool) -> Tensor:
    label = "decaps", scheme.name, scheme.engine, prepared, bool(check)
    return replay.run(label, (*key, ciphertext), None, partial(_decaps, scheme, key, ciphertext, prepared, check))[0]


def _decaps(scheme: Scheme, key: Prepared, ciphertext: Tensor, prepared: bool, check: bool) -> list[Tensor]:
    checks = KemChecks(scheme, "decaps")
    if not prepared:
        checks.bytes(key[0], "secret_key")
    checks.same_device(checks.bytes(ciphertext, "ciphertext"), "ciphertext", key[0].device, "like the key")
    checks.device(key[0].device, scheme.engine)
    return [calls.decaps(scheme.name, scheme.engine, list(key), prepared, check, ciphertext)]
