"""age's keys that are not post-quantum. They open older files, and nothing is ever encrypted to them."""

import re
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from torchkem.age import bech32, key_text
from torchkem.age.file_key import WRAPPED_BYTES, hkdf, unwrapped
from torchkem.age.header import Stanza, damaged
from torchkem.errors import CorruptFileError, InvalidKeyError

MAX_WORK_FACTOR = 20  # scrypt's log N, which the file sets. age writes 18; this takes 1 GiB and some seconds

_LABEL = "age-encryption.org/v1/"


class X25519Key:
    scheme = "X25519"

    def __init__(self, secret: bytes) -> None:
        if len(secret) != 32:
            raise InvalidKeyError(f"X25519 identities have 32 bytes, not {len(secret)}.")
        self.secret, self._key = secret, X25519PrivateKey.from_private_bytes(secret)
        self._public_key = self._key.public_key().public_bytes_raw()

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        candidates = [stanza.expect(1, WRAPPED_BYTES) for stanza in stanzas if stanza.kind == self.scheme]
        for share, body in [(stanza.share(32), stanza.body) for stanza in candidates]:
            secret = self._key.exchange(X25519PublicKey.from_public_bytes(share))
            if file_key := unwrapped(hkdf(secret, share + self._public_key, _LABEL + self.scheme), body):
                return file_key
        return None

    def text(self) -> str:
        return bech32.encode(key_text.CLASSIC, self.secret).upper()


class Passphrase:
    scheme = "scrypt"

    def __init__(self, secret: bytes) -> None:
        self.secret = secret

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        if (stanza := stanzas[0]).kind != self.scheme:  # which is always alone
            return None
        salt, factor = stanza.expect(2, WRAPPED_BYTES).argument(16), stanza.arguments[1]
        if not re.fullmatch("[1-9][0-9]?", factor):
            raise damaged("its passphrase's work factor is not a number from 1 to 99")
        if int(factor) > MAX_WORK_FACTOR:
            raise CorruptFileError(
                f"the passphrase's work factor is {factor}, over the limit of {MAX_WORK_FACTOR}. If you trust the "
                "file, convert it with `age -d FILE | torchkem encrypt -r RECIPIENT -o NEW_FILE`."
            )
        key = Scrypt((_LABEL + self.scheme).encode() + salt, 32, 1 << int(factor), 8, 1).derive(self.secret)
        return unwrapped(key, stanza.body)

    def text(self) -> str:
        raise TypeError("a passphrase is not a key, so it has no text for a key file.")
