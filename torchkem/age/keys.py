"""Recipients, who hold public keys, and identities, who hold the secret ones."""

import os
import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from torchkem.age import key_text
from torchkem.age.host import random_bytes, take_rows, to_bytes, to_rows, to_tensor
from torchkem.age.key_text import PUBLIC, SECRET, X_WING, storage_kem
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import InvalidKeyError, holds_secret_key
from torchkem.kem import Decapsulator
from torchkem.storage import Location, Options, Place, place_of
from torchkem.storage.place import not_a_path, path_of

Key = TypeVar("Key", "Recipient", "Identity")

VARIABLES = "TORCHKEM_IDENTITY", "TORCHKEM_IDENTITY_FILE"

_P = 2**255 - 19
_ORDER_8 = 0xB8495F16056286FDB1329CEB8D09DA6AC49FF1FAE35616AEB8413B7C7AEBE0
LOW_ORDER_POINTS = {0, 1, _P - 1, _ORDER_8, pow(_ORDER_8, -1, _P)}  # on the curve and on its twist


def has_low_order(x_wing_value: bytes) -> bool:
    """Whether this public key or ciphertext ends in a point that X25519 always takes to zero."""
    return int.from_bytes(x_wing_value[-32:], "little") % 2**255 % _P in LOW_ORDER_POINTS


class _TextKey:
    """A key that has a text form, of which a file holds one to a line."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """The one key in `text`, which may also have blank lines and comments."""
        return cls._only(key_text.parse_lines(text, cls._from_line, "the text"), "the text")

    @classmethod
    def load(cls, path: Location, *, storage_options: Options = None) -> Self:
        """The one key in a file, at a path or a URL."""
        return cls._only(cls.load_all(path, storage_options=storage_options), str(cls._place(path, storage_options)))

    @classmethod
    def load_all(cls, path: Location, *, storage_options: Options = None) -> list[Self]:
        """Every key in a file, at a path or a URL."""
        place = cls._place(path, storage_options)
        return key_text.parse_lines(key_text.read_file(place), cls._from_line, str(place))

    @classmethod
    def _place(cls, path: Location, options: Options) -> Place:
        advice = f"Use {cls.__name__}.parse."
        name = path_of(path, advice)
        if isinstance(path, str) and path.strip().lower().startswith(tuple(f"{p}1" for p in (*PUBLIC, *SECRET))):
            raise not_a_path(advice)
        return place_of(name, options)

    @classmethod
    def _from_line(cls, line: str) -> Self:
        raise NotImplementedError

    @classmethod
    def _only(cls, keys: list[Self], source: str) -> Self:
        if len(keys) > 1:
            raise InvalidKeyError(f"{source} holds {len(keys)} keys. {cls.__name__}.load_all reads a file of several.")
        return keys[0]


class Recipient(_TextKey):
    """A public key that files are encrypted to. `str()` gives its text."""

    def __init__(self, scheme: str, public_key: bytes) -> None:
        self._kem = kem = storage_kem(scheme)
        if len(public_key) != kem.public_key_bytes:
            raise InvalidKeyError(f"{kem.name} public keys have {kem.public_key_bytes} bytes, not {len(public_key)}.")
        if not kem.is_valid_public_key(to_tensor(public_key)) or (kem.name == X_WING and has_low_order(public_key)):
            raise InvalidKeyError(f"this is not a valid {kem.name} public key. Ask its owner for a new one.")
        self._public_key = public_key

    @classmethod
    def _from_line(cls, line: str) -> Self:
        return cls(*key_text.decode(PUBLIC, line))

    def __str__(self) -> str:
        return key_text.encode(PUBLIC, self._kem.name, self._public_key)

    def __repr__(self) -> str:
        text = str(self)
        return f"<Recipient {self._kem.name} {text[:16]}...{text[-8:]}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipient) and (self._kem.name, self._public_key) == (
            other._kem.name,
            other._public_key,
        )

    def __hash__(self) -> int:
        return hash(self._public_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipient.parse, (str(self),)


class Identity(_TextKey):
    """A secret key that opens files. Its `str` and `repr` hide the secret; its pickle holds it."""

    def __init__(self, recipient: Recipient, secret: bytes | Callable[[bytes], bytes]) -> None:
        self._recipient = recipient
        self._secret = secret  # the keygen coins, or what decapsulates for a key that is kept elsewhere
        self._prepared: Decapsulator | None = None

    @classmethod
    def generate(cls, scheme: str = X_WING) -> Self:
        """A new key. The `age` command can use X-Wing keys, and no others. A research scheme gives a warning."""
        identity = cls._drawn(scheme)
        if (kem := identity._recipient._kem).status == "research":
            advice = "Use x-wing or ML-KEM for data that must stay secret."
            warnings.warn(f"{kem.name} is a research scheme, not a standard. {advice}", stacklevel=2)
        return identity

    @classmethod
    @outside_graphs
    def _drawn(cls, scheme: str) -> Self:
        refuse_recording("Identity.generate")
        return cls._from_coins(scheme, random_bytes(storage_kem(scheme).keygen_coin_bytes))

    @classmethod
    def from_env(cls) -> list[Self]:
        """The keys in TORCHKEM_IDENTITY, which holds their text, and in the file that TORCHKEM_IDENTITY_FILE names."""
        text, path = (os.environ.get(name, "") for name in VARIABLES)
        if not text and not path:
            raise InvalidKeyError(f"no identity: set {VARIABLES[1]} to a key file, or {VARIABLES[0]} to a key's text.")
        if holds_secret_key(path):
            raise InvalidKeyError(f"{VARIABLES[1]} takes a file's path. A key's text goes in {VARIABLES[0]}.")
        found = key_text.parse_lines(text, cls._from_line, VARIABLES[0]) if text else []
        return found + (cls.load_all(path) if path else [])

    @classmethod
    def external(cls, recipient: Recipient, decapsulate: Callable[[bytes], bytes]) -> Self:
        """A key kept elsewhere, as in a KMS. `decapsulate` takes a KEM ciphertext and returns its shared secret."""
        if not isinstance(recipient, Recipient) or not callable(decapsulate):
            got = f"{type(recipient).__name__} and {type(decapsulate).__name__}"
            raise TypeError(f"Identity.external takes a Recipient and a function, got {got}.")
        return cls(recipient, decapsulate)

    @property
    def recipient(self) -> Recipient:
        return self._recipient

    def secret_text(self) -> str:
        """The secret key, as a line of a key file."""
        if callable(self._secret):
            raise TypeError("an external identity's secret is kept elsewhere, so it has no text.")
        return key_text.encode(SECRET, self._recipient._kem.name, self._secret).upper()

    def save(self, path: Location, *, storage_options: Options = None) -> None:
        """Writes a key file that only its owner can read. Raises FileExistsError rather than overwrite anything."""
        place_of(path, storage_options).create_private(self._file_text().encode())

    def _file_text(self) -> str:
        created = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return f"# created: {created}\n# public key: {self._recipient}\n{self.secret_text()}\n"

    def _shared_secrets(self, ciphertexts: list[bytes]) -> Iterable[bytes]:
        kem = self._recipient._kem
        if callable(self._secret):
            # Lazily, since each call may cross a network.
            return (_checked(self._secret(ciphertext), kem.shared_secret_bytes) for ciphertext in ciphertexts)
        if self._prepared is None:  # no cached_property, whose lock a forked child could find taken
            self._prepared = kem.decapsulator(kem.keygen(coins=to_tensor(self._secret)).secret_key)
        return take_rows(self._prepared(to_rows(ciphertexts)))

    @classmethod
    def _from_coins(cls, scheme: str, coins: bytes) -> Self:
        kem = storage_kem(scheme)
        if len(coins) != kem.keygen_coin_bytes:
            raise InvalidKeyError(f"{kem.name} identities have {kem.keygen_coin_bytes} bytes, not {len(coins)}.")
        return cls(Recipient(kem.name, to_bytes(kem.keygen(coins=to_tensor(coins)).public_key)), coins)

    @classmethod
    def _from_line(cls, line: str) -> Self:
        return cls._from_coins(*key_text.decode(SECRET, line))

    def __repr__(self) -> str:
        return f"<Identity of {self._recipient!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if callable(self._secret):
            return Identity.external, (self._recipient, self._secret)
        return Identity.parse, (self.secret_text(),)


def _checked(secret: object, size: int) -> bytes:
    if not isinstance(secret, bytes | bytearray | memoryview):
        raise TypeError(f"an external identity's decapsulate must return bytes, got {type(secret).__name__}.")
    if len(secret) != size:
        raise ValueError(f"an external identity's decapsulate must return {size} bytes, got {len(secret)}.")
    return bytes(secret)


def one_or_several(keys: object, kind: type[Key]) -> list[Key]:
    """The argument that takes recipients or identities, as a list."""
    found: list[Any] = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    name = kind.__name__
    if not found:
        raise ValueError(f"at least one {name} is needed, got none.")
    for key in found:
        if isinstance(key, kind):
            continue
        if isinstance(key, Recipient):
            raise TypeError(
                "got a Recipient, a public key, which cannot decrypt. Pass the Identity that belongs to it."
            )
        if isinstance(key, Identity):
            raise TypeError("got an Identity, where a public key is wanted. Pass identity.recipient.")
        raise TypeError(f"expected one {name} or several, got {type(key).__name__}. Use {name}.load or {name}.parse.")
    return found
