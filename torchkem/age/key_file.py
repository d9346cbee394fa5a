"""Files of keys: opening one that is under a passphrase, and never overwriting one."""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from torchkem import key_input, storage
from torchkem.age import armor, stanzas
from torchkem.age.classic import Passphrase
from torchkem.age.decrypt import Decryptor
from torchkem.age.key_text import MAX_KEY_CHARACTERS
from torchkem.errors import CorruptFileError, InvalidKeyError, WrongKeyError, holds_secret_key
from torchkem.host import to_bytes
from torchkem.memory import CPU
from torchkem.storage import File, Place

MAX_FILE_BYTES = 16 << 20

_START_BYTES = 4 * MAX_KEY_CHARACTERS
# ML-KEM, ML-DSA, X-Wing, and a key under a passphrase.
_DER_OIDS = ["6086480165030404", "6086480165030403", "2b0601040183e62d81c87a", "2a864886f70d01050d"]
_KEY_LINE = re.compile(
    rb"(?im)(^|\r)[^\w\n]{0,8}((public key: )?age1\w{50}|age-secret-key-|age-plugin-|-----BEGIN [A-Z ]{0,20}KEY-----)"
)


def read(file: File | Place, passphrase: Callable[[], bytes]) -> bytes:
    """What the file holds, decrypted if `age -p` wrote it."""
    data = key_input.read(file, MAX_FILE_BYTES)
    if not (encrypted := _as_age_file(data)):
        return data
    try:
        if not _has_passphrase(encrypted):
            raise InvalidKeyError("this is an encrypted file, not a key. Check the arguments.")
        return _decrypted(encrypted, [Passphrase(given := passphrase())])
    except WrongKeyError:
        raise key_input.wrong_passphrase(given) from None
    except CorruptFileError as error:
        raise InvalidKeyError(f"this is an encrypted file, and {error}") from None


def is_der(data: bytes) -> bool:
    return data.startswith(b"\x30")  # a SEQUENCE. No key's text starts with "0"


def _has_passphrase(data: bytes) -> bool:
    with storage.open_source(io.BytesIO(data)) as source:
        return armor.read_header(source)[1].stanzas[0].kind == Passphrase.scheme


def _decrypted(data: bytes, identities: Sequence[stanzas.Unwrapper]) -> bytes:
    with storage.open_source(io.BytesIO(data)) as source:
        return b"".join(map(to_bytes, Decryptor(source, identities, CPU).windows()))


def _as_age_file(data: bytes) -> bytes | None:
    """Armor is text, so it may have been saved in any encoding."""
    return data if armor.is_age(data) or armor.is_age(data := key_input.text_of(data).encode()) else None


def refuse_to_replace_keys(file: File | Place, identities: Sequence[stanzas.Unwrapper] = ()) -> None:
    """Comes before writing, since the file that is there may be the only way to open what is written.

    A small file under a passphrase counts as a key file, unless `identities` open it and it holds something else.
    """
    if not isinstance(file, Place) or file.size() is None:
        return
    with file.reading(cached=False) as source:
        data = source.read_bytes(0, _START_BYTES)
        if not armor.is_age(data) and not source.has_at_least(MAX_FILE_BYTES + 1):
            data += source.read_bytes(len(data), MAX_FILE_BYTES)  # whatever is small enough to load is searched whole
    if encrypted := _as_age_file(data):
        data = b""  # its base64 might start a line with anything
        with suppress(CorruptFileError):
            if len(encrypted) < _START_BYTES and _has_passphrase(encrypted):
                if not identities:
                    raise ValueError(f"{file} is under a passphrase and may be a key file, which is never overwritten.")
                data = _decrypted(encrypted, identities)
    if _holds_keys(data):
        raise ValueError(f"{file} is a key file, which is never overwritten.")


def _holds_keys(data: bytes) -> bool:
    """Public or secret: age's, PEM, or DER that torchkem reads."""
    is_ours = is_der(data) and any(bytes.fromhex(oid) in data[:32] for oid in _DER_OIDS)
    has_line = _KEY_LINE.search(data[:_START_BYTES].replace(b"\0", b"")) is not None
    return is_ours or has_line or holds_secret_key(data.decode("ascii", errors="ignore"))
