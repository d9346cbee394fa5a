"""The files of ML-DSA-65 keys (RFC 9881). `cryptography` writes them, but cannot read the form that OpenSSL prefers."""

import hashlib
from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey

from torchkem import key_input, storage
from torchkem.errors import InvalidKeyError, OtherKindError
from torchkem.key_files import der, pem
from torchkem.key_files.loading import decode, kind_of, octets, reading

MAKE_ONE = "Make a signing key with `torchkem keygen --scheme ml-dsa-65`."

_OID = "2.16.840.1.101.3.4.3.18"
_SEED_BYTES, _PUBLIC_BYTES, _EXPANDED_BYTES = 32, 1952, 4032


def load_public_keys(path: storage.File, options: storage.Options) -> list[bytes]:
    def refuse() -> bytes:
        raise InvalidKeyError(
            "this is a secret key, where a public one is wanted. "
            "`torchkem keygen --scheme ml-dsa-65 -y FILE` prints that of a signing key."
        )

    def public_key(block: bytes) -> bytes:
        info, is_private = _decode(block, refuse)
        return refuse() if is_private else _sized("public key", octets(info["subjectPublicKey"]), _PUBLIC_BYTES)

    with reading(path, options) as file:
        return list(map(public_key, pem.each_key(file)))


def load_seed(path: storage.File, passphrase: key_input.Passphrase, options: storage.Options) -> bytes:
    ask = key_input.on_demand(passphrase, "passphrase")
    with reading(path, options) as file:
        info, is_private = _decode(file, ask)
        if not is_private:
            raise InvalidKeyError("this is a public key, which cannot sign. Use the secret key that belongs to it.")
        choice = der.decode(info["privateKey"], der.LatticePrivateKey)
        form, value = choice.getName(), choice.getComponent()
        if form == "expanded":
            raise InvalidKeyError(f"this key has only its expanded form, and signing takes its seed. {MAKE_ONE}")
        seed = _sized("seed", bytes(value if form == "seed" else value["seed"]), _SEED_BYTES)

        public = MLDSA65PrivateKey.from_seed_bytes(seed).public_key().public_bytes_raw()
        if form == "both":  # rho, K, and then the public key's hash
            expanded = _sized("expanded key", bytes(value["expanded"]), _EXPANDED_BYTES)
            if expanded[64:128] != hashlib.shake_256(public).digest(64):
                raise der.damaged("its expanded key does not match the one that its seed gives")
        if info["publicKey"].isValue and octets(info["publicKey"]) != public:
            raise der.damaged("the public key beside the private one does not match it")
        return seed


def _decode(file: bytes, ask: Callable[[], bytes]) -> tuple[Any, bool]:
    try:
        info, is_private = decode(file, ask)
    except OtherKindError as error:
        raise OtherKindError(f"{str(error).removesuffix(pem.MAKE_ONE).rstrip()} {MAKE_ONE}") from None
    if (oid := der.oid(algorithm := info["privateKeyAlgorithm" if is_private else "algorithm"])) != _OID:
        raise OtherKindError(f"this is {kind_of(oid)}, not ML-DSA-65. {MAKE_ONE}")
    if algorithm["parameters"].isValue:
        raise der.damaged("its algorithm has parameters, and ml-dsa-65 takes none")
    return info, is_private


def _sized(part: str, data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise der.damaged(f"its {part} has {len(data)} bytes, where that of ml-dsa-65 has {size}")
    return data
