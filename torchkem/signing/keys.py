"""ML-DSA-65 keys. A file takes one signature, so there is no batch, and the arithmetic is `cryptography`'s."""

import hashlib
import io
from collections.abc import Iterable
from typing import Any, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey, MLDSA65PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from torchkem.age.key_text import checked_text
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
    """The public half of a SigningKey, for `trusted=`. It is safe to share, and `str()` gives its PEM.

    Get one from `signing_key.verifying_key`, `VerifyingKey.parse` or `VerifyingKey.load`.

    Attributes:
        fingerprint: "ml-dsa-65:" and the key's SHA-256 in hex, which is how error messages name it.
    """

    def __init__(self, public_key: bytes) -> None:
        self._key = MLDSA65PublicKey.from_public_bytes(public_key)
        self.fingerprint = f"{SCHEME}:{hashlib.sha256(public_key).hexdigest()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads one public key from its text.

        Args:
            text: A PEM block, as `str(key)` gives.

        Returns:
            The key.

        Raises:
            InvalidKeyError: The text is not exactly one public ML-DSA-65 key.

        Example:
            >>> key = torchkem.SigningKey.generate().verifying_key
            >>> torchkem.VerifyingKey.parse(str(key)) == key
            True
        """
        return cls.load(io.BytesIO(checked_text(text).encode()))

    @classmethod
    def load(cls, path: File, *, storage_options: Options = None) -> Self:
        """Reads one public key from a PEM or DER file.

        Args:
            path: A path, an fsspec URL or an open binary file.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Returns:
            The key.

        Raises:
            InvalidKeyError: The file is not exactly one public ML-DSA-65 key.
            OSError: The file cannot be read.

        Example:
            >>> torchkem.SigningKey.generate().verifying_key.save("trusted.pem")
            >>> torchkem.VerifyingKey.load("trusted.pem").fingerprint[:10]
            'ml-dsa-65:'
        """
        key, *others = cls.load_all(path, storage_options=storage_options)
        if others:
            raise InvalidKeyError(f"the file holds {1 + len(others)} keys. VerifyingKey.load_all reads them all.")
        return key

    @classmethod
    def load_all(cls, path: File, *, storage_options: Options = None) -> list[Self]:
        """Reads every public key in a file, which may hold several PEM blocks.

        Args:
            path, storage_options: As for `load`.

        Returns:
            A list of at least one key, in the file's order. `trusted=` takes it as it is.

        Raises:
            InvalidKeyError, OSError: As for `load`, except that several keys are fine.

        Example:
            >>> old, new = (torchkem.SigningKey.generate().verifying_key for _ in range(2))
            >>> with open("trusted.pem", "w") as file:
            ...     print(old, new, sep="", file=file)
            >>> torchkem.VerifyingKey.load_all("trusted.pem") == [old, new]
            True
        """
        from torchkem.key_files import signing  # which imports the ASN.1 library

        return list(map(cls, signing.load_public_keys(path, storage_options)))

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes the public key to a new file, as PEM.

        Args:
            path: A path or an fsspec URL.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Raises:
            FileExistsError: Something is already there. Nothing is ever overwritten.

        Example:
            >>> key = torchkem.SigningKey.generate().verifying_key
            >>> key.save("trusted.pem")
            >>> torchkem.VerifyingKey.load("trusted.pem") == key
            True
        """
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

    Make one with `SigningKey.generate`, or read one with `SigningKey.load`.

    Attributes:
        verifying_key: Its public half, which is all that readers need. They pass it as `trusted=`.
    """

    def __init__(self, seed: bytes) -> None:
        self._key = MLDSA65PrivateKey.from_seed_bytes(seed)
        self.verifying_key = VerifyingKey(self._key.public_key().public_bytes_raw())

    @classmethod
    @outside_graphs
    def generate(cls) -> Self:
        """Makes a new ML-DSA-65 key, with randomness from the operating system.

        Returns:
            The key. It is only in memory until you `save` it.

        Raises:
            RuntimeError: The call is being traced, exported or captured in a CUDA graph, which would reuse one key.

        Example:
            >>> key, identity = torchkem.SigningKey.generate(), torchkem.Identity.generate()
            >>> torchkem.save(torch.ones(2), "model.age", identity.recipient, signer=key)
            >>> torchkem.load("model.age", identity, trusted=key.verifying_key)
            tensor([1., 1.])
        """
        refuse_recording("SigningKey.generate")
        return cls(random_bytes(_SEED_BYTES))

    @classmethod
    def parse(cls, text: str, passphrase: Passphrase = None) -> Self:
        """Reads a secret key from its text.

        Args:
            text: A PEM block, as `secret_text` gives.
            passphrase: As for `load`.

        Returns:
            The key.

        Raises:
            InvalidKeyError: As for `load`.

        Example:
            >>> key = torchkem.SigningKey.generate()
            >>> torchkem.SigningKey.parse(key.secret_text()).verifying_key == key.verifying_key
            True
        """
        return cls.load(io.BytesIO(checked_text(text).encode()), passphrase)

    @classmethod
    def load(cls, path: File, passphrase: Passphrase = None, *, storage_options: Options = None) -> Self:
        """Reads a secret key from a PEM or DER file, such as `save` or OpenSSL writes.

        Args:
            path: A path, an fsspec URL or an open binary file.
            passphrase: For an encrypted key: a str, bytes, or a function that is called if one is needed.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Returns:
            The key.

        Raises:
            InvalidKeyError: It is not one secret ML-DSA-65 key with its seed, or the passphrase is wrong or missing.
            OSError: The file cannot be read.

        Example:
            >>> torchkem.SigningKey.generate().save("signer.pem")
            >>> torchkem.SigningKey.load("signer.pem").verifying_key.fingerprint[:10]
            'ml-dsa-65:'
        """
        from torchkem.key_files import signing

        return cls(signing.load_seed(path, passphrase, storage_options))

    def secret_text(self) -> str:
        """Gives the secret key as text, say for a secret store. Anyone who sees it can sign as you.

        Returns:
            The key as unencrypted PKCS#8 in PEM, which `SigningKey.parse` reads.

        Example:
            >>> key = torchkem.SigningKey.generate()
            >>> torchkem.SigningKey.parse(key.secret_text()).verifying_key == key.verifying_key
            True
        """
        return self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes the secret key, unencrypted, to a new PEM file. On a local path, only its owner can read it.

        Args:
            path: A path or an fsspec URL.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Raises:
            FileExistsError: Something is already there. Nothing is ever overwritten.

        Example:
            >>> key = torchkem.SigningKey.generate()
            >>> key.save("signer.pem")
            >>> torchkem.SigningKey.load("signer.pem").verifying_key == key.verifying_key
            True
        """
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
