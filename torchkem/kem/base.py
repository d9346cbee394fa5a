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
    """The KEM of this name; letter case, "-" and "_" don't matter. `engine` fixes how CUDA computes its products."""
    return KEM(name, engine)


class KEM:
    """Keys, ciphertexts and secrets are uint8 tensors in the scheme's standard encoding.

    The last dimension is the bytes, and those before it broadcast. Results are on the inputs' device, and the work is
    queued on the current stream.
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
        """The engines that run on `device`: "auto", then the others from the fastest down."""
        return ops.engines(ops.as_device(device), self._scheme.cuda_engines)

    def keygen(
        self, batch: Batch = (), *, device: torch.device | str | int | None = None, coins: Tensor | None = None
    ) -> KeyPair:
        """Fresh key pairs or, from `coins`, the pairs that those bytes always give."""
        op = partial(calls.keygen, self.name, self._scheme.engine)
        return keys.generate(KemChecks(self._scheme, "keygen"), op, batch, device, coins)

    def encaps(
        self, public_key: Tensor, batch: Batch | None = None, *, coins: Tensor | None = None, check_keys: bool = True
    ) -> Encapsulation:
        """A ciphertext and a fresh shared secret for each row of `coins`, else of `batch`, else of the keys.

        Raises InvalidKeyError if a key fails its standard's check. `check_keys=False` saves that wait for the GPU.
        """
        return entry.encaps(self._scheme, [public_key], batch, coins, prepared=False, check=check_keys)

    def decaps(self, secret_key: Tensor, ciphertext: Tensor, *, check_keys: bool = True) -> Tensor:
        """The shared secrets. A forged ciphertext gives the scheme's rejection secret, and no error."""
        return entry.decaps(self._scheme, [secret_key], ciphertext, prepared=False, check=check_keys)

    def is_valid_public_key(self, public_key: Tensor) -> Tensor:
        """A bool for each key: whether `encaps` accepts it."""
        check = KemChecks(self._scheme, "is_valid_public_key")
        check.device(check.bytes(public_key, "public_key").device)
        return calls.is_valid_public_key(self.name, public_key)

    def encapsulator(self, public_key: Tensor) -> Encapsulator:
        """A module that checks and expands the key once. Call it with the batch."""
        return Encapsulator(self._scheme, public_key)

    def decapsulator(self, secret_key: Tensor) -> Decapsulator:
        """A module that checks and expands the key once. Call it with ciphertexts."""
        return Decapsulator(self._scheme, secret_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return KEM, (self.name, self._scheme.engine)

    def __repr__(self) -> str:
        return f"torchkem.get({self.name!r}, engine={self._scheme.engine!r})"
