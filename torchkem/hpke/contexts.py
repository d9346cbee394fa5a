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
    """The secret state that client and server share for each request, one to a row of `Suite.request` or `accept`.

    It cannot be copied or pickled.
    """

    def __init__(self, suite: str, exporter_secret: Tensor, enc: Tensor, ok: Tensor) -> None:
        self._suite, self._secret, self._enc, self._ok = suite, exporter_secret, enc, ok

    def export(self, context: bytes, size: int) -> Tensor:
        """Derives a secret for each request, which is the same on both sides. This is HPKE's exporter.

        A request that is sent again gives the same secret again, so do not encrypt with it. Replies add a nonce.

        Args:
            context: Up to 65,535 bytes that name the secret's purpose. Another context gives an unrelated secret.
            size: How many bytes to derive: up to 255 times the digest's size with HKDF, and 65,535 with SHAKE.

        Returns:
            uint8 [..., size]. A request that failed to open gives zeros.

        Raises:
            TypeError: `context` is not bytes, or `size` is not an int.
            ValueError: One of them is past its limit, or `size` is negative.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> server = suite.accept(secret_key, sealed).contexts
            >>> torch.equal(client.export(b"session id", 32), server.export(b"session id", 32))
            True
        """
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
