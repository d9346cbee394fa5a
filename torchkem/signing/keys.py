"""ML-DSA-65 keys. A file takes one signature, so there is no batch, and the arithmetic is `cryptography`'s."""

import hashlib
import io
from collections.abc import Iterable
from typing import Any, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey, MLDSA65PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from torchkem.age.keys import one_or_several
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import InvalidKeyError
from torchkem.host import random_bytes
from torchkem.key_input import Passphrase
from torchkem.storage import File, Location, Options, place_of

SCHEME = "ml-dsa-65"
SIGNATURE_BYTES = 3309
_SEED_BYTES = 32


class VerifyingKey:
    """The public half of a SigningKey, for `trusted=`. `str()` gives its PEM."""

    def __init__(self, public_key: bytes) -> None:
        self._key = MLDSA65PublicKey.from_public_bytes(public_key)
        self.fingerprint = f"{SCHEME}:{hashlib.sha256(public_key).hexdigest()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """The one key in a PEM text."""
        return cls.load(io.BytesIO(str.encode(text)))

    @classmethod
    def load(cls, path: File, *, storage_options: Options = None) -> Self:
        """The one key in a PEM or DER file, at a path or a URL, or open."""
        key, *others = cls.load_all(path, storage_options=storage_options)
        if others:
            raise InvalidKeyError(f"the file holds {1 + len(others)} keys. VerifyingKey.load_all reads them all.")
        return key

    @classmethod
    def load_all(cls, path: File, *, storage_options: Options = None) -> list[Self]:
        """Every key in such a file."""
        from torchkem.key_files import signing  # which imports the ASN.1 library

        return list(map(cls, signing.load_public_keys(path, storage_options)))

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes its PEM. Raises FileExistsError rather than overwrite anything."""
        place_of(path, storage_options).create(str(self).encode(), 0o666)

    def _accepts(self, signature: bytes, message: bytes, context: bytes) -> bool:
        try:
            self._key.verify(signature, message, context)
        except InvalidSignature:
            return False
        return True

    def __str__(self) -> str:
        return self._key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def __repr__(self) -> str:
        return f"<VerifyingKey {self.fingerprint}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VerifyingKey) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return VerifyingKey, (self._key.public_bytes_raw(),)


class SigningKey:
    """A secret key that signs files, for `signer=`. Its `str` and `repr` hide the secret; its pickle holds it.

    Readers need only its `verifying_key`:

        torchkem.save(state, "model.age", recipient, signer=key)
        torchkem.load("model.age", identity, trusted=key.verifying_key)
    """

    def __init__(self, seed: bytes) -> None:
        self._key = MLDSA65PrivateKey.from_seed_bytes(seed)
        self.verifying_key = VerifyingKey(self._key.public_key().public_bytes_raw())

    @classmethod
    @outside_graphs
    def generate(cls) -> Self:
        refuse_recording("SigningKey.generate")
        return cls(random_bytes(_SEED_BYTES))

    @classmethod
    def parse(cls, text: str, passphrase: Passphrase = None) -> Self:
        """The key in a PEM text."""
        return cls.load(io.BytesIO(str.encode(text)), passphrase)

    @classmethod
    def load(cls, path: File, passphrase: Passphrase = None, *, storage_options: Options = None) -> Self:
        """The key in a PEM or DER file, at a path or a URL, or open. `passphrase` may be a function that asks."""
        from torchkem.key_files import signing

        return cls(signing.load_seed(path, passphrase, storage_options))

    def secret_text(self) -> str:
        """The secret key, as PKCS#8 in PEM."""
        return self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes a key file that only its owner can read. Raises FileExistsError rather than overwrite anything."""
        place_of(path, storage_options).create(self.secret_text().encode())

    def _sign(self, message: bytes, context: bytes) -> bytes:
        return self._key.sign(message, context)

    def __repr__(self) -> str:
        return f"<SigningKey of {self.verifying_key!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SigningKey, (self._key.private_bytes_raw(),)


Trusted = VerifyingKey | Iterable[VerifyingKey] | None


def checked_signer(signer: object) -> SigningKey | None:
    if not isinstance(signer, SigningKey | None):
        raise TypeError(f"signer must be one SigningKey, got {type(signer).__name__}. Use SigningKey.load.")
    return signer


def checked_trusted(trusted: object) -> list[VerifyingKey] | None:
    """Only None turns the check off. An empty list is an error."""
    if isinstance(trusted, SigningKey):
        raise TypeError("got a SigningKey, where a public key is wanted. Pass its verifying_key.")
    return None if trusted is None else one_or_several(trusted, VerifyingKey)
