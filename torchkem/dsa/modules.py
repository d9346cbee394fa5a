"""Modules that hold an expanded key."""

from typing import Any, NoReturn

from torch import Tensor

from torchkem.batch import running
from torchkem.batch.checks import failed_rows
from torchkem.batch.keys import KeyModule
from torchkem.dsa import entry
from torchkem.dsa.checks import MALFORMED, DsaChecks, find
from torchkem.dsa.entry import Signed
from torchkem.dsa.ml_dsa import MlDsa
from torchkem.errors import InvalidKeyError


class Signer(KeyModule[MlDsa]):
    """Signs with the secret key, or the batch of them, that `DSA.signer` checked and expanded for it.

    It follows `.to(device)`. It cannot be pickled, and the key is in no `state_dict()`.
    """

    def __init__(self, scheme: MlDsa, secret_key: Tensor) -> None:
        checks = DsaChecks(scheme, "signer")
        own = self._copy_of(checks, secret_key, "secret_key")
        checks.may_wait(own, "keys", "\nCapture a signer that was prepared beforehand.")
        (valid,) = running.map_rows(scheme, lambda rows: scheme.check_secret_key(rows)[1:], own)
        if not valid.all():
            rows = failed_rows(valid.squeeze(-1).expand(secret_key.shape[:-1]))
            raise InvalidKeyError(f"{checks.where}: secret_key is invalid{rows}: {MALFORMED}.")
        super().__init__(scheme, secret_key, running.map_rows(scheme, scheme.prepare_secret_key, own))

    def forward(
        self, messages: Tensor, lengths: Tensor | None = None, context: bytes = b"", coins: Tensor | None = None
    ) -> Tensor:
        """Does `DSA.sign` with the module's key. It waits for the GPU only to check `lengths`.

        Args:
            messages, lengths, context, coins: As for `DSA.sign`.

        Returns:
            The signatures, uint8 [..., signature_bytes].

        Raises:
            TypeError, ValueError: As for `DSA.sign`.

        Example:
            >>> dsa, message = torchkem.dsa.get("ml-dsa-65"), torch.zeros(16, dtype=torch.uint8)
            >>> public_key, secret_key = dsa.keygen()
            >>> dsa.verify(public_key, message, dsa.signer(secret_key)(message))
            tensor(True)
        """
        return entry.sign(self._scheme, self._key, True, Signed(messages, lengths, context), coins)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a signer holds a secret key, so it cannot be pickled or saved.\n"
            "Make one from the key in the process that needs it."
        )


class Verifier(KeyModule[MlDsa]):
    """Verifies with the public key, or the batch of them, that `DSA.verifier` expanded for it.

    It follows `.to(device)`, and can be pickled. The key is in no `state_dict()`.
    """

    def __init__(self, scheme: MlDsa, public_key: Tensor) -> None:
        own = self._copy_of(DsaChecks(scheme, "verifier"), public_key, "public_key")
        super().__init__(scheme, public_key, running.map_rows(scheme, scheme.prepare_public_key, own))
        self._public_key = own.expand_as(public_key)

    def forward(
        self, messages: Tensor, signatures: Tensor, lengths: Tensor | None = None, context: bytes = b""
    ) -> Tensor:
        """Does `DSA.verify` with the module's key, and never waits for the GPU.

        Args:
            messages, signatures, lengths, context: As for `DSA.verify`.

        Returns:
            A bool tensor of the batch shape: whether each signature is valid.

        Raises:
            TypeError, ValueError: As for `DSA.verify`.

        Example:
            >>> dsa, message = torchkem.dsa.get("ml-dsa-65"), torch.zeros(16, dtype=torch.uint8)
            >>> public_key, secret_key = dsa.keygen()
            >>> dsa.verifier(public_key)(message, dsa.sign(secret_key, message), context=b"another purpose")
            tensor(False)
        """
        return entry.verify(self._scheme, self._key, True, Signed(messages, lengths, context), signatures)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the standard encoding, because the prepared form may change between releases.
        return _load_verifier, (self._scheme.name, self._public_key.to(self._key[0].device))


def _load_verifier(name: str, public_key: Tensor) -> Verifier:
    """Pickles name this function, so it keeps its name, place and arguments."""
    return Verifier(find(name), public_key)
