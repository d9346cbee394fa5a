"""Each signature call as one op, for the reason and with the arguments that `kem/calls.py` gives.

With no `context`, `messages` holds each one's mu. `lengths` has the whole batch shape.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch import keys, replay, running
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import failed_rows
from torchkem.batch.coins import SeededCoins, coins_of
from torchkem.batch.running import Prepared
from torchkem.batch.strings import check_lengths
from torchkem.dsa.checks import DsaChecks, find
from torchkem.dsa.ml_dsa import MlDsa, message_representative
from torchkem.eager import is_capturing
from torchkem.errors import InvalidKeyError
from torchkem.ops.opaque import Empty, Plan, opaque
from torchkem.slicing import without_repeats


@opaque
def dsa_keygen(name: str, randomness: Tensor, seeded: bool, batch: Sequence[int] | None) -> Plan[tuple[Tensor, Tensor]]:
    return keys.plan(DsaChecks(find(name), "keygen"), randomness, seeded, batch)


@opaque
def dsa_sign(
    name: str,
    key: Sequence[Tensor],
    prepared: bool,
    messages: Tensor,
    lengths: Tensor | None,
    context: Sequence[int] | None,
    randomness: Tensor,
    seeded: bool,
) -> Plan[Tensor]:
    scheme = find(name)
    checks = DsaChecks(scheme, "sign")
    coins, coins_shape = coins_of(randomness, seeded, scheme.sizes.sign_coins)
    shape = checks.batch_of(key[0], messages, coins=coins_shape)
    signed = _Messages(scheme, shape, messages, lengths, context)

    def work() -> list[Tensor]:
        signatures, done = signed.run(scheme.sign, coins, key, None if prepared else scheme.prepare_secret_key)
        if not prepared and _may_wait(done) and not ops.all_true(as_rows(done)):  # a prepared key has been checked
            ops.wipe([signatures])
            rows = failed_rows(done.squeeze(-1))
            raise InvalidKeyError(f"{checks.where}: secret_key is malformed{rows}: no attempt to sign with it passes.")
        return [signatures]

    def compute() -> list[Tensor]:
        if lengths is not None and _may_wait(lengths):
            check_lengths(checks, lengths, messages.shape[-1], "messages")
        signatures = signed.replayed((dsa_sign, prepared, seeded), [*key, randomness], work)
        return [signatures if _may_wait(signatures) else signed.without_bad_lengths(signatures)]

    return Plan([Empty((*shape, scheme.sizes.signature))], compute)


@opaque
def dsa_verify(
    name: str,
    key: Sequence[Tensor],
    prepared: bool,
    messages: Tensor,
    lengths: Tensor | None,
    context: Sequence[int] | None,
    signatures: Tensor,
) -> Plan[Tensor]:
    scheme = find(name)
    shape = DsaChecks(scheme, "verify").batch_of(key[0], messages, signatures)
    signed = _Messages(scheme, shape, messages, lengths, context)

    def work() -> list[Tensor]:
        prepare = None if prepared else scheme.prepare_public_key
        return signed.run(lambda *operands: [scheme.verify(*operands)], signatures, key, prepare)

    def compute() -> list[Tensor]:
        return [signed.without_bad_lengths(signed.replayed((dsa_verify, prepared), [*key, signatures], work))]

    return Plan([Empty(shape, torch.bool)], compute)


def _may_wait(tensor: Tensor) -> bool:
    """A CUDA graph cannot, so there a row that should raise is left as zeros."""
    return not (tensor.is_cuda and is_capturing())


class _Slices(NamedTuple):
    scratch_bytes: int
    engine: str = "auto"


class _Messages(NamedTuple):
    """What signing and verifying share: a batch whose every row leads to a mu."""

    scheme: MlDsa
    shape: Sequence[int]
    messages: Tensor
    lengths: Tensor | None
    context: Sequence[int] | None

    @property
    def _tensors(self) -> list[Tensor]:
        return [self.messages] if self.lengths is None else [self.messages, self.lengths[..., None]]

    def replayed(self, label: object, inputs: Sequence[Tensor], work: Callable[[], list[Tensor]]) -> Tensor:
        label = label, self.scheme.name, None if self.context is None else bytes(self.context)
        return replay.run(label, [*inputs, *self._tensors], self.shape, work)[0]

    def without_bad_lengths(self, results: Tensor) -> Tensor:
        """Clears the rows whose length the sponge has clamped, since they are about another message."""
        if self.lengths is None:
            return results
        fits = self.lengths.clamp(0, self.messages.shape[-1]) == self.lengths
        return results.view(*self.shape, results.shape[-1]).mul_(fits[..., None])

    def run(
        self,
        step: Callable[[Prepared, Tensor, Tensor], Sequence[Tensor]],
        data: Tensor | SeededCoins,
        key: Prepared,
        prepare: Callable[[Tensor], Prepared] | None,
    ) -> list[Tensor]:
        """step(key, mu, data) over the batch."""

        def from_messages(key: Prepared, data: Tensor, M: Tensor, lengths: Tensor | None = None) -> Sequence[Tensor]:
            mu = M if self.context is None else message_representative(key[0], M, lengths, bytes(self.context))
            return step(key, mu, data)

        # A slice is as large as its share of the keys allows. Each row adds a signature, copies, and a few KiB.
        key_bytes = without_repeats(key[0]).shape[:-1].numel() * self.scheme.scratch_bytes if prepare else 0
        row_bytes = self.scheme.sizes.signature + self.messages.shape[-1] + 3072
        # On the CPU, keys count fourfold, so that a slice's matrices are still in cache when they are used.
        slices = _Slices(row_bytes + key_bytes * (1 if key[0].is_cuda else 4) // max(1, math.prod(self.shape)))
        return running.run(slices, from_messages, self.shape, [data, *self._tensors], key, prepare)
