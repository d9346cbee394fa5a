"""The files of the keys that sign checkpoints. `cryptography` writes them, but cannot read OpenSSL's default form."""

from collections.abc import Callable
from typing import Any

from torchkem import dsa, key_input, storage
from torchkem.errors import InvalidKeyError, OtherKindError
from torchkem.host import to_bytes
from torchkem.key_files import der, forms, pem
from torchkem.key_files.loading import decode, reading, scheme_of

MAKE_ONE = "Make a signing key with `torchkem keygen --scheme ml-dsa-65`."

_DSA = dsa.get("ml-dsa-65")


def load_public_keys(path: storage.File, options: storage.Options) -> list[bytes]:
    def refuse() -> bytes:
        raise InvalidKeyError(
            "this is a secret key, where a public one is wanted. "
            "`torchkem keygen --scheme ml-dsa-65 -y FILE` prints that of a signing key."
        )

    def public_key(block: bytes) -> bytes:
        info, is_private = _decode(block, refuse)
        return refuse() if is_private else to_bytes(forms.keys_in(info, False, _DSA)[0])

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
        forms.keys_in(info, True, _DSA)  # for its checks
        return bytes(value if form == "seed" else value["seed"])


def _decode(file: bytes, ask: Callable[[], bytes]) -> tuple[Any, bool]:
    try:
        info, is_private = decode(file, ask)
    except OtherKindError as error:
        raise OtherKindError(f"{str(error).removesuffix(pem.MAKE_ONE).rstrip()} {MAKE_ONE}") from None
    scheme_of(info, is_private, {_DSA.name: der.DSA_OIDS[_DSA.name]}, f"ML-DSA-65. {MAKE_ONE}")
    return info, is_private
