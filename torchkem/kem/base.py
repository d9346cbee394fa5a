"""The public face of every scheme."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch import keys
from torchkem.batch.checks import Batch
from torchkem.kem import calls, entry
from torchkem.kem.checks import KemChecks
from torchkem.kem.modules import Decapsulator, Encapsulator
from torchkem.kem.registry import find
from torchkem.kem.results import Encapsulation, KeyPair


def get(name: str, *, engine: str = "auto") -> "KEM":
    """Gives a key encapsulation mechanism (KEM), with which two sides agree on secrets by way of a public key.

    Args:
        name: One of `schemes()`, such as "ml-kem-768" or "x-wing". Letter case, "-" and "_" don't matter.
        engine: How a GPU computes the scheme's products: one of `KEM.engines`. All give the same bytes, and "auto"
            picks the fastest. Any other works only on CUDA tensors.

    Returns:
        The `KEM`.

    Raises:
        ValueError: The name or the engine is unknown.
        TypeError: The name is not a str.

    Example:
        >>> kem = torchkem.get("ml-kem-768")
        >>> public_key, secret_key = kem.keygen()
        >>> ciphertext, shared_secret = kem.encaps(public_key)
        >>> torch.equal(kem.decaps(secret_key, ciphertext), shared_secret)
        True
    """
    return KEM(name, engine)


class KEM:
    """A key encapsulation mechanism that works on whole batches. `torchkem.get` makes one.

    Keys, ciphertexts and secrets are uint8 tensors in the scheme's standard encoding. The last dimension is the bytes
    of one item, called a row. Those before it are the batch, and broadcast. Results are on the inputs' device, and the
    work is queued on the current stream.

    Attributes:
        name: The scheme's name, as `schemes()` spells it.
        status: "standard", "draft" or "research". A research scheme is only for study.
        public_key_bytes, secret_key_bytes, ciphertext_bytes, shared_secret_bytes: The length of a row of each.
        keygen_coin_bytes, encaps_coin_bytes: How many random bytes ("coins") each of those calls takes for a row.
    """

    def __init__(self, name: str, engine: str) -> None:
        self._scheme = scheme = find(name, engine)
        self.name = scheme.name
        self.status = scheme.status
        self.public_key_bytes = scheme.sizes.public_key
        self.secret_key_bytes = scheme.sizes.secret_key
        self.ciphertext_bytes = scheme.sizes.ciphertext
        self.shared_secret_bytes = scheme.sizes.shared_secret
        self.keygen_coin_bytes = scheme.sizes.keygen_coins
        self.encaps_coin_bytes = scheme.sizes.encaps_coins

    def engines(self, device: torch.device | str | int) -> list[str]:
        """Lists the engines, or ways to compute this scheme's products, that `get` can pick for a device.

        Args:
            device: Such as "cpu" or "cuda".

        Returns:
            "auto", then the others from the fastest down. The list is empty if this build cannot run on the device.

        Example:
            >>> torchkem.get("ml-kem-768").engines("cpu")
            ['auto']
        """
        return ops.engines(ops.as_device(device), self._scheme.cuda_engines)

    def keygen(
        self, batch: Batch = (), *, device: torch.device | str | int | None = None, coins: Tensor | None = None
    ) -> KeyPair:
        """Makes key pairs, with randomness from the operating system. `torch.manual_seed` has no effect on it.

        Args:
            batch: How many pairs, as a count or a shape. The default is one pair, with no batch dimension.
            device: Where to make them. The default is the device of `coins`, or else torch's default device.
            coins: Secret bytes to use in place of fresh randomness, uint8 [..., keygen_coin_bytes]. The same coins
                always give the same pair. They set the batch shape, so `batch` must match or be left out.

        Returns:
            A named tuple: `public_key`, uint8 [..., public_key_bytes], and `secret_key`, uint8 [..., secret_key_bytes].

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: A length, the batch shape or the device is wrong, or the engine does not run on the device.

        Example:
            >>> torchkem.get("ml-kem-768").keygen(4)
            KeyPair(public_key=uint8 [4, 1184], secret_key=uint8 [4, 2400])
        """
        op = partial(calls.keygen, self.name, self._scheme.engine)
        return keys.generate(KemChecks(self._scheme, "keygen"), op, batch, device, coins)

    def encaps(
        self, public_key: Tensor, batch: Batch | None = None, *, coins: Tensor | None = None, check_keys: bool = True
    ) -> Encapsulation:
        """Makes fresh shared secrets, each with a ciphertext from which only the key's owner can recover it.

        Args:
            public_key: One key or a batch of them, uint8 [..., public_key_bytes].
            batch: How many secrets, as a count or a shape that the keys broadcast to. The default is one for each key.
            coins: Secret bytes to use in place of fresh randomness, as for known-answer tests: uint8
                [..., encaps_coin_bytes]. They set the batch shape and never broadcast, so a `batch` must match.
            check_keys: Whether to run the standard's check of the keys. False saves a wait for the GPU.

        Returns:
            A named tuple of `ciphertext`, to send, and `shared_secret`, to keep. Both have the batch shape.

        Raises:
            InvalidKeyError: A key fails the check. `is_valid_public_key` tells which.
            TypeError, ValueError: As for `keygen`.
            RuntimeError: The check would be captured in a CUDA graph. Use `encapsulator`, or `check_keys=False`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> public_keys, secret_keys = kem.keygen(4)
            >>> kem.encaps(public_keys)  # one for each key
            Encapsulation(ciphertext=uint8 [4, 1088], shared_secret=uint8 [4, 32])
            >>> kem.encaps(public_keys[0], 100)  # 100 for one key
            Encapsulation(ciphertext=uint8 [100, 1088], shared_secret=uint8 [100, 32])
        """
        return entry.encaps(self._scheme, [public_key], batch, coins, prepared=False, check=check_keys)

    def decaps(self, secret_key: Tensor, ciphertext: Tensor, *, check_keys: bool = True) -> Tensor:
        """Recovers the shared secrets from ciphertexts.

        A forged ciphertext raises no error. It gives an unrelated secret, the scheme's rejection secret, or with
        NewHope's "-cpa" sets whatever it decrypts to.

        Args:
            secret_key: One key or a batch of them, uint8 [..., secret_key_bytes].
            ciphertext: uint8 [..., ciphertext_bytes]. Its batch shape and the keys' broadcast.
            check_keys: As for `encaps`.

        Returns:
            The shared secrets, uint8 [..., shared_secret_bytes].

        Raises:
            InvalidKeyError: A key fails its standard's check.
            TypeError, ValueError, RuntimeError: As for `encaps`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> public_key, secret_key = kem.keygen()
            >>> ciphertexts, shared_secrets = kem.encaps(public_key, 100)
            >>> torch.equal(kem.decaps(secret_key, ciphertexts), shared_secrets)
            True
        """
        return entry.decaps(self._scheme, [secret_key], ciphertext, prepared=False, check=check_keys)

    def is_valid_public_key(self, public_key: Tensor) -> Tensor:
        """Tells which keys `encaps` accepts, so that a server can drop a bad one and keep the rest of the batch.

        Args:
            public_key: One key or a batch of them, uint8 [..., public_key_bytes].

        Returns:
            A bool tensor of the batch shape. Outside ML-KEM and X-Wing, every key of the right length is valid.

        Raises:
            TypeError, ValueError: `public_key` is not a uint8 tensor of that length, on the CPU or CUDA.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> public_keys, secret_keys = kem.keygen(3)
            >>> public_keys[1] = 255
            >>> kem.is_valid_public_key(public_keys)
            tensor([ True, False,  True])
        """
        check = KemChecks(self._scheme, "is_valid_public_key")
        check.device(check.bytes(public_key, "public_key").device)
        return calls.is_valid_public_key(self.name, public_key)

    def encapsulator(self, public_key: Tensor) -> Encapsulator:
        """Prepares a public key for many calls: it is checked and expanded once, where `encaps` does so each time.

        Args:
            public_key: One key or a batch of them, uint8 [..., public_key_bytes]. It is copied.

        Returns:
            An `Encapsulator`, a module to call with the `batch` or `coins` of `encaps`.

        Raises:
            InvalidKeyError, TypeError, ValueError, RuntimeError: As for `encaps`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> encapsulate = kem.encapsulator(kem.keygen().public_key)
            >>> encapsulate(100).ciphertext.shape
            torch.Size([100, 1088])
        """
        return Encapsulator(self._scheme, public_key)

    def decapsulator(self, secret_key: Tensor) -> Decapsulator:
        """Prepares a secret key for many calls: it is checked and expanded once, where `decaps` does so each time.

        Args:
            secret_key: One key or a batch of them, uint8 [..., secret_key_bytes]. It is copied.

        Returns:
            A `Decapsulator`, a module to call with ciphertexts.

        Raises:
            InvalidKeyError, TypeError, ValueError, RuntimeError: As for `decaps`.

        Example:
            >>> kem = torchkem.get("ml-kem-768")
            >>> public_key, secret_key = kem.keygen()
            >>> decapsulate = kem.decapsulator(secret_key)
            >>> decapsulate(kem.encaps(public_key, 100).ciphertext).shape
            torch.Size([100, 32])
        """
        return Decapsulator(self._scheme, secret_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return KEM, (self.name, self._scheme.engine)

    def __repr__(self) -> str:
        return f"torchkem.get({self.name!r}, engine={self._scheme.engine!r})"
