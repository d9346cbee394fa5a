"""`load_key`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyasn1_modules import rfc5280, rfc5915, rfc5958, rfc8017
from torch import Tensor

from torchkem import dsa, kem, key_input, storage
from torchkem.batch.checks import describe
from torchkem.dsa import DSA
from torchkem.errors import InvalidKeyError, OtherKindError
from torchkem.kem import KEM
from torchkem.key_files import der, forms, passphrase, pem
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
    """What `load_key` returns for an ML-KEM or X-Wing key. Its `repr` shows shapes only.

    Attributes:
        kem: The key's scheme, as `torchkem.get` gives it.
        public_key: uint8 [public_key_bytes], on the CPU.
        secret_key: uint8 [secret_key_bytes], on the CPU, or None if the file has only a public key.
    """

    kem: KEM
    public_key: Tensor
    secret_key: Tensor | None

    def __repr__(self) -> str:
        return _described(self)


class DsaKey(NamedTuple):
    """What `load_key` returns for an ML-DSA signing key. Its `repr` shows shapes only.

    Attributes:
        dsa: The key's scheme, as `torchkem.dsa.get` gives it.
        public_key: uint8 [public_key_bytes], on the CPU.
        secret_key: The expanded key, not its seed: uint8 [secret_key_bytes], on the CPU. None for a public key's file.
    """

    dsa: DSA
    public_key: Tensor
    secret_key: Tensor | None

    def __repr__(self) -> str:
        return _described(self)


def _described(key: Key | DsaKey) -> str:
    secret = None if key.secret_key is None else describe(key.secret_key)
    return f"{type(key).__name__}({key._fields[0]}={key[0].name!r}, public_key={describe(key[1])}, secret_key={secret})"


def load_key(
    path: storage.File, password: key_input.Passphrase = None, *, storage_options: storage.Options = None
) -> Key | DsaKey:
    """Reads an ML-KEM, X-Wing or ML-DSA key from a PEM or DER file, as tensors for the batched calls.

    For the keys of checkpoints, use `Identity.load`, `Recipient.load` or `SigningKey.load` instead.

    Args:
        path: A path, an fsspec URL or an open binary file.
        password: For an encrypted key: a str, bytes, or a function that is called if one is needed.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Returns:
        A `Key`, or for ML-DSA a `DsaKey`. It unpacks as the scheme, the public key and the secret key, which is None
        if the file has only a public one.

    Raises:
        InvalidKeyError: The file is anything else, the key fails a check, or the password is wrong or missing.
        OSError: The file cannot be read.

    Example:
        >>> torchkem.SigningKey.generate().save("signer.pem")
        >>> torchkem.load_key("signer.pem")
        DsaKey(dsa='ml-dsa-65', public_key=uint8 [1952], secret_key=uint8 [4032])
    """
    ask = key_input.on_demand(password, "password")
    with reading(path, storage_options) as file:
        info, is_private = decode(file, ask)
        name = scheme_of(info, is_private, der.OIDS | der.DSA_OIDS, f"ML-KEM, X-Wing or ML-DSA. {pem.MAKE_ONE}")
        if name in der.DSA_OIDS:
            return DsaKey(dsa.get(name), *forms.keys_in(info, is_private, dsa.get(name)))
        return Key(kem.get(name), *forms.keys_in(info, is_private, kem.get(name)))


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


def parse_kem(file: bytes, password: Callable[[], bytes]) -> Key:
    info, is_private = decode(file, password)
    scheme = kem.get(scheme_of(info, is_private, der.OIDS, f"ML-KEM or X-Wing. {pem.MAKE_ONE}"))
    return Key(scheme, *forms.keys_in(info, is_private, scheme))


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


def scheme_of(info: Any, is_private: bool, oids: dict[str, str], wanted: str) -> str:
    """The name in `oids` of the key's algorithm. `wanted` ends the message for any other."""
    oid = der.oid(algorithm := info["privateKeyAlgorithm" if is_private else "algorithm"])
    for name, known in oids.items():
        if oid == known:
            if algorithm["parameters"].isValue:
                raise der.damaged(f"its algorithm has parameters, and {name} takes none")
            return name
    kinds = (kind for pattern, kind in _ALGORITHMS.items() if re.fullmatch(pattern, oid))
    raise OtherKindError(f"this is {next(kinds, f'a key of algorithm {oid}')}, not {wanted}")
