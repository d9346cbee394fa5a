"""The age format, by `cryptography` alone. It also writes the malformed files that age will not."""

import base64
import hashlib
import hmac
import os

from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CHUNK = 65536
SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
INFO = b"age-encryption.org/mlkem768x25519"
CLASSIC_SECRET, PASSPHRASE = bytes(range(32)), "correct h\u00f6rse".encode()


def b64(data):
    return base64.b64encode(data).rstrip(b"=")


def hkdf(secret, salt, info):
    return HKDF(hashes.SHA256(), 32, salt, info).derive(secret)


def seal_chunk(key, number, last, plain):
    return ChaCha20Poly1305(key).encrypt(number.to_bytes(11) + bytes([last]), plain, None)


def split(plain):
    return [plain[start : start + CHUNK] for start in range(0, len(plain) or 1, CHUNK)]


def seal_chunks(key, chunks, first=0, ends=True):
    return b"".join(seal_chunk(key, first + i, ends and i == len(chunks) - 1, one) for i, one in enumerate(chunks))


def x_wing_stanza(public_key, file_key):
    halves = (
        mlkem.MLKEM768PublicKey.from_public_bytes(public_key[:-32]),
        x25519.X25519PublicKey.from_public_bytes(public_key[-32:]),
    )
    sealed = SUITE.encrypt(file_key, hpke.MLKEM768X25519PublicKey(*halves), INFO)
    return b"-> mlkem768x25519 %s\n%s\n" % (b64(sealed[:-32]), b64(sealed[-32:]))


def x25519_stanza(file_key):
    ours, theirs = x25519.X25519PrivateKey.generate(), x25519.X25519PrivateKey.from_private_bytes(CLASSIC_SECRET)
    share, public = ours.public_key().public_bytes_raw(), theirs.public_key()
    key = hkdf(ours.exchange(public), share + public.public_bytes_raw(), b"age-encryption.org/v1/X25519")
    return b"-> X25519 %s\n%s\n" % (b64(share), b64(seal_chunk(key, 0, False, file_key)))


def scrypt_stanza(file_key):
    salt = os.urandom(16)
    key = hashlib.scrypt(PASSPHRASE, salt=b"age-encryption.org/v1/scrypt" + salt, n=16, r=8, p=1, dklen=32)
    return b"-> scrypt %s 4\n%s\n" % (b64(salt), b64(seal_chunk(key, 0, False, file_key)))


def encrypt_to(stanzas_of, *chunks):
    file_key, nonce = os.urandom(16), os.urandom(16)
    text = b"age-encryption.org/v1\n" + stanzas_of(file_key) + b"---"
    mac = hmac.digest(hkdf(file_key, b"", b"header"), text, hashlib.sha256)
    return b"%s %s\n%s%s" % (text, b64(mac), nonce, seal_chunks(hkdf(file_key, nonce, b"payload"), chunks))


def encrypt(public_key, chunks, edit=lambda stanza: stanza):
    """A file of these chunks. `edit` changes the stanza's text before the MAC is taken."""
    return encrypt_to(lambda file_key: edit(x_wing_stanza(public_key, file_key)), *chunks)


def armored(data):
    lines = [base64.b64encode(data[start : start + 48]) for start in range(0, len(data), 48)]
    return b"\n".join([b"-----BEGIN AGE ENCRYPTED FILE-----", *lines, b"-----END AGE ENCRYPTED FILE-----\n"])
