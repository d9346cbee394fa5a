"""Key files of every form, put together by hand from the standards' byte layouts."""

import base64
import hashlib
import io

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from support import as_bytes, row

import torchkem

PASSWORD = "torchkem-test"
OIDS = {
    "ml-kem-512": "608648016503040401",
    "ml-kem-768": "608648016503040402",
    "ml-kem-1024": "608648016503040403",
    "x-wing": "2b0601040183e62d81c87a",
}
DSA_OIDS = {"ml-dsa-44": "608648016503040311", "ml-dsa-65": "608648016503040312", "ml-dsa-87": "608648016503040313"}
AES = {16: "608648016503040102", 24: "608648016503040116", 32: "60864801650304012a"}
HMACS = {"sha224": "2a864886f70d0208", "sha256": "2a864886f70d0209", "sha512": "2a864886f70d020b"}
HMACS |= {"sha384": "2a864886f70d020a", "sha512_224": "2a864886f70d020c", "sha512_256": "2a864886f70d020d"}
SALT, IV = bytes(range(16)), bytes(range(16, 32))


def tlv(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes(-(-len(body).bit_length() // 8))
    return bytes([tag]) + (bytes([len(body)]) if len(body) < 128 else bytes([128 + len(size)]) + size) + body


def sequence(*parts):
    return tlv(0x30, *parts)


def octets(data):
    return tlv(4, data)


def integer(value):
    return tlv(2, value.to_bytes(value.bit_length() // 8 + 1))


def algorithm(oid, *parameters):
    return sequence(tlv(6, bytes.fromhex(oid)), *parameters)


def pem(der, label="PRIVATE KEY"):
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n".encode()


def sample(name):
    """The seed, public key and secret key that every good file in ../shared/keyfiles holds."""
    seed = bytes(range(32)) if name == "x-wing" else hashlib.shake_256(f"keyfiles/{name}".encode()).digest(64)
    return seed, *map(as_bytes, torchkem.get(name).keygen(coins=row(seed)))


def private(name, inner, *more, version=0):
    return sequence(integer(version), algorithm((OIDS | DSA_OIDS)[name]), octets(inner), *more)


def public(name, key):
    return sequence(algorithm(OIDS[name]), tlv(3, b"\0", key))


def private_forms(name):
    seed, ek, dk = sample(name)
    if name == "x-wing":
        return {"seed": private(name, seed)}
    attributes = tlv(0xA0, sequence(tlv(6, bytes.fromhex("2a864886f70d010914")), tlv(0x31, tlv(0x1E, b"\0a"))))
    return {
        "seed": private(name, tlv(0x80, seed)),
        "expanded": private(name, octets(dk)),
        "both": private(name, sequence(octets(seed), octets(dk))),
        "bare seed": private(name, seed),
        "bare expanded": private(name, dk),
        "oqs": private(name, octets(dk + ek)),
        "with extras": private(name, tlv(0x80, seed), attributes, tlv(0x81, b"\0", ek), version=1),
    }


def pbkdf2(iterations, *more):
    return algorithm("2a864886f70d01050c", sequence(octets(SALT), integer(iterations), *more))


def prf(name):
    return algorithm(HMACS[name], tlv(5))


def scrypt(n, r, p):
    return algorithm("2b06010401da47040b", sequence(octets(SALT), integer(n), integer(r), integer(p)))


def protected(der, kdf, key=bytes(32)):
    """`key` is what `kdf` makes of the passphrase."""
    padding = 16 - len(der) % 16
    data = Cipher(algorithms.AES(key), modes.CBC(IV)).encryptor().update(der + bytes([padding]) * padding)
    return sequence(algorithm("2a864886f70d01050d", sequence(kdf, algorithm(AES[len(key)], octets(IV)))), octets(data))


def protected_forms(der):
    password = PASSWORD.encode()

    def derived(digest, size):
        return hashlib.pbkdf2_hmac(digest, password, SALT, 9, size)

    return {
        "sha1 by default": protected(der, pbkdf2(9), derived("sha1", 16)),
        "sha224": protected(der, pbkdf2(9, prf("sha224")), derived("sha224", 24)),
        **{name: protected(der, pbkdf2(9, prf(name)), derived(name, 32)) for name in HMACS if name != "sha224"},
        "sha512 and a length": protected(der, pbkdf2(9, integer(32), prf("sha512")), derived("sha512", 32)),
        "scrypt": protected(der, scrypt(16, 2, 3), hashlib.scrypt(password, salt=SALT, n=16, r=2, p=3, dklen=32)),
    }


def load(data, password=None):
    return torchkem.load_key(io.BytesIO(data), password)
