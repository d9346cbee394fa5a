"""New key files. They hold the seed alone, which is the one form that both OpenSSL and `cryptography` read."""

from pyasn1.codec.der import encoder
from pyasn1.type import univ
from pyasn1_modules import rfc5280, rfc5958
from torch import Tensor

from torchkem import kem
from torchkem.host import random_bytes, to_bytes, to_tensor
from torchkem.kem.x_wing import X_WING
from torchkem.key_files import der, pem


def new_key_pems(name: str) -> tuple[str, str]:
    """A fresh private key, and its public key."""
    scheme = kem.get(name)
    if scheme.name not in der.OIDS:
        raise ValueError(f"{scheme.name} keys have no PEM format. Choose from {', '.join(der.OIDS)}.")
    seed = random_bytes(scheme.keygen_coin_bytes)

    inner = der.LatticePrivateKey()
    inner["seed"] = seed
    info = rfc5958.PrivateKeyInfo()
    info["version"] = 0
    info["privateKeyAlgorithm"]["algorithm"] = der.OIDS[scheme.name]
    info["privateKey"] = seed if scheme.name == X_WING else encoder.encode(inner)
    public_key = scheme.keygen(coins=to_tensor(seed)).public_key
    return pem.encode(pem.PRIVATE, encoder.encode(info)), public_pem(scheme.name, public_key)


def public_pem(name: str, public_key: Tensor) -> str:
    info = rfc5280.SubjectPublicKeyInfo()
    info["algorithm"]["algorithm"] = (der.OIDS | der.DSA_OIDS)[name]
    info["subjectPublicKey"] = univ.BitString.fromOctetString(to_bytes(public_key))
    return pem.encode(pem.PUBLIC, encoder.encode(info))
