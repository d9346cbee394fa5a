"""From a caller's arguments to an op: the part of each call that torch.compile traces. See `kem/entry.py`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from torchkem.batch import replay
from torchkem.batch.coins import with_seed
from torchkem.batch.running import Prepared
from torchkem.dsa import calls
from torchkem.dsa.checks import DsaChecks
from torchkem.dsa.ml_dsa import MAX_CONTEXT_BYTES, MlDsa


class Signed(NamedTuple):
    """What a call signs or verifies, as the caller gave it."""

    messages: Tensor
    lengths: Tensor | None = None
    context: bytes = b""
    is_mu: bool = False


def sign(scheme: MlDsa, key: Prepared, prepared: bool, signed: Signed, coins: Tensor | None) -> Tensor:
    given = {} if coins is None else {"sign_coins": coins}

    def call() -> Sequence[Tensor]:
        checks = DsaChecks(scheme, "sign")
        context = _checked(checks, key, None if prepared else "secret_key", signed, given)
        batch = checks.batch_of(key[0], signed.messages, coins=None if coins is None else coins.shape[:-1])
        lengths = None if signed.lengths is None else checks.lengths(signed.lengths, key[0], batch)

        def run(randomness: Tensor) -> tuple[Tensor]:
            operands = list(key), prepared, signed.messages, lengths, context
            return (calls.dsa_sign(scheme.name, *operands, randomness, coins is None),)

        return with_seed(key[0], run) if coins is None else run(coins)

    return _replayed(("sign", scheme.name, prepared), [*key, *given.values()], signed, call)


def verify(scheme: MlDsa, key: Prepared, prepared: bool, signed: Signed, signatures: Tensor) -> Tensor:
    def call() -> Sequence[Tensor]:
        checks = DsaChecks(scheme, "verify")
        context = _checked(checks, key, None if prepared else "public_key", signed, {"signature": signatures})
        batch = checks.batch_of(key[0], signed.messages, signatures)
        lengths = None if signed.lengths is None else checks.lengths(signed.lengths, key[0], batch)
        return [calls.dsa_verify(scheme.name, list(key), prepared, signed.messages, lengths, context, signatures)]

    return _replayed(("verify", scheme.name, prepared), [*key, signatures], signed, call)


def _checked(
    checks: DsaChecks, key: Prepared, field: str | None, signed: Signed, others: dict[str, Tensor]
) -> list[int] | None:
    """Checks each argument by itself, and gives the context as an op takes it."""
    if field:
        checks.bytes(key[0], field)
    checks.arguments(key[0], signed.messages, signed.is_mu, **others)
    return None if signed.is_mu else checks.context(signed.context)


def _replayed(label: object, inputs: list[Tensor], signed: Signed, call: Callable[[], Sequence[Tensor]]) -> Tensor:
    # Lengths are checked by torch's ops, so only the op inside can replay its part.
    if signed.lengths is not None or type(signed.context) is not bytes or len(signed.context) > MAX_CONTEXT_BYTES:
        return call()[0]
    return replay.run((label, signed.context, signed.is_mu), [*inputs, signed.messages], None, call)[0]
