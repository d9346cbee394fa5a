"""What every reader of key files starts with: the file's bytes, their text, and a passphrase."""

import json
import re
from collections.abc import Callable

from torchkem import storage
from torchkem.errors import InvalidKeyError

Passphrase = str | bytes | Callable[[], str | bytes] | None


def read(file: storage.File | storage.Place, limit: int) -> bytes:
    with storage.open_source(file) as source:
        data = source.read_bytes(0, limit + 1)
    if len(data) > limit:
        raise InvalidKeyError(f"this is not a key file: it is over the limit of {limit >> 20} MiB.")
    return data


def text_of(data: bytes) -> str:
    """UTF-8 or UTF-16. Keys are ASCII, so any other encoding spoils only comments."""
    return data.decode(json.detect_encoding(data), errors="replace")


def plain(text: str) -> str:
    """With LF for each line end, and without what an editor or a web page adds unseen, such as a byte-order mark."""
    return re.sub(r"[^\w\t\n -~]", "", re.sub(r"\r\n?", "\n", text))


def encoded(passphrase: object, name: str) -> bytes:
    if not isinstance(passphrase, str | bytes | bytearray):
        raise TypeError(f"{name} must be a str or bytes, got {type(passphrase).__name__}.")
    return passphrase.encode(errors="surrogateescape") if isinstance(passphrase, str) else bytes(passphrase)


def on_demand(passphrase: Passphrase, name: str) -> Callable[[], bytes]:
    """For a file that may turn out to need none. `name` is the argument's."""
    if callable(passphrase):
        return lambda: encoded(passphrase(), name)
    given = None if passphrase is None else encoded(passphrase, name)

    def get() -> bytes:
        if given is None:
            raise InvalidKeyError(f"the key is encrypted with a passphrase. Pass it as {name}=.")
        return given

    return get


def wrong_passphrase(given: bytes) -> InvalidKeyError:
    hint = " The one given ends in a line break." if given.endswith((b"\n", b"\r")) else ""
    return InvalidKeyError(f"the passphrase is wrong, or the key is damaged.{hint}")
