"""Keys as text, and files of them. No message repeats any of the text, which may be a secret."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torchkem import kem
from torchkem.age import bech32
from torchkem.errors import InvalidKeyError, holds_secret_key
from torchkem.storage import File, Place

X_WING = "x-wing"
MAX_FILE_BYTES = 16 << 20
MAX_KEY_CHARACTERS = 64 << 10

Key = TypeVar("Key")


class Prefixes(NamedTuple):
    x_wing: str
    other: str  # the data starts with the length of the scheme's name, and the name


PUBLIC = Prefixes("age1pq", "age1torchkem")
SECRET = Prefixes("age-secret-key-pq-", "age-plugin-torchkem-")

# ML-KEM, X-Wing, and a key under a passphrase.
_DER_OIDS = [bytes.fromhex(oid) for oid in ("6086480165030404", "2b0601040183e62d81c87a", "2a864886f70d01050d")]

_MAKE_ONE = "Make a post-quantum key with `torchkem keygen` or `age-keygen -pq`."

# What else people pass as a key, by how it starts.
_MISTAKES = {
    r"age1(pq|torchkem)1": "this is a public key, which cannot decrypt. "
    "Use the identity that belongs to it, which starts with AGE-SECRET-KEY-PQ- or AGE-PLUGIN-TORCHKEM-.",
    r"age-(secret-key-pq|plugin-torchkem)-1": "this is a secret key, where a public one is wanted. "
    "Use the key file's `# public key:` line, or Identity.recipient.",
    r"age-secret-key-1|age1[^1]*$": f"this is a classic X25519 age key, which is not post-quantum. {_MAKE_ONE}",
    r"age-plugin-|age1": f"this key belongs to an age plugin. {_MAKE_ONE}",
    r"age-encryption\.org/|-----begin age": "this is an encrypted file, not a key. "
    "If it is a key file under a passphrase, decrypt it with `age -d` first.",
    r"ssh-|-----begin": f"this is an SSH or PEM key. {_MAKE_ONE} "
    "A PEM key of ML-KEM is for load_key and `torchkem keygen --format pem -y`.",
    r"version https://git-lfs": "this is a Git LFS pointer, not a key. Run `git lfs pull`.",
    r"": f"this is not an age key. {_MAKE_ONE}",
}


def storage_kem(name: str) -> kem.KEM:
    """The KEM of this name, if files may be encrypted with it."""
    found = kem.get(name)
    if (reason := found._scheme.unfit_for_files) is not None:
        raise ValueError(
            f"{found.name} cannot encrypt files: {reason}, and stored data must stay safe and readable for years. "
            "Use x-wing or ML-KEM."
        )
    return found


def encode(prefixes: Prefixes, scheme: str, key: bytes) -> str:
    if scheme == X_WING:
        return bech32.encode(prefixes.x_wing, key)
    return bech32.encode(prefixes.other, bytes([len(scheme)]) + scheme.encode() + key)


def decode(prefixes: Prefixes, text: str) -> tuple[str, bytes]:
    """The scheme's name and the key's bytes."""
    if len(text) > MAX_KEY_CHARACTERS:
        raise InvalidKeyError(f"this is not an age key: it is over {MAX_KEY_CHARACTERS} characters long.")
    text = text.lower()
    prefix = next((prefix for prefix in prefixes if text.startswith(prefix + "1")), None)
    if prefix is None:
        raise InvalidKeyError(next(advice for start, advice in _MISTAKES.items() if re.match(start, text)))
    data = bech32.decode(prefix, text[len(prefix) + 1 :])
    if not data:
        raise InvalidKeyError("the key is mistyped or cut short: its checksum is wrong. Copy it again, on one line.")
    if prefix == prefixes.x_wing:
        return X_WING, data
    name, key = data[1 : 1 + data[0]], data[1 + data[0] :]
    if name == X_WING.encode() or name not in map(str.encode, kem.schemes()):
        raise InvalidKeyError("the key is for a scheme that this torchkem does not have. Upgrade torchkem.")
    return name.decode(), key


def read_file(path: Place) -> str:
    with path.reading() as source:
        data = source.read_bytes(0, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidKeyError(f"{path} is not a key file: it is over {MAX_FILE_BYTES >> 20} MiB.")
    return ascii_text(data)


def ascii_text(data: bytes) -> str:
    """Keys are ASCII, so dropping the rest reads UTF-8 and UTF-16 alike, with or without a byte-order mark."""
    return data.replace(b"\0", b"").decode("ascii", errors="ignore")


def parse_lines(text: str, parse: Callable[[str], Key], source: str) -> list[Key]:
    """A key from each line, but for blank lines and comments. There is at least one."""
    if not isinstance(text, str):
        raise TypeError(f"a key's text must be a str, got {type(text).__name__}.")
    keys = []
    for number, line in enumerate(text.splitlines(), start=1):
        line = line.removeprefix("\ufeff").strip()
        if line and not line.startswith("#"):
            try:
                keys.append(parse(line))
            except ValueError as error:
                raise InvalidKeyError(f"{source}, line {number}: {error}") from None
    if not keys:
        raise InvalidKeyError(f"{source} holds no key. {_MAKE_ONE}")
    return keys


def refuse_to_replace_keys(file: File | Place) -> None:
    """Comes before writing, since the file that is there may be the only way to open what is written."""
    if isinstance(file, Place) and file.size() is not None and _holds_keys(file):
        raise ValueError(f"{file} is a key file, which is never overwritten.")


def _holds_keys(path: Place) -> bool:
    """Whether this is a file of keys, public or secret: age's, PEM, or DER that `load_key` reads."""
    with path.reading(cached=False) as source:
        start = source.read_bytes(0, 4 * MAX_KEY_CHARACTERS)
        if start.startswith(b"age-encryption.org/"):  # whose base64 might start a line with anything
            return False
        # Whatever is small enough to load is searched whole.
        rest = b"" if source.has_at_least(MAX_FILE_BYTES + 1) else source.read_bytes(len(start), MAX_FILE_BYTES)
    if holds_secret_key(ascii_text(start + rest)):
        return True
    line = rb"(?im)(^|\r)[^\w\n]{0,8}(age1\w{50}|age-secret-key-|age-plugin-|-----BEGIN [A-Z ]{0,20}KEY-----)"
    is_der = start.startswith(b"\x30") and any(oid in start[:32] for oid in _DER_OIDS)
    return is_der or re.search(line, start.replace(b"\0", b"")) is not None
