"""HPKE in base mode from the KEM's secret on, and the chunked replies of Oblivious HTTP."""

import hashlib
import hmac

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

CIPHERS = {"chacha20-poly1305": ChaCha20Poly1305, "aes-128-gcm": AESGCM, "aes-256-gcm": AESGCM}
IDS = {"ml-kem-512": 0x40, "ml-kem-768": 0x41, "ml-kem-1024": 0x42, "x-wing": 0x647A}
IDS |= {"hkdf-sha256": 1, "hkdf-sha384": 2, "hkdf-sha512": 3, "shake128": 16, "shake256": 17}
IDS |= {"aes-128-gcm": 1, "aes-256-gcm": 2, "chacha20-poly1305": 3}


def extract(kdf, salt, message):
    return hmac.digest(salt, message, kdf[5:])


def expand(kdf, prk, info, size):
    return HKDFExpand(getattr(hashes, kdf[5:].upper())(), size, info).derive(prk) if size else b""


def shake(kdf, message, size):
    return hashlib.new(f"shake_{kdf[5:]}", message).digest(size)


def key_bytes(aead):
    return 16 if "128" in aead else 32


class Context:
    def __init__(self, kem, kdf, aead, secret, info):
        self.kdf, self.aead, nk, nh = kdf, aead, key_bytes(aead), int(kdf[-3:]) // (4 if "shake" in kdf else 8)
        self.prefix = b"HPKE-v1HPKE" + b"".join(IDS[name].to_bytes(2) for name in (kem, kdf, aead))
        if "shake" in kdf:
            out = self.derive(b"\0\0\0\x20" + secret, b"secret", b"\0\0\0" + len(info).to_bytes(2) + info, nk + 12 + nh)
            self.key, self.nonce, self.exporter = out[:nk], out[nk : nk + 12], out[nk + 12 :]
            return
        context = b"\0" + b"".join(
            extract(kdf, b"", self.prefix + one) for one in (b"psk_id_hash", b"info_hash" + info)
        )
        prk, wanted = extract(kdf, secret, self.prefix + b"secret"), {b"key": nk, b"base_nonce": 12, b"exp": nh}
        self.key, self.nonce, self.exporter = (self.derive(prk, label, context, n) for label, n in wanted.items())

    def derive(self, secret, label, context, size):
        if "shake" in self.kdf:
            labeled = self.prefix + len(label).to_bytes(2) + label
            return shake(self.kdf, secret + labeled + size.to_bytes(2) + context, size)
        return expand(self.kdf, secret, size.to_bytes(2) + self.prefix + label + context, size)

    def seal(self, aad, record):
        return CIPHERS[self.aead](self.key).encrypt(self.nonce, record, aad)

    def export(self, context, size):
        return self.derive(self.exporter, b"sec", context, size)

    def reply(self, enc, nonce, label=b"message/bhttp chunked response"):
        return Reply(self.kdf, self.aead, self.export(label, key_bytes(self.aead)), enc + nonce)


class Reply:
    def __init__(self, kdf, aead, secret, salt):
        nk = key_bytes(aead)
        if "shake" in kdf:
            out = shake(kdf, salt + secret, nk + 12)
        else:
            prk = extract(kdf, salt, secret)
            out = expand(kdf, prk, b"key", nk) + expand(kdf, prk, b"nonce", 12)
        self.cipher, self.base, self.count = CIPHERS[aead](out[:nk]), int.from_bytes(out[nk:]), 0

    def seal(self, chunk, last=False):
        self.count += 1
        return self.cipher.encrypt((self.base ^ self.count - 1).to_bytes(12), chunk, b"final" if last else b"")
