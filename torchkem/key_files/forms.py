"""From each form that a key takes in its file to checked tensors."""

import hmac
from typing import Any

from torch import Tensor

from torchkem.batch.keys import KeyPair
from torchkem.dsa import DSA
from torchkem.dsa.checks import MALFORMED
from torchkem.errors import InvalidKeyError
from torchkem.host import to_bytes, to_tensor
from torchkem.kem import KEM
from torchkem.kem.x_wing import X_WING
from torchkem.key_files import der


def keys_in(info: Any, is_private: bool, scheme: KEM | DSA) -> tuple[Tensor, Tensor | None]:
    """The public key and any secret one, from the ASN.1 of a key of this scheme."""
    if not is_private:
        return _checked_public(scheme, _octets(info["subjectPublicKey"])), None
    if info["version"] not in (0, 1):
        raise der.damaged("its version is neither of PKCS#8's two")
    keys = (_from_seed if scheme.name == X_WING else _from_lattice_key)(scheme, bytes(info["privateKey"]))
    if info["publicKey"].isValue:
        _expect_public(keys, _octets(info["publicKey"]))
    return keys


def _from_lattice_key(scheme: KEM | DSA, inner: bytes) -> KeyPair:
    # Older layouts have no tag, and may start with any byte. No standard form has their lengths.
    if len(inner) == scheme.keygen_coin_bytes:
        return _from_seed(scheme, inner)
    if len(inner) == scheme.secret_key_bytes:
        return _from_expanded(scheme, inner)

    choice = der.decode(inner, der.LatticePrivateKey)
    form, value = choice.getName(), choice.getComponent()
    if form == "seed":
        return _from_seed(scheme, bytes(value))
    if form == "both":
        return _from_both(scheme, bytes(value["seed"]), bytes(value["expanded"]))
    if len(value) == scheme.secret_key_bytes + scheme.public_key_bytes:  # oqs-provider's layout
        keys = _from_expanded(scheme, bytes(value)[: scheme.secret_key_bytes])
        _expect_public(keys, bytes(value)[scheme.secret_key_bytes :])
        return keys
    return _from_expanded(scheme, bytes(value))


def _from_seed(scheme: KEM | DSA, seed: bytes) -> KeyPair:
    return scheme.keygen(coins=_sized(scheme, "seed", seed, scheme.keygen_coin_bytes))


def _from_both(scheme: KEM | DSA, seed: bytes, expanded: bytes) -> KeyPair:
    keys = _from_seed(scheme, seed)
    from_seed = to_bytes(keys.secret_key)
    if not hmac.compare_digest(from_seed, expanded):
        in_z = isinstance(scheme, KEM) and hmac.compare_digest(from_seed[:-32], expanded[:-32])
        raise der.damaged(f"its expanded key does not match the one that its seed gives{' (z differs)' * in_z}")
    return keys


def _from_expanded(scheme: KEM | DSA, expanded: bytes) -> KeyPair:
    secret_key = _sized(scheme, "expanded key", expanded, scheme.secret_key_bytes)
    if isinstance(scheme, DSA):
        public_key, is_valid = scheme._scheme.check_secret_key(secret_key[None])
        if not is_valid:
            raise der.damaged(MALFORMED)
        return KeyPair(public_key[0], secret_key)

    public_key = _checked_public(scheme, expanded[-64 - scheme.public_key_bytes : -64])  # s, ek, H(ek), z
    ciphertext, sent = scheme.encaps(public_key)
    try:
        received = scheme.decaps(secret_key, ciphertext)
    except InvalidKeyError:
        raise der.damaged(f"in its expanded key, {scheme._scheme.secret_key_fault}") from None
    if not hmac.compare_digest(to_bytes(sent), to_bytes(received)):
        raise der.damaged("its secret part does not match its public part, so a trial decapsulation fails")
    return KeyPair(public_key, secret_key)


def _checked_public(scheme: KEM | DSA, data: bytes) -> Tensor:
    public_key = _sized(scheme, "public key", data, scheme.public_key_bytes)
    if isinstance(scheme, KEM) and not scheme.is_valid_public_key(public_key):  # ML-DSA has no invalid ones
        raise der.damaged(f"in its public key, {scheme._scheme.public_key_fault}")
    return public_key


def _expect_public(keys: KeyPair, data: bytes) -> None:
    if data != to_bytes(keys.public_key):
        raise der.damaged("the public key beside the private one does not match it")


def _sized(scheme: KEM | DSA, part: str, data: bytes, size: int) -> Tensor:
    if len(data) != size:
        raise der.damaged(f"its {part} has {len(data)} bytes, where that of {scheme.name} has {size}")
    return to_tensor(data)


def _octets(bits: Any) -> bytes:
    if len(bits) % 8:
        raise der.damaged("its public key is not a whole number of bytes")
    return bits.asOctets()
