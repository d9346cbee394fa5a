"""The primitives that wrap a file key, and derive other keys from it."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

FILE_KEY_BYTES = 16
WRAPPED_BYTES = FILE_KEY_BYTES + 16

_P = 2**255 - 19
_ORDER_8 = 0xB8495F16056286FDB1329CEB8D09DA6AC49FF1FAE35616AEB8413B7C7AEBE0
LOW_ORDER_POINTS = {0, 1, _P - 1, _ORDER_8, pow(_ORDER_8, -1, _P)}  # on the curve and on its twist


def has_low_order(value: bytes) -> bool:
    """Whether this public key or ciphertext ends in a point that X25519 always takes to zero."""
    return int.from_bytes(value[-32:], "little") % 2**255 % _P in LOW_ORDER_POINTS


def hkdf(secret: bytes, salt: bytes, info: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt, info.encode()).derive(secret)


def wrapped(key: bytes, file_key: bytes) -> bytes:
    """The nonce is zero, so `key` must wrap nothing else."""
    return ChaCha20Poly1305(key).encrypt(bytes(12), file_key, None)


def unwrapped(key: bytes, data: bytes) -> bytes | None:
    try:
        return ChaCha20Poly1305(key).decrypt(bytes(12), data, None)
    except InvalidTag:
        return None
