"""The checks of a signature call's arguments. None looks at a tensor's values."""

from collections.abc import Sequence

from torch import Tensor

from torchkem.batch.checks import SchemeChecks, fold
from torchkem.batch.strings import MAX_ROW_BYTES, bounded, per_row, public_bytes
from torchkem.dsa.ml_dsa import MAX_CONTEXT_BYTES, SCHEMES, MlDsa
from torchkem.errors import quoted

MALFORMED = "its secrets are out of range, or do not give the t0 and the hash of the public key that it holds"

_BY_NAME = {fold(scheme.name): scheme for scheme in SCHEMES}


def find(name: str) -> MlDsa:
    if not isinstance(name, str):
        raise TypeError(f"a scheme's name must be a str such as 'ml-dsa-65', got {type(name).__name__}.")
    if fold(name) not in _BY_NAME:
        names = ", ".join(scheme.name for scheme in SCHEMES)
        raise ValueError(f"there is no signature scheme {quoted(name)}; choose from {names}.")
    return _BY_NAME[fold(name)]


class DsaChecks(SchemeChecks[MlDsa]):
    family = SCHEMES

    def context(self, context: object) -> list[int]:
        return public_bytes(self, context, "context", MAX_CONTEXT_BYTES)

    def arguments(self, key: Tensor, messages: object, is_mu: bool, **others: Tensor) -> None:
        """The messages, or each one's mu, and the fields of `Sizes` that come with them."""
        advice = "Hash a longer message to its mu, and use sign_mu and verify_mu."
        messages = self.bytes(messages, "mu") if is_mu else bounded(self, messages, "messages", MAX_ROW_BYTES, advice)
        self.same_device(messages, "mu" if is_mu else "messages", key.device, "like the key")
        for field, value in others.items():
            self.same_device(self.bytes(value, field), field.removeprefix("sign_"), key.device, "like the key")
        self.device(key.device)

    def batch_of(
        self, key: Tensor, messages: Tensor, signatures: Tensor | None = None, coins: Sequence[int] | None = None
    ) -> list[int]:
        shape = self.broadcast(key.shape[:-1], messages.shape[:-1], ("the keys", "the messages"))
        if signatures is not None:
            shape = self.broadcast(shape, signatures.shape[:-1], ("the keys and messages", "the signatures"))
        return self.result_shape(shape, coins, None, "keys and messages")

    def lengths(self, lengths: object, key: Tensor, batch: Sequence[int]) -> Tensor:
        lengths = per_row(self, lengths, "lengths", batch)
        self.same_device(lengths, "lengths", key.device, "like the key")
        return lengths
