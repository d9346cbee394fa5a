"""What both sides keep of a request."""

from typing import NoReturn

from torch import Tensor

from torchkem.batch.checks import Checks
from torchkem.batch.strings import public_bytes
from torchkem.hpke import calls
from torchkem.hpke.checks import MAX_LABEL_BYTES
from torchkem.hpke.schedule import kdf_of


class Unique:
    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"{type(self).__name__} cannot be copied or pickled, so that no nonce is ever used twice.")


class Contexts(Unique):
    """An HPKE context for each row of a `request` or an `accept`."""

    def __init__(self, suite: str, exporter_secret: Tensor, enc: Tensor, ok: Tensor) -> None:
        self._suite, self._secret, self._enc, self._ok = suite, exporter_secret, enc, ok

    def export(self, context: bytes, size: int) -> Tensor:
        """HPKE's exporter: uint8 [..., size], the same on both sides. A row that failed to open gives zeros."""
        checks, limit = Checks("HPKE export"), kdf_of(self._suite).max_export_bytes
        label = public_bytes(checks, context, "context", MAX_LABEL_BYTES)
        size = checks.integer(size, "size must be an int")
        if not 0 <= size <= limit:
            raise ValueError(f"{checks.where}: size must lie in [0, {limit}] with this KDF, got {size}.")
        return calls.hpke_export(self._secret, self._ok[..., None], label, size, self._suite)

    def _names(self) -> str:
        return self._suite

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {list(self._ok.shape)} of {self._suite} on {self._ok.device}>"
