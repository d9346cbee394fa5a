"""Keys as text. No message repeats any of the text, which may be a secret."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torchkem import kem
from torchkem.age import bech32
from torchkem.errors import InvalidKeyError, OtherKindError
from torchkem.kem.x_wing import X_WING
from torchkem.key_input import plain

MAX_KEY_CHARACTERS = 64 << 10

Key = TypeVar("Key")


class Prefixes(NamedTuple):
    x_wing: str
    other: str  # the data starts with the length of the scheme's name, and the name


PUBLIC = Prefixes("age1pq", "age1torchkem")
SECRET = Prefixes("age-secret-key-pq-", "age-plugin-torchkem-")
CLASSIC = "age-secret-key-"

MAKE_ONE = "Make a post-quantum key with `torchkem keygen` or `age-keygen -pq`."
IS_PUBLIC = "this is a public key, which cannot decrypt. Use the identity that belongs to it."
IS_SECRET = "this is a secret key, where a public one is wanted. `torchkem keygen -y FILE` prints its public key."

_KEY_START = re.compile(r"age1\w{20}|age-secret-key-|age-plugin-")
_SSH = r"ssh-|ecdsa-|sk-(ssh|ecdsa)-"
_BLOCK = r"-----BEGIN [^-]*+-----[^-]*+-----END [^-]*+-----(?=[ \t]*(?:#|$))"
# A PEM block, or a line less its comment and the words that keygen prints before a public key.
_ENTRY = re.compile(rf"(?im)^[ \t]*+(?:({_BLOCK})|(?:public key:)?+([^#\n]+))")
_PATH = re.compile(r"(?i)(?!age1pq1|age-secret-key-)([\w./-]{1,40}|(~|\.*|\w+:/?)[/\\].*|\S+\.\w{1,8})")

# What else people pass as a key, by how it starts.
_OTHER_KINDS = {
    r"age1(pq|torchkem)1": IS_PUBLIC,
    r"age-(secret-key(-pq)?|plugin-torchkem)-1": IS_SECRET,
    r"age1[^1]*$": f"this is a classic X25519 age key, which is not post-quantum. {MAKE_ONE}",
    r"age-plugin-|age1": f"this key belongs to an age plugin. {MAKE_ONE}",
    _SSH: f"this is an SSH key. {MAKE_ONE}",
}
_MISTAKES = {
    rf".+({_KEY_START.pattern})": "the key has other text before it, such as a quote or a name. Remove that.",
    r"age-encryption\.org/": "this is an encrypted file, not a key.",
    r".*-----begin ": "this PEM block is cut short, or has other text on its lines.",
    r"mii[\w+/]{60}": "this is base64 with no -----BEGIN line. Decode it, or add a PEM file's first and last lines.",
    r"version https://git-lfs": "this is a Git LFS pointer, not a key. Run `git lfs pull`.",
    r"": f"this is not an age key. {MAKE_ONE}",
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


def decode(prefixes: Prefixes, line: str) -> tuple[str, bytes]:
    """The scheme's name and the key's bytes, from a line in lower case."""
    if data := data_after(prefixes.x_wing, line):
        return X_WING, data
    if data := data_after(prefixes.other, line):
        name, key = data[1 : 1 + data[0]], data[1 + data[0] :]
        if name == X_WING.encode() or name not in map(str.encode, kem.schemes()):
            raise OtherKindError("the key is for a scheme that this torchkem does not have. Upgrade torchkem.")
        return name.decode(), key
    start, advice = next(pair for pair in (_OTHER_KINDS | _MISTAKES).items() if re.match(pair[0], line))
    raise (OtherKindError if start in _OTHER_KINDS else InvalidKeyError)(advice)


def data_after(prefix: str, line: str) -> bytes | None:
    """None if the line has another prefix."""
    if not line.startswith(prefix + "1"):
        return None
    if not (rest := line[len(prefix) + 1 :]).isalnum() and rest:
        raise InvalidKeyError("the key has a space or other text in it or after it. Put each key alone on its line.")
    if not (data := bech32.decode(prefix, rest)):
        raise InvalidKeyError("the key is mistyped or cut short: its checksum is wrong. Copy it again, on one line.")
    return data


def checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a key's text must be a str, got {type(text).__name__}.")
    return text


def refuse_path(text: str, source: str, advice: str) -> None:
    if len(checked_text(text)) < 4096 and _PATH.fullmatch(text.strip()):
        raise InvalidKeyError(f"{source} is not an age key, and looks like a file's path. {advice}")


def parse(
    text: str, source: str, from_line: Callable[[str], Key], from_pem: Callable[[bytes], Key], skip_others: bool
) -> list[Key]:
    """A key from each line and PEM block. There is at least one."""
    text = plain(text)

    def at(entry: re.Match[str], error: ValueError) -> InvalidKeyError:
        return InvalidKeyError(f"{source}, line {text.count(chr(10), 0, entry.start()) + 1}: {error}")

    # OpenSSL describes a key beside its block.
    has_block = re.search(r"(?im)^[ \t]*-----END ", text) is not None
    keys: list[Key] = []
    skipped: InvalidKeyError | None = None
    for entry in _ENTRY.finditer(text):
        block, line = entry[1], (entry[2] or "").strip().lower()
        try:
            if len(entry[0]) > MAX_KEY_CHARACTERS:
                raise InvalidKeyError(f"this is not an age key: it is over {MAX_KEY_CHARACTERS} characters long.")
            if block:
                keys.append(from_pem(block.encode()))
            elif line and (not has_block or re.search(rf"{_KEY_START.pattern}|^({_SSH})|-----begin ", line)):
                keys.append(from_line(line))
        except ValueError as error:
            if not (skip_others and isinstance(error, OtherKindError)):
                raise at(entry, error) from None
            skipped = skipped or at(entry, error)
    if keys:
        return keys
    if not skipped and _KEY_START.search(text.lower()):
        raise InvalidKeyError(f"{source} has a key only inside a comment. Were its line ends lost, or spelled as \\n?")
    raise skipped or InvalidKeyError(f"{source} holds no key. {MAKE_ONE}")
