"""Each KEM call as one op.

A Python loop over slices would fix the batch size in a compiled or exported graph. So a graph holds only these ops
and `entropy`, and the loop runs inside them. `randomness` is the caller's coins or, if `seeded`, a seed. `key` is an
encoded key or, if `prepared`, the parts of a prepared one.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch import keys, replay, running
from torchkem.batch.coins import coins_of
from torchkem.kem.checks import KemChecks, verdicts
from torchkem.kem.registry import find
from torchkem.kem.scheme import Prepared
from torchkem.ops.opaque import Empty, Plan, opaque


@opaque
def keygen(
    name: str, engine: str, randomness: Tensor, seeded: bool, batch: Sequence[int] | None
) -> Plan[tuple[Tensor, Tensor]]:
    return keys.plan(KemChecks(find(name, engine), "keygen"), randomness, seeded, batch)


@opaque
def encaps(
    name: str,
    engine: str,
    key: Sequence[Tensor],
    prepared: bool,
    check: bool,
    randomness: Tensor,
    seeded: bool,
    batch: Sequence[int] | None,
) -> Plan[tuple[Tensor, Tensor]]:
    scheme = find(name, engine)
    checks = KemChecks(scheme, "encaps")
    coins, coins_shape = coins_of(randomness, seeded, scheme.sizes.encaps_coins)
    shape = checks.result_shape(key[0].shape[:-1], coins_shape, batch)
    prepare = None if prepared else scheme.prepare_public_key
    work = partial(running.run, scheme, scheme.encaps, shape, [coins], key, prepare)
    work = partial(checks.with_valid_keys, key[0], "public_key", work) if check else work
    return Plan(
        [Empty((*shape, scheme.sizes.ciphertext)), Empty((*shape, scheme.sizes.shared_secret))],
        partial(replay.run, (encaps, name, engine, prepared, check, seeded), [*key, randomness], shape, work),
    )


@opaque
def decaps(
    name: str, engine: str, key: Sequence[Tensor], prepared: bool, check: bool, ciphertext: Tensor
) -> Plan[Tensor]:
    scheme = find(name, engine)
    checks = KemChecks(scheme, "decaps")
    shape = checks.broadcast(key[0].shape[:-1], ciphertext.shape[:-1], ("the keys", "the ciphertexts"))

    def step(key: Prepared, rows: Tensor) -> list[Tensor]:
        # A scheme reads a ciphertext again to check it, and a sender who changed it in between could learn the key.
        # Host memory is often mapped or shared. On a GPU it seldom is, and the copy is left to the caller.
        return [scheme.decaps(key, rows if rows.is_cuda else ops.concat([rows]))]

    prepare = None if prepared else scheme.prepare_secret_key
    work = partial(running.run, scheme, step, shape, [ciphertext], key, prepare)
    work = partial(checks.with_valid_keys, key[0], "secret_key", work) if check else work
    return Plan(
        [Empty((*shape, scheme.sizes.shared_secret))],
        partial(replay.run, (decaps, name, engine, prepared, check), [*key, ciphertext], shape, work),
    )


@opaque
def is_valid_public_key(name: str, public_key: Tensor) -> Plan[Tensor]:
    scheme, shape = find(name, "auto"), public_key.shape[:-1]
    return Plan(
        [Empty(shape, torch.bool)],
        lambda: [verdicts(scheme, public_key, "public_key").expand(*shape, 1).contiguous()],
    )
