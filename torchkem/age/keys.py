"""Recipients, who hold public keys, and identities, who hold the secret ones."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeVar

from torchkem import key_input
from torchkem.age import classic, key_file, key_text, post_quantum
from torchkem.age.header import Stanza
from torchkem.age.key_text import PUBLIC, SECRET, storage_kem
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import EMPTY, InvalidKeyError, OtherKindError, holds_secret_key
from torchkem.host import random_bytes, to_bytes, to_tensor
from torchkem.kem.x_wing import X_WING
from torchkem.key_input import Passphrase
from torchkem.storage import File, Location, Options, Place, place_of
from torchkem.storage.place import not_a_path, path_of

Key = TypeVar("Key", "Recipient", "Identity")
AnyKey = TypeVar("AnyKey")
_Secret = post_quantum.SecretKey | post_quantum.ExternalKey | classic.X25519Key | classic.Passphrase

VARIABLES = "TORCHKEM_IDENTITY", "TORCHKEM_IDENTITY_FILE"


class _TextKey:
    """A key that has a text form. A file holds one to a line, or in a PEM block, or is one key in DER."""

    _skips_other_kinds: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads one key from its text. Call it on `Identity` for a secret key, and on `Recipient` for a public one.

        Args:
            text: An age key or a PEM block. It may also have blank lines and `#` comments.

        Returns:
            The key.

        Raises:
            InvalidKeyError: The text holds no key of this kind, several, or a damaged one.
            TypeError: `text` is not a str.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> torchkem.Recipient.parse(str(identity.recipient)) == identity.recipient
            True
        """
        key_text.refuse_path(text, "the text", f"{cls.__name__}.load reads a file.")
        return cls._only(cls._from_text(text, "the text"), "the text")

    @classmethod
    def load(cls, path: File, passphrase: Passphrase = None, *, storage_options: Options = None) -> Self:
        """Reads one key from a file. Call it on `Identity` for a secret key, and on `Recipient` for a public one.

        Args:
            path: A path, an fsspec URL or an open binary file. It holds the key as age text, PEM or DER.
            passphrase: For an encrypted key file: a str, bytes, or a function that is called if one is needed.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Returns:
            The key.

        Raises:
            InvalidKeyError: The file holds no key of this kind, several, or a damaged one; the passphrase is wrong or
                missing; or `path` is a key's text, which is for `parse`.
            OSError: The file cannot be read.

        Example:
            >>> torchkem.Identity.generate("ml-kem-768").save("key.txt")
            >>> torchkem.Identity.load("key.txt").scheme
            'ml-kem-768'
        """
        keys = cls.load_all(path, passphrase, storage_options=storage_options)
        return cls._only(keys, _name_of(cls._locate(path, storage_options)))

    @classmethod
    def load_all(cls, path: File, passphrase: Passphrase = None, *, storage_options: Options = None) -> list[Self]:
        """Reads every key in a file, which holds one to a line or a PEM block.

        `Identity.load_all` skips public keys, SSH keys and keys of age plugins. `Recipient.load_all` skips nothing.

        Args:
            path, passphrase, storage_options: As for `load`.

        Returns:
            A list of at least one key, in the file's order.

        Raises:
            InvalidKeyError, OSError: As for `load`, except that several keys are fine.

        Example:
            >>> team = [torchkem.Identity.generate().recipient for _ in range(2)]
            >>> with open("team.txt", "w") as file:
            ...     print(team[0], file=file)
            ...     print(team[1], file=file)
            >>> torchkem.Recipient.load_all("team.txt") == team
            True
        """
        file, ask = cls._locate(path, storage_options), key_input.on_demand(passphrase, "passphrase")
        try:
            if not (data := key_file.read(file, ask)):
                raise InvalidKeyError(f"it holds no key: {EMPTY}")
            if key_file.is_der(data):
                return [cls._from_pem(data, ask)]
        except InvalidKeyError as error:
            raise InvalidKeyError(f"{_name_of(file)}: {error}") from None
        return cls._from_text(key_input.text_of(data), _name_of(file), ask)

    @classmethod
    def _locate(cls, path: File, options: Options) -> File | Place:
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        advice = f"Use {cls.__name__}.parse."
        starts = (*(f"{prefix}1" for prefix in (*PUBLIC, *SECRET)), "-----begin ")
        if isinstance(path, str) and path.strip().lower().startswith(starts):
            raise not_a_path(advice)
        return place_of(path_of(path, advice), options)

    @classmethod
    def _from_text(cls, text: str, source: str, ask: Callable[[], bytes] | None = None) -> list[Self]:
        from_pem = partial(cls._from_pem, ask=ask or key_input.on_demand(None, "passphrase"))
        return key_text.parse(text, source, cls._from_line, from_pem, cls._skips_other_kinds)

    @classmethod
    def _from_pem(cls, data: bytes, ask: Callable[[], bytes]) -> Self:
        from torchkem.key_files.loading import parse_kem  # which imports the ASN.1 library

        kem, public_key, secret_key = parse_kem(data, ask)
        return cls._from_parts(kem.name, to_bytes(public_key), None if secret_key is None else to_bytes(secret_key))

    @classmethod
    def _from_parts(cls, scheme: str, public_key: bytes, secret_key: bytes | None) -> Self:
        raise NotImplementedError

    @classmethod
    def _from_line(cls, line: str) -> Self:
        raise NotImplementedError

    @classmethod
    def _only(cls, keys: list[Self], source: str) -> Self:
        if len(keys) > 1:
            raise InvalidKeyError(f"{source} holds {len(keys)} keys. {cls.__name__}.load_all reads a file of several.")
        return keys[0]


def _name_of(file: File | Place) -> str:
    return str(file) if isinstance(file, Place) else "the key file"


class Recipient(_TextKey):
    """A public key that files are encrypted to. It cannot open them, so it is safe to share. `str()` gives its text.

    Get one from `identity.recipient`, `Recipient.parse` or `Recipient.load`.
    """

    _skips_other_kinds = False  # or someone who is listed could not open the file

    def __init__(self, scheme: str, public_key: bytes) -> None:
        kem = storage_kem(scheme)
        self._key = post_quantum.type_of(kem.name)(kem, public_key)

    @property
    def scheme(self) -> str:
        """The name of the key's algorithm, a KEM such as "x-wing"."""
        return self._key.kem.name

    def wrap(self, file_key: bytes) -> Stanza:
        """This recipient's part of a file's header, under a new encapsulation."""
        return self._key.format(self.scheme, self._key.seal(file_key))

    @classmethod
    def _from_line(cls, line: str) -> Self:
        return cls(*key_text.decode(PUBLIC, line))

    @classmethod
    def _from_parts(cls, scheme: str, public_key: bytes, secret_key: bytes | None) -> Self:
        if secret_key is not None:
            raise InvalidKeyError(key_text.IS_SECRET)
        return cls(scheme, public_key)

    def __str__(self) -> str:
        return key_text.encode(PUBLIC, self.scheme, self._key.data)

    def __repr__(self) -> str:
        text = str(self)
        return f"<Recipient {self.scheme} {text[:16]}...{text[-8:]}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipient) and (self.scheme, self._key.data) == (other.scheme, other._key.data)

    def __hash__(self) -> int:
        return hash(self._key.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipient.parse, (str(self),)


class Identity(_TextKey):
    """A secret key that opens files. Its `str` and `repr` hide the secret; its pickle holds it.

    Make one with `Identity.generate`, or read one with `Identity.load`. Files are encrypted to its `recipient`.
    """

    _skips_other_kinds = True
    _key: _Secret
    _recipient: Recipient | None = None

    def __init__(self, recipient: Recipient, secret: bytes | Callable[[bytes], bytes]) -> None:
        self._recipient, public = recipient, recipient._key
        self._key = (
            post_quantum.ExternalKey(public, secret) if callable(secret) else post_quantum.SecretKey(public, secret)
        )

    @classmethod
    def _of(cls, key: _Secret, recipient: Recipient | None = None) -> Self:
        identity = cls.__new__(cls)
        identity._key, identity._recipient = key, recipient
        return identity

    @classmethod
    def generate(cls, scheme: str = X_WING) -> Self:
        """Makes a new secret key, with randomness from the operating system.

        Args:
            scheme: The key's algorithm: "x-wing", or a name from `schemes()` of ML-KEM, NTRU, Saber or FrodoKEM. The
                `age` command can use X-Wing keys, and no others. A research scheme gives a UserWarning.

        Returns:
            The identity. It is only in memory until you `save` it.

        Raises:
            ValueError: The scheme is unknown, or is not fit to encrypt files.
            RuntimeError: The call is being traced, exported or captured in a CUDA graph, which would reuse one key.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> identity.scheme, str(identity.recipient)[:7]
            ('x-wing', 'age1pq1')
        """
        identity = cls._drawn(scheme)
        if storage_kem(scheme).status == "research":
            advice = "Use x-wing or ML-KEM for data that must stay secret."
            warnings.warn(f"{identity.scheme} is a research scheme, not a standard. {advice}", stacklevel=2)
        return identity

    @classmethod
    @outside_graphs
    def _drawn(cls, scheme: str) -> Self:
        refuse_recording("Identity.generate")
        return cls._from_coins(scheme, random_bytes(storage_kem(scheme).keygen_coin_bytes))

    @classmethod
    def from_env(cls) -> list[Self]:
        """Reads secret keys from the environment.

        Returns:
            A list: the keys whose text is in TORCHKEM_IDENTITY, then those in the file named by TORCHKEM_IDENTITY_FILE.

        Raises:
            InvalidKeyError: Neither variable is set, or one does not give a secret key.
            OSError: The file cannot be read.

        Example:
            >>> import os
            >>> os.environ["TORCHKEM_IDENTITY"] = torchkem.Identity.generate().secret_text()
            >>> [identity.scheme for identity in torchkem.Identity.from_env()]
            ['x-wing']
        """
        text, path = (os.environ.get(name, "") for name in VARIABLES)
        if not text and not path:
            raise InvalidKeyError(f"no identity: set {VARIABLES[1]} to a key file, or {VARIABLES[0]} to a key's text.")
        if holds_secret_key(path):
            raise InvalidKeyError(f"{VARIABLES[1]} takes a file's path. A key's text goes in {VARIABLES[0]}.")
        key_text.refuse_path(text, VARIABLES[0], f"A path goes in {VARIABLES[1]}.")
        return (cls._from_text(text, VARIABLES[0]) if text else []) + (cls.load_all(path) if path else [])

    @classmethod
    def from_passphrase(cls, text: str | bytes) -> Self:
        """Makes an identity that opens files which `age -p` wrote, so that `rekey` can move them to a key.

        Args:
            text: The passphrase. A str is taken as UTF-8.

        Returns:
            An identity that only decrypts: it has no recipient, and cannot be saved.

        Raises:
            InvalidKeyError: The passphrase is empty.
            TypeError: It is neither a str nor bytes.

        Example:
            >>> torchkem.Identity.from_passphrase("an old passphrase")
            <Identity scrypt>
        """
        if not (secret := key_input.encoded(text, "a passphrase")):
            raise InvalidKeyError("the passphrase is empty.")
        return cls._of(classic.Passphrase(secret))

    @classmethod
    def external(
        cls, recipient: Recipient, decapsulate: Callable[[bytes], bytes], max_calls: int | None = None
    ) -> Self:
        """Makes an identity whose secret is kept elsewhere, as in a key management service (KMS).

        Args:
            recipient: The key's public half, such as `Recipient.load("kms.der")`.
            decapsulate: A function from a KEM ciphertext's bytes to its shared secret's. To open a file, it is called
                for each of the file's recipients of this scheme until one fits.
            max_calls: The most calls for one file, or None for no limit. A file that needs more is a WrongKeyError.

        Returns:
            An identity that opens files as any other does, but has no `secret_text` and cannot be saved.

        Raises:
            TypeError: `recipient` is not a Recipient, or `decapsulate` cannot be called.
            ValueError: `max_calls` is neither a positive int nor None.

        Example:
            >>> from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
            >>> from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
            >>> kms = MLKEM768PrivateKey.generate()  # stands in for the service
            >>> pem = kms.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
            >>> identity = torchkem.Identity.external(torchkem.Recipient.parse(pem), kms.decapsulate, max_calls=1)
            >>> torchkem.unseal(torchkem.seal(torch.ones(2), identity.recipient), identity)
            tensor([1., 1.])
        """
        if not isinstance(recipient, Recipient) or not callable(decapsulate):
            got = f"{type(recipient).__name__} and {type(decapsulate).__name__}"
            raise TypeError(f"Identity.external takes a Recipient and a function, got {got}.")
        if max_calls is not None and (type(max_calls) is not int or max_calls < 1):
            raise ValueError("max_calls must be a positive int, or None for no limit.")
        return cls._of(post_quantum.ExternalKey(recipient._key, decapsulate, max_calls), recipient)

    @property
    def scheme(self) -> str:
        """The name of the key's algorithm: a KEM's, "X25519" for a classic age key, or "scrypt" for a passphrase."""
        return self._key.scheme

    @property
    def recipient(self) -> Recipient:
        """The public key to encrypt to. A classic age key or a passphrase has none, and raises InvalidKeyError."""
        if self._recipient is None:
            raise InvalidKeyError(
                f"this identity ({self.scheme}) only opens older files: it is not post-quantum, or not a key, so "
                f"nothing is encrypted to it. {key_text.MAKE_ONE}"
            )
        return self._recipient

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        """The file key, if one of a header's stanzas is for this identity."""
        return self._key.unwrap(stanzas)

    def secret_text(self) -> str:
        """Gives the secret key as text, say for a secret store. Anyone who sees it can open the key's files.

        Returns:
            A line of a key file, which `Identity.parse` reads.

        Raises:
            TypeError: The identity is external, a passphrase, or an ML-KEM key from a PEM or DER file.

        Example:
            >>> torchkem.Identity.generate().secret_text()[:18]
            'AGE-SECRET-KEY-PQ-'
        """
        return self._key.text()

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes the secret key, unencrypted, to a new file. On a local path, only its owner can read it.

        Args:
            path: A path or an fsspec URL.
            storage_options: Options for the URL's fsspec file system. A path ignores them.

        Raises:
            FileExistsError: Something is already there. Nothing is ever overwritten.
            TypeError: The identity has no `secret_text`.

        Example:
            >>> identity = torchkem.Identity.generate()
            >>> identity.save("key.txt")
            >>> torchkem.Identity.load("key.txt").recipient == identity.recipient
            True
        """
        place_of(path, storage_options).create(self._file_text().encode())

    def _file_text(self) -> str:
        public = f"# public key: {self._recipient}\n" if self._recipient else ""
        return f"# created: {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}\n{public}{self.secret_text()}\n"

    @classmethod
    def _from_coins(cls, scheme: str, coins: bytes) -> Self:
        kem = storage_kem(scheme)
        if len(coins) != kem.keygen_coin_bytes:
            raise InvalidKeyError(f"{kem.name} identities have {kem.keygen_coin_bytes} bytes, not {len(coins)}.")
        return cls._from_parts(kem.name, to_bytes(kem.keygen(coins=to_tensor(coins)).public_key), coins)

    @classmethod
    def _from_line(cls, line: str) -> Self:
        if secret := key_text.data_after(key_text.CLASSIC, line):
            return cls._of(classic.X25519Key(secret))
        return cls._from_coins(*key_text.decode(SECRET, line))

    @classmethod
    def _from_parts(cls, scheme: str, public_key: bytes, secret_key: bytes | None) -> Self:
        if secret_key is None:
            raise OtherKindError(key_text.IS_PUBLIC)
        return cls(Recipient(scheme, public_key), secret_key)

    def __repr__(self) -> str:
        return f"<Identity of {self._recipient!r}>" if self._recipient else f"<Identity {self.scheme}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """In public names, which later releases keep."""
        match key := self._key:
            case post_quantum.SecretKey():
                return Identity, (self._recipient, key.secret)
            case post_quantum.ExternalKey():
                return Identity.external, (self._recipient, key.decapsulate, key.max_calls)
            case classic.Passphrase():
                return Identity.from_passphrase, (key.secret,)
        return Identity.parse, (key.text(),)


def one_or_several(keys: object, kind: type[AnyKey]) -> list[AnyKey]:
    """An argument that takes keys, as a list."""
    found: list[Any] = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    name = kind.__name__
    if not found:
        raise ValueError(f"at least one {name} is needed, got none.")
    for key in found:
        if isinstance(key, kind):
            continue
        if isinstance(key, Recipient) and kind is Identity:
            raise TypeError(
                "got a Recipient, a public key, which cannot decrypt. Pass the Identity that belongs to it."
            )
        if isinstance(key, Identity) and kind is Recipient:
            raise TypeError("got an Identity, where a public key is wanted. Pass identity.recipient.")
        raise TypeError(f"expected one {name} or several, got {type(key).__name__}. Use {name}.load or {name}.parse.")
    return found
