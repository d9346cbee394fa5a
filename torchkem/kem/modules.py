"""Modules that hold a checked, expanded key, and never wait for the GPU."""

from typing import Any, NoReturn

from torch import Tensor

from torchkem.batch import running
from torchkem.batch.broadcasting import as_rows, with_batch
from torchkem.batch.checks import Batch
from torchkem.batch.keys import KeyModule
from torchkem.kem import entry
from torchkem.kem.checks import KemChecks
from torchkem.kem.registry import find
from torchkem.kem.results import Encapsulation
from torchkem.kem.scheme import Scheme
from torchkem.slicing import without_repeats


class _KeyModule(KeyModule[Scheme]):
    def __init__(self, scheme: Scheme, key: Tensor, field: str) -> None:
        checks = KemChecks(scheme, type(self).__name__.lower())
        prepare, own = getattr(scheme, f"prepare_{field}"), self._copy_of(checks, key, field)
        parts = checks.with_valid_keys(key, field, lambda: running.map_rows(scheme, prepare, own))
        kept = scheme.prepare_for_reuse([as_rows(part) for part in parts])
        super().__init__(scheme, key, [with_batch(part, parts[0].shape[:-1]) for part in kept])


class Encapsulator(_KeyModule):
    """Encapsulates to the public key, or the batch of them, that `KEM.encapsulator` checked and expanded for it.

    It follows `.to(device)`, and can be pickled. The key is in no `state_dict()`.
    """

    def __init__(self, scheme: Scheme, public_key: Tensor) -> None:
        super().__init__(scheme, public_key, "public_key")
        self._public_key = without_repeats(public_key).clone().expand_as(public_key)

    def forward(self, batch: Batch | None = None, *, coins: Tensor | None = None) -> Encapsulation:
        """Does `KEM.encaps` with the module's key, and never waits for the GPU.

        Args:
            batch, coins: As for `KEM.encaps`.

        Returns:
            A named tuple of `ciphertext`, to send, and `shared_secret`, to keep.

        Raises:
            TypeError, ValueError: As for `KEM.encaps`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> encapsulate = kem.encapsulator(kem.keygen().public_key)
            >>> encapsulate(4)
            Encapsulation(ciphertext=uint8 [4, 1088], shared_secret=uint8 [4, 32])
        """
        return entry.encaps(self._scheme, self._key, batch, coins, prepared=True, check=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the standard encoding, because the prepared form may change between releases.
        public_key = self._public_key.to(self._key[0].device)
        return _load_encapsulator, (self._scheme.name, self._scheme.engine, public_key)


def _load_encapsulator(name: str, engine: str, public_key: Tensor) -> Encapsulator:
    """Pickles name this function, so it keeps its name, place and arguments."""
    return Encapsulator(find(name, engine), public_key)


class Decapsulator(_KeyModule):
    """Decapsulates with the secret key, or the batch of them, that `KEM.decapsulator` checked and expanded for it.

    It follows `.to(device)`. It cannot be pickled, and the key is in no `state_dict()`, but an exported graph holds it.
    """

    def __init__(self, scheme: Scheme, secret_key: Tensor) -> None:
        super().__init__(scheme, secret_key, "secret_key")

    def forward(self, ciphertext: Tensor) -> Tensor:
        """Does `KEM.decaps` with the module's key, and never waits for the GPU.

        Args:
            ciphertext: uint8 [..., ciphertext_bytes], on the module's device.

        Returns:
            The shared secrets, uint8 [..., shared_secret_bytes].

        Raises:
            TypeError, ValueError: As for `KEM.decaps`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> public_key, secret_key = kem.keygen()
            >>> ciphertext, shared_secret = kem.encaps(public_key)
            >>> torch.equal(kem.decapsulator(secret_key)(ciphertext), shared_secret)
            True
        """
        return entry.decaps(self._scheme, self._key, ciphertext, prepared=True, check=False)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a decapsulator holds a secret key, so it cannot be pickled or saved.\n"
            "Make one from the key in the process that needs it."
        )
