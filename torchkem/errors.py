"""The exceptions that torchkem defines. No message holds a byte of a key."""

import re

# An age identity (but not a file named after a hex digest), a PEM block, or PKCS#8's base64 without its BEGIN line.
_SECRET_KEY = re.compile(
    r"(?i:age-(secret-key(-pq)?|plugin-\w{1,40})-1(?![0-9a-f]{20})[0-9a-z]{20}|-----begin [\w ]{0,20}private key)"
    r"|(M..CAQAw|MII...IBADA)[\w+/]{40}"
)

EMPTY = "the file is empty, or it is an open file that stands at its end and needs seek(0)."


class InvalidKeyError(ValueError):
    """A key fails the check that its standard demands, or its text or file is not that of a key of the kind wanted.

    A wrong or missing passphrase for a key file is this error too.
    """


class OtherKindError(InvalidKeyError):
    """Not damaged, but of no use here. A file of identities may hold such keys beside those that are."""


class DecryptionError(Exception):
    """An encrypted file cannot be opened. None of its unverified bytes were returned.

    Catch it to handle WrongKeyError, CorruptFileError and SignatureError alike.
    """


class WrongKeyError(DecryptionError):
    """The file was not encrypted to any of the keys given: no identity fits any of its recipients."""


class CorruptFileError(DecryptionError):
    """The file is damaged, cut short, past one of the format's limits, or not an encrypted (age) file at all."""


class SignatureError(DecryptionError):
    """`trusted` was given, and the file is not signed, is signed by another key, or was changed after signing."""


class ChangedFileError(SignatureError, CorruptFileError):
    """Damage to a file that should be signed."""


def holds_secret_key(text: str) -> bool:
    return _SECRET_KEY.search(text.replace("\0", "")) is not None  # the NULs of UTF-16


def printable(text: str) -> str:
    """Someone's text, fit for a log or a terminal: with control characters escaped, and never a secret key."""
    if holds_secret_key(text):
        return "<a secret key>"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_credentials(text: str) -> str:
    """With the password and the query taken out of each URL."""
    return re.sub(r"(://[^\s?]*)\?\w[\w-]*=[^\s'\"]*", r"\1", re.sub(r"(?<=://)[^/\s]*@", "", text))


def shown(value: object) -> str:
    return printable(str(value))


def quoted(value: object) -> str:
    """An argument that should be a name, for an error. Bytes and tensors may be keys, so only their type is shown."""
    if isinstance(value, str):
        return "<a secret key>" if holds_secret_key(value) else repr(value)
    return repr(value) if isinstance(value, int | float | None) else f"<{type(value).__name__}>"
