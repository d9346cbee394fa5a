"""`load_key`."""

import hmac
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyasn1_modules import rfc5280, rfc5915, rfc5958, rfc8017
from torch import Tensor

from torchkem import kem, key_input, storage
from torchkem.batch.checks import describe
from torchkem.errors import InvalidKeyError, OtherKindError
from torchkem.host import to_bytes, to_tensor
from torchkem.kem import KEM
from torchkem.kem.x_wing import X_WING
from torchkem.key_files import der, passphrase, pem
from torchkem.storage.place import not_a_path, path_of

MAX_FILE_BYTES = 1 << 20

# What people pass as a key of another kind, by its algorithm and by its structure.
_ALGORITHMS = {
    "|".join(map(re.escape, der.OIDS.values())): "a key for encryption",
    r"1\.2\.840\.113549\.1\.1\.\d+": "an RSA key",
    r"1\.2\.840\.10045\.2\.1": "an elliptic-curve (EC) key",
    r"1\.3\.101\.11[01]": "an X25519 or X448 key",
    r"1\.3\.101\.11[23]": "an Ed25519 or Ed448 signing key",
    r"2\.16\.840\.1\.101\.3\.4\.3\.1[79]": "an ML-DSA signing key of the set 44 or 87",
    r"2\.16\.840\.1\.101\.3\.4\.3\.18": "an ML-DSA signing key (for `--scheme ml-dsa-65`, --sign or --trust)",
}
_OTHER_STRUCTURES = {
    rfc5280.Certificate: pem.CERTIFICATE,
    rfc8017.RSAPrivateKey: f"this is an RSA key. {pem.MAKE_ONE}",
    rfc8017.RSAPublicKey: f"this is an RSA key. {pem.MAKE_ONE}",
    rfc5915.ECPrivateKey: f"this is an elliptic-curve (EC) key. {pem.MAKE_ONE}",
}


class Key(NamedTuple):
    """A key file's scheme, and its keys as CPU tensors. The `repr` shows shapes only."""

    kem: KEM
    public_key: Tensor
    secret_key: Tensor | None

    def __repr__(self) -> str:
        secret = None if self.secret_key is None else describe(self.secret_key)
        return f"Key(kem={self.kem.name!r}, public_key={describe(self.public_key)}, secret_key={secret})"


def load_key(
    path: storage.File, password: key_input.Passphrase = None, *, storage_options: storage.Options = None
) -> Key:
    """The ML-KEM or X-Wing key in a PEM or DER file, at a path or a URL, or open. `secret_key` is None if public.

    Raises InvalidKeyError, with the reason, for any other file, a key that fails a check, or a wrong passphrase.
    """
    ask = key_input.on_demand(password, "password")
    with reading(path, storage_options) as file:
        return parse(file, ask)


@contextmanager
def reading(path: storage.File, options: storage.Options) -> Iterator[bytes]:
    """A key file's bytes. An InvalidKeyError from the block names the file."""
    advice = "Pass io.BytesIO(text.encode())."
    # Beyond what `path_of` knows: a public key, a certificate, or an age key whose start is damaged.
    if isinstance(path, str) and re.search(r"(?i)-----BEGIN |AGE-(SECRET-KEY|PLUGIN)-\S{50}", path):
        raise not_a_path(advice)
    file = storage.locate(path_of(path, advice) if isinstance(path, str | os.PathLike) else path, options)
    place = f"{file}: " if isinstance(file, storage.Place) else ""
    try:
        yield key_input.read(file, MAX_FILE_BYTES)
    except InvalidKeyError as error:
        raise InvalidKeyError(f"{place}{error}") from None


def parse(file: bytes, password: Callable[[], bytes]) -> Key:
    info, is_private = decode(file, password)
    return _private(info) if is_private else _public(info)


def decode(file: bytes, password: Callable[[], bytes]) -> tuple[Any, bool]:
    """The ASN.1 of a key of any algorithm, and whether it is a private one."""
    block = pem.find_key(file)
    data = file if block is None else block
    if len(data) <= der.MAX_BYTES:
        if (info := der.match(data, rfc5958.PrivateKeyInfo)) is not None:
            return info, True
        if (info := der.match(data, rfc5280.SubjectPublicKeyInfo)) is not None:
            return info, False
        if (info := der.match(data, rfc5958.EncryptedPrivateKeyInfo)) is not None:
            return passphrase.decrypt(info, password), True
        for schema, advice in _OTHER_STRUCTURES.items():
            if der.match(data, schema) is not None:
                raise OtherKindError(advice)
    elif block is not None:
        raise InvalidKeyError(f"this is no key for torchkem: its DER is over the limit of {der.MAX_BYTES >> 10} KiB.")
    raise pem.not_a_key(file) if block is None else der.damaged("its ASN.1 is malformed or cut short")


def kind_of(oid: str) -> str:
    kinds = (kind for pattern, kind in _ALGORITHMS.items() if re.fullmatch(pattern, oid))
    return next(kinds, f"a key of algorithm {oid}")


def _kem_of(algorithm: Any) -> KEM:
    oid = der.oid(algorithm)
    for name, known in der.OIDS.items():
        if oid == known:
            if algorithm["parameters"].isValue:
                raise der.damaged(f"its algorithm has parameters, and {name} takes none")
            return kem.get(name)
    raise OtherKindError(f"this is {kind_of(oid)}, not ML-KEM or X-Wing. {pem.MAKE_ONE}")


def _public(info: Any) -> Key:
    scheme = _kem_of(info["algorithm"])
    return Key(scheme, _checked_public(scheme, octets(info["subjectPublicKey"])), None)


def _private(info: Any) -> Key:
    scheme, inner = _kem_of(info["privateKeyAlgorithm"]), bytes(info["privateKey"])
    if info["version"] not in (0, 1):
        raise der.damaged("its version is neither of PKCS#8's two")
    key = _from_seed(scheme, inner) if scheme.name == X_WING else _ml_kem(scheme, inner)
    if info["publicKey"].isValue:
        _expect_public(key, octets(info["publicKey"]))
    return key


def _ml_kem(scheme: KEM, inner: bytes) -> Key:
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
        key = _from_expanded(scheme, bytes(value)[: scheme.secret_key_bytes])
        _expect_public(key, bytes(value)[scheme.secret_key_bytes :])
        return key
    return _from_expanded(scheme, bytes(value))


def _from_seed(scheme: KEM, seed: bytes) -> Key:
    return Key(scheme, *scheme.keygen(coins=_sized(scheme, "seed", seed, scheme.keygen_coin_bytes)))


def _from_both(scheme: KEM, seed: bytes, expanded: bytes) -> Key:
    key = _from_seed(scheme, seed)
    assert key.secret_key is not None
    from_seed = to_bytes(key.secret_key)
    if not hmac.compare_digest(from_seed, expanded):
        part = " (z differs)" if hmac.compare_digest(from_seed[:-32], expanded[:-32]) else ""
        raise der.damaged(f"its expanded key does not match the one that its seed gives{part}")
    return key


def _from_expanded(scheme: KEM, expanded: bytes) -> Key:
    secret_key = _sized(scheme, "expanded key", expanded, scheme.secret_key_bytes)
    public_key = _checked_public(scheme, expanded[-64 - scheme.public_key_bytes : -64])  # s, ek, H(ek), z
    ciphertext, sent = scheme.encaps(public_key)
    try:
        received = scheme.decaps(secret_key, ciphertext)
    except InvalidKeyError:
        raise der.damaged(f"in its expanded key, {scheme._scheme.secret_key_fault}") from None
    if not hmac.compare_digest(to_bytes(sent), to_bytes(received)):
        raise der.damaged("its secret part does not match its public part, so a trial decapsulation fails")
    return Key(scheme, public_key, secret_key)


def _checked_public(scheme: KEM, data: bytes) -> Tensor:
    public_key = _sized(scheme, "public key", data, scheme.public_key_bytes)
    if not scheme.is_valid_public_key(public_key):
        raise der.damaged(f"in its public key, {scheme._scheme.public_key_fault}")
    return public_key


def _expect_public(key: Key, data: bytes) -> None:
    if data != to_bytes(key.public_key):
        raise der.damaged("the public key beside the private one does not match it")


def _sized(scheme: KEM, part: str, data: bytes, size: int) -> Tensor:
    if len(data) != size:
        raise der.damaged(f"its {part} has {len(data)} bytes, where that of {scheme.name} has {size}")
    return to_tensor(data)


def octets(bits: Any) -> bytes:
    if len(bits) % 8:
        raise der.damaged("its public key is not a whole number of bytes")
    return bits.asOctets()
