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
    """Gives a signature scheme, to sign and verify many messages at once. To sign a checkpoint, see `SigningKey`.

    Args:
        name: "ml-dsa-44", "ml-dsa-65" or "ml-dsa-87". Letter case, "-" and "_" don't matter.

    Returns:
        The `DSA`.

    Raises:
        ValueError: The name is unknown.
        TypeError: The name is not a str.

    Example:
        >>> dsa, messages = torchkem.dsa.get("ml-dsa-65"), torch.zeros(2, 16, dtype=torch.uint8)
        >>> public_key, secret_key = dsa.keygen()
        >>> dsa.verify(public_key, messages, dsa.sign(secret_key, messages))
        tensor([True, True])
    """
    return DSA(name)


class DSA:
    """A signature scheme that works on whole batches. `torchkem.dsa.get` makes one.

    Keys, messages and signatures are uint8 tensors in the encoding of FIPS 204. The last dimension is the bytes of one
    item, called a row. Those before it are the batch, and broadcast. Results are on the inputs' device, and the work is
    queued on the current stream. A wrong type raises TypeError, and a wrong size, shape or device ValueError.

    Attributes:
        name: The scheme's name, such as "ml-dsa-65".
        public_key_bytes, secret_key_bytes, signature_bytes: The length of a row of each.
        keygen_coin_bytes, sign_coin_bytes: How many random bytes ("coins") each of those calls takes for a row.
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
        """Makes key pairs, with randomness from the operating system. `torch.manual_seed` has no effect on it.

        Args:
            batch: How many pairs, as a count or a shape. The default is one pair, with no batch dimension.
            device: Where to make them. The default is the device of `coins`, or else torch's default device.
            coins: Secret seeds to use in place of fresh randomness, uint8 [..., 32]. The same seed always gives the
                same pair. They set the batch shape, so `batch` must match or be left out.

        Returns:
            A named tuple of `public_key` and `secret_key`. The secret key is the expanded one, not its seed.

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: A length, the batch shape or the device is wrong.

        Example:
            >>> torchkem.dsa.get("ml-dsa-65").keygen(4)
            KeyPair(public_key=uint8 [4, 1952], secret_key=uint8 [4, 4032])
        """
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
        """Signs each message.

        Raising for a bad length or key takes a wait for the GPU, so in a CUDA graph such a row gets zeros instead.

        Args:
            secret_key: One key or a batch of them, uint8 [..., secret_key_bytes].
            messages: uint8 [..., width], of up to 16 MiB each. Their batch shape and the keys' broadcast.
            lengths: For padded messages, an integer tensor of the batch shape: how many bytes of each to sign.
            context: Up to 255 bytes that name the purpose. A signature is valid only with the same context.
            coins: Bytes to use in place of fresh randomness, uint8 [..., 32], with a row for each signature. Zeros
                give the standard's deterministic variant.

        Returns:
            The signatures, uint8 [..., signature_bytes].

        Raises:
            InvalidKeyError: A key is too malformed to sign with. Lesser damage gives signatures that fail.
            TypeError: An argument has the wrong type or dtype.
            ValueError: A size, batch shape or device is wrong, or one of `lengths` lies outside [0, width].

        Example:
            >>> dsa = torchkem.dsa.get("ml-dsa-65")
            >>> messages, lengths = torchkem.hpke.pack([b"open the door", b"hi"])
            >>> dsa.sign(dsa.keygen().secret_key, messages, lengths, context=b"my service").shape
            torch.Size([2, 3309])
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
        """Checks each message's signature. It never waits for the GPU.

        Args:
            public_key: One key or a batch of them, uint8 [..., public_key_bytes].
            messages, lengths, context: What `sign` was given.
            signatures: uint8 [..., signature_bytes]. The batch shapes of keys, messages and signatures broadcast.

        Returns:
            A bool tensor of the batch shape. A bad signature, or a bad value in `lengths`, is False and raises nothing.

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: A size, batch shape or device is wrong.

        Example:
            >>> dsa, messages = torchkem.dsa.get("ml-dsa-65"), torch.zeros(2, 16, dtype=torch.uint8)
            >>> public_key, secret_key = dsa.keygen()
            >>> signatures = dsa.sign(secret_key, messages)
            >>> messages[1, 0] = 1
            >>> dsa.verify(public_key, messages, signatures)
            tensor([ True, False])
        """
        return entry.verify(self._scheme, [public_key], False, Signed(messages, lengths, context), signatures)

    def sign_mu(self, secret_key: Tensor, mu: Tensor, coins: Tensor | None = None) -> Tensor:
        """Signs messages that you have already hashed, say because they are too long for `sign`.

        Args:
            secret_key, coins: As for `sign`.
            mu: uint8 [..., 64]: for each message, FIPS 204's hash of the public key, the context and the message.

        Returns:
            Ordinary signatures of the messages, uint8 [..., signature_bytes].

        Raises:
            InvalidKeyError, TypeError, ValueError: As for `sign`.

        Example:
            >>> from hashlib import shake_256
            >>> dsa, context, message = torchkem.dsa.get("ml-dsa-65"), b"my service", b"hello"
            >>> public_key, secret_key = dsa.keygen()
            >>> prefix = shake_256(bytes(public_key)).digest(64) + bytes([0, len(context)]) + context
            >>> mu, _ = torchkem.hpke.pack([shake_256(prefix + message).digest(64)])
            >>> messages, _ = torchkem.hpke.pack([message])
            >>> dsa.verify(public_key, messages, dsa.sign_mu(secret_key, mu), context=context)
            tensor([True])
        """
        return entry.sign(self._scheme, [secret_key], False, Signed(mu, is_mu=True), coins)

    def verify_mu(self, public_key: Tensor, mu: Tensor, signatures: Tensor) -> Tensor:
        """Checks signatures of messages that you have already hashed.

        Args:
            public_key, signatures: As for `verify`.
            mu: As for `sign_mu`. Compute it yourself: a mu that the sender gives says nothing of the message.

        Returns:
            A bool tensor of the batch shape: whether each signature is valid.

        Raises:
            TypeError, ValueError: As for `verify`.

        Example:
            >>> dsa, mu = torchkem.dsa.get("ml-dsa-65"), torch.zeros(64, dtype=torch.uint8)  # see sign_mu for a real mu
            >>> public_key, secret_key = dsa.keygen()
            >>> dsa.verify_mu(public_key, mu, dsa.sign_mu(secret_key, mu))
            tensor(True)
        """
        return entry.verify(self._scheme, [public_key], False, Signed(mu, is_mu=True), signatures)

    def signer(self, secret_key: Tensor) -> Signer:
        """Prepares a secret key for many calls: it is checked, and expanded once where `sign` does so each time.

        Args:
            secret_key: One key or a batch of them, uint8 [..., secret_key_bytes]. It is copied.

        Returns:
            A `Signer`, a module to call with the other arguments of `sign`.

        Raises:
            InvalidKeyError: A key's parts are out of range, or do not belong together.
            TypeError, ValueError: `secret_key` is not a uint8 tensor of that length, on the CPU or CUDA.
            RuntimeError: The check would be captured in a CUDA graph. Make the signer beforehand.

        Example:
            >>> dsa = torchkem.dsa.get("ml-dsa-65")
            >>> sign = dsa.signer(dsa.keygen().secret_key)
            >>> sign(torch.zeros(2, 16, dtype=torch.uint8)).shape
            torch.Size([2, 3309])
        """
        return Signer(self._scheme, secret_key)

    def verifier(self, public_key: Tensor) -> Verifier:
        """Prepares a public key for many calls: it is expanded once, where `verify` does so each time.

        Args:
            public_key: One key or a batch of them, uint8 [..., public_key_bytes]. It is copied.

        Returns:
            A `Verifier`, a module to call with the other arguments of `verify`.

        Raises:
            TypeError, ValueError: `public_key` is not a uint8 tensor of that length, on the CPU or CUDA.

        Example:
            >>> dsa, message = torchkem.dsa.get("ml-dsa-65"), torch.zeros(16, dtype=torch.uint8)
            >>> public_key, secret_key = dsa.keygen()
            >>> verify = dsa.verifier(public_key)
            >>> verify(message, dsa.sign(secret_key, message))
            tensor(True)
        """
        return Verifier(self._scheme, public_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return DSA, (self.name,)

    def __repr__(self) -> str:
        return f"torchkem.dsa.get({self.name!r})"
