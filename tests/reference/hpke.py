"""Single-shot HPKE in base mode with ChaCha20-Poly1305, from the KEM's secret on."""

import hashlib
import hmac

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

IDS = {"ml-kem-512": "0040", "ml-kem-768": "0041", "ml-kem-1024": "0042", "x-wing": "647a"}
IDS |= {"hkdf-sha256": "0001", "shake256": "0011"}


def key_and_nonce(kem, kdf, secret, info):
    label = b"HPKE-v1HPKE" + bytes.fromhex(IDS[kem] + IDS[kdf] + "0003")
    if kdf == "shake256":
        message = b"\0\0\0\x20" + secret + label + b"\0\x06secret\0\x6c" + b"\0\0\0" + len(info).to_bytes(2) + info
        derived = hashlib.shake_256(message).digest(108)
        return derived[:32], derived[32:44]

    def mac(key, message):
        return hmac.digest(key, message, "sha256")

    context = b"\0" + mac(b"", label + b"psk_id_hash") + mac(b"", label + b"info_hash" + info) + b"\1"
    prk = mac(secret, label + b"secret")
    return mac(prk, b"\0\x20" + label + b"key" + context), mac(prk, b"\0\x0c" + label + b"base_nonce" + context)[:12]


def seal(kem, kdf, secret, info, aad, record):
    key, nonce = key_and_nonce(kem, kdf, secret, info)
    return ChaCha20Poly1305(key).encrypt(nonce, record, aad)
