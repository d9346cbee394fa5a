"""Wrapping a file key for recipients, and unwrapping it with identities."""

import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from torchkem import kem
from torchkem.age.header import MAX_STANZAS, Stanza, damaged, decode_base64, encode_base64
from torchkem.age.host import from_rows, take_rows, to_rows
from torchkem.age.key_text import X_WING
from torchkem.age.keys import Identity, Recipient, has_low_order
from torchkem.errors import WrongKeyError

FILE_KEY_BYTES = 16

_WRAPPED_BYTES = FILE_KEY_BYTES + 16
_X_WING_KIND = "mlkem768x25519"
_OTHER_KIND = "torchkem/"
_HPKE_LABEL = b"HPKE-v1" + b"HPKE" + bytes.fromhex("647a 0001 0003")  # X-Wing, HKDF-SHA256, ChaCha20-Poly1305
_HPKE_INFO = b"age-encryption.org/" + _X_WING_KIND.encode()


class _Wrapped(NamedTuple):
    scheme: str
    ciphertext: bytes
    file_key: bytes


def hkdf(secret: bytes, salt: bytes, info: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt, info.encode()).derive(secret)


def hmac_sha256(key: bytes, message: bytes) -> bytes:
    mac = hmac.HMAC(key, hashes.SHA256())
    mac.update(message)
    return mac.finalize()


def scheme_of(stanza: Stanza) -> str:
    """The scheme's name or, for another program's stanza, its kind."""
    return X_WING if stanza.kind == _X_WING_KIND else stanza.kind.removeprefix(_OTHER_KIND)


def placeholders(recipients: Sequence[Recipient]) -> list[Stanza]:
    """Stanzas of the right size, if these recipients can share a file."""
    schemes = sorted({recipient._kem.name for recipient in recipients})
    if len(schemes) > 1:
        raise ValueError(f"all recipients must use one scheme, since a file is as weak as its weakest; got {schemes}.")
    if len(recipients) > MAX_STANZAS:
        raise ValueError(f"a file may have at most {MAX_STANZAS} recipients, got {len(recipients)}.")
    ciphertext = bytes(recipients[0]._kem.ciphertext_bytes)
    return [_format(_Wrapped(schemes[0], ciphertext, bytes(_WRAPPED_BYTES)))] * len(recipients)


def wrap(file_key: bytes, recipients: Sequence[Recipient]) -> list[Stanza]:
    sent = recipients[0]._kem.encaps(to_rows([recipient._public_key for recipient in recipients]), check_keys=False)
    ciphertexts, secrets = from_rows(sent.ciphertext), take_rows(sent.shared_secret)
    stanzas = []
    for recipient, ciphertext, secret in zip(recipients, ciphertexts, secrets, strict=True):
        cipher, nonce = _wrapping_cipher(recipient, ciphertext, secret)
        stanzas.append(_format(_Wrapped(recipient._kem.name, ciphertext, cipher.encrypt(nonce, file_key, None))))
    return stanzas


def unwrap(stanzas: Sequence[Stanza], identities: Sequence[Identity]) -> bytes:
    candidates = [_parse(stanza) for stanza in stanzas if stanza.kind in _known_kinds()]

    for identity in identities:
        fitting = [one for one in candidates if one.scheme == identity.recipient._kem.name]
        secrets = identity._shared_secrets([one.ciphertext for one in fitting]) if fitting else []
        for one, secret in zip(fitting, secrets, strict=True):
            cipher, nonce = _wrapping_cipher(identity.recipient, one.ciphertext, secret)
            with suppress(InvalidTag):
                return cipher.decrypt(nonce, one.file_key, None)
    raise WrongKeyError(_why_none_fits(stanzas, identities))


def _kind(scheme: str) -> str:
    return _X_WING_KIND if scheme == X_WING else _OTHER_KIND + scheme


@functools.cache
def _known_kinds() -> dict[str, kem.KEM]:
    return {_kind(name): kem.get(name) for name in kem.schemes()}


def _format(wrapped: _Wrapped) -> Stanza:
    if wrapped.scheme == X_WING:
        return Stanza(_X_WING_KIND, [encode_base64(wrapped.ciphertext)], wrapped.file_key)
    return Stanza(_kind(wrapped.scheme), [], wrapped.ciphertext + wrapped.file_key)


def _parse(stanza: Stanza) -> _Wrapped:
    scheme = scheme_of(stanza)
    size = _known_kinds()[stanza.kind].ciphertext_bytes
    if scheme == X_WING and len(stanza.arguments) == 1:
        ciphertext, wrapped = decode_base64(stanza.arguments[0]), stanza.body
    elif scheme != X_WING and not stanza.arguments:
        ciphertext, wrapped = stanza.body[:size], stanza.body[size:]
    else:
        raise damaged(f"a recipient of {scheme} has the wrong number of arguments")
    if (len(ciphertext), len(wrapped)) != (size, _WRAPPED_BYTES):
        raise damaged(f"a recipient of {scheme} has the wrong length")
    if scheme == X_WING and has_low_order(ciphertext):
        raise damaged("an X25519 share has low order")
    return _Wrapped(scheme, ciphertext, wrapped)


def _wrapping_cipher(recipient: Recipient, ciphertext: bytes, secret: bytes) -> tuple[ChaCha20Poly1305, bytes]:
    """The AEAD and nonce that seal the file key."""
    if recipient._kem.name == X_WING:
        return _hpke_schedule(secret, _HPKE_INFO)
    return ChaCha20Poly1305(hkdf(secret, ciphertext + recipient._public_key, _kind(recipient._kem.name))), bytes(12)


def _hpke_schedule(shared_secret: bytes, info: bytes) -> tuple[ChaCha20Poly1305, bytes]:
    """KeySchedule of RFC 9180, section 5.1, in base mode."""
    secret, context = _extract(shared_secret, b"secret"), _hpke_context(info)

    def expand(label: bytes, size: int) -> bytes:  # the first block of HKDF-Expand
        return hmac_sha256(secret, size.to_bytes(2) + _HPKE_LABEL + label + context + b"\1")[:size]

    return ChaCha20Poly1305(expand(b"key", 32)), expand(b"base_nonce", 12)


@functools.cache
def _hpke_context(info: bytes) -> bytes:
    return b"\0" + _extract(b"", b"psk_id_hash") + _extract(b"", b"info_hash", info)


def _extract(salt: bytes, label: bytes, data: bytes = b"") -> bytes:
    return hmac_sha256(salt, _HPKE_LABEL + label + data)


def _why_none_fits(stanzas: Sequence[Stanza], identities: Sequence[Identity]) -> str:
    kinds = Counter(scheme_of(stanza)[:40] for stanza in stanzas)
    convert = "Convert it with `age -d {}FILE | torchkem encrypt -r RECIPIENT -o NEW_FILE`."
    if "scrypt" in kinds:
        return "this age file is encrypted with a passphrase, and not to a key. " + convert.format("")
    if set(kinds) == {"X25519"}:
        return "this age file is encrypted to a classic X25519 key, which is not post-quantum. " + convert.format(
            "-i KEY "
        )
    theirs = ", ".join(f"{count} of {kind}" for kind, count in kinds.most_common(4))
    ours = ", ".join(sorted({identity.recipient._kem.name for identity in identities}))
    return (
        f"no identity given ({ours}) fits any of the file's recipients ({theirs}). "
        "Use the key file whose public key the file was encrypted to."
    )
