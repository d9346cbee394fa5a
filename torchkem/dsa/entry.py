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
        operands = _operands(DsaChecks(scheme, "sign"), key, prepared, "secret_key", signed, given)

        def run(randomness: Tensor) -> tuple[Tensor]:
            return (calls.dsa_sign(scheme.name, *operands, randomness, coins is None),)

        return with_seed(key[0], run) if coins is None else run(coins)

    return _replayed(("sign", scheme.name, prepared), [*key, *given.values()], signed, call)


def verify(scheme: MlDsa, key: Prepared, prepared: bool, signed: Signed, signatures: Tensor) -> Tensor:
    def call() -> Sequence[Tensor]:
        checks = DsaChecks(scheme, "verify")
        operands = _operands(checks, key, prepared, "public_key", signed, {"signature": signatures})
        return [calls.dsa_verify(scheme.name, *operands, signatures)]

    return _replayed(("verify", scheme.name, prepared), [*key, signatures], signed, call)


def _operands(
    checks: DsaChecks, key: Prepared, prepared: bool, field: str, signed: Signed, others: dict[str, Tensor]
) -> tuple[list[Tensor], bool, Tensor, Tensor | None, list[int] | None]:
    """Checks every argument, and gives those that both ops take."""
    if not prepared:
        checks.bytes(key[0], field)
    checks.arguments(key[0], signed.messages, signed.is_mu, **others)
    context = None if signed.is_mu else checks.context(signed.context)
    coins_shape = others["sign_coins"].shape[:-1] if "sign_coins" in others else None
    batch = checks.batch_of(key[0], signed.messages, others.get("signature"), coins_shape)
    lengths = None if signed.lengths is None else checks.lengths(signed.lengths, key[0], batch)
    return list(key), prepared, signed.messages, lengths, context


def _replayed(label: object, inputs: list[Tensor], signed: Signed, call: Callable[[], Sequence[Tensor]]) -> Tensor:
    # Lengths are checked by torch's ops, so only the op inside can replay its part.
    if signed.lengths is not None or type(signed.context) is not bytes or len(signed.context) > MAX_CONTEXT_BYTES:
        return call()[0]
    return replay.run((label, signed.context, signed.is_mu), [*inputs, signed.messages], None, call)[0]
