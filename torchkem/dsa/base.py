"""The public face of every signature scheme."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchkem.batch import keys
from torchkem.batch.checks import Batch
from torchkem.dsa import calls, entry
from torchkem.dsa.checks import DsaChecks, find
from torchkem.dsa.entry import Signed
from torchkem.dsa.modules import Signer, Verifier


def get(name: str) -> "DSA":
    """ML-DSA-44, -65 or -87. Letter case, "-" and "_" don't matter.

    dsa = torchkem.dsa.get("ml-dsa-65")
    public_key, secret_key = dsa.keygen(device="cuda")
    signatures = dsa.sign(secret_key, messages)
    assert dsa.verify(public_key, messages, signatures).all()
    """
    return DSA(name)


class DSA:
    """Keys, messages and signatures are uint8 tensors in the encoding of FIPS 204.

    The last dimension is the bytes, and those before it broadcast. Results are on the inputs' device, and the work is
    queued on the current stream. A wrong type raises TypeError, and a wrong size, shape or device ValueError.
    """

    def __init__(self, name: str) -> None:
        self._scheme = scheme = find(name)
        self.name = scheme.name
        self.public_key_bytes = scheme.sizes.public_key
        self.secret_key_bytes = scheme.sizes.secret_key
        self.signature_bytes = scheme.sizes.signature
        self.keygen_coin_bytes = scheme.sizes.keygen_coins
        self.sign_coin_bytes = scheme.sizes.sign_coins

    def keygen(
        self, batch: Batch = (), *, device: torch.device | str | int | None = None, coins: Tensor | None = None
    ) -> keys.KeyPair:
        """Fresh key pairs or, from `coins`, the pairs that those 32-byte seeds give. Secret keys are expanded."""
        checks = DsaChecks(self._scheme, "keygen")
        return keys.generate(checks, partial(calls.dsa_keygen, self.name), batch, device, coins)

    def sign(
        self,
        secret_key: Tensor,
        messages: Tensor,
        lengths: Tensor | None = None,
        context: bytes = b"",
        coins: Tensor | None = None,
    ) -> Tensor:
        """A signature of each message, or of its first `lengths` bytes, which is valid only with the same `context`.

        Each takes fresh randomness, or else 32 bytes of `coins`. Zeros give the standard's deterministic variant.
        Raises ValueError for a bad length, and InvalidKeyError for a key too malformed to sign. That takes a wait for
        the GPU, so in a CUDA graph such a row gets zeros instead.
        """
        return entry.sign(self._scheme, [secret_key], False, Signed(messages, lengths, context), coins)

    def verify(
        self,
        public_key: Tensor,
        messages: Tensor,
        signatures: Tensor,
        lengths: Tensor | None = None,
        context: bytes = b"",
    ) -> Tensor:
        """A bool for each row: whether its signature is valid. A bad one raises nothing, and nor does a bad length."""
        return entry.verify(self._scheme, [public_key], False, Signed(messages, lengths, context), signatures)

    def sign_mu(self, secret_key: Tensor, mu: Tensor, coins: Tensor | None = None) -> Tensor:
        """`sign`, for messages that have already been hashed to the 64 bytes that FIPS 204 calls mu."""
        return entry.sign(self._scheme, [secret_key], False, Signed(mu, is_mu=True), coins)

    def verify_mu(self, public_key: Tensor, mu: Tensor, signatures: Tensor) -> Tensor:
        """`verify`, for such hashes. Compute them yourself: a mu that the sender gives says nothing of the message."""
        return entry.verify(self._scheme, [public_key], False, Signed(mu, is_mu=True), signatures)

    def signer(self, secret_key: Tensor) -> Signer:
        """A module that checks and expands the key once. Call it with the other arguments of `sign`."""
        return Signer(self._scheme, secret_key)

    def verifier(self, public_key: Tensor) -> Verifier:
        """A module that expands the key once. Call it with the other arguments of `verify`."""
        return Verifier(self._scheme, public_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return DSA, (self.name,)

    def __repr__(self) -> str:
        return f"torchkem.dsa.get({self.name!r})"
