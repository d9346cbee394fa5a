"""New key files. They hold the seed alone, which is the one form that both OpenSSL and `cryptography` read."""

from pyasn1.codec.der import encoder
from pyasn1.type import univ
from pyasn1_modules import rfc5280, rfc5958
from torch import Tensor

from torchkem import dsa, kem
from torchkem.host import random_bytes, to_bytes, to_tensor
from torchkem.kem.x_wing import X_WING
from torchkem.key_files import der, pem


def new_key_pems(name: str) -> tuple[str, str]:
    """Makes a new KEM key pair, as the text of two PEM files.

    Args:
        name: "ml-kem-512", "ml-kem-768", "ml-kem-1024" or "x-wing".

    Returns:
        The private key (PKCS#8, with no passphrase), and then its public key (SPKI).

    Raises:
        ValueError: The scheme is unknown, or has no PEM format.

    Example:
        >>> from torchkem.key_files import new_key_pems
        >>> private, public = new_key_pems("ml-kem-768")
        >>> torchkem.Identity.parse(private).recipient == torchkem.Recipient.parse(public)
        True
    """
    scheme = _kem_with_pem(name)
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
    """Encodes a public key as the text of a PEM file.

    Args:
        name: An ML-KEM, X-Wing or ML-DSA scheme, such as "ml-kem-768".
        public_key: One key, uint8 [public_key_bytes].

    Returns:
        The key as SPKI in PEM, which `load_key` reads.

    Raises:
        ValueError: The scheme is unknown or has no PEM format, or the key is not of its length.

    Example:
        >>> from torchkem.key_files import public_pem
        >>> public_key, secret_key = torchkem.get("ml-kem-768").keygen()
        >>> torchkem.Recipient.parse(public_pem("ml-kem-768", public_key)).scheme
        'ml-kem-768'
    """
    scheme = dsa.get(name) if "dsa" in name.lower() else _kem_with_pem(name)
    if len(key := to_bytes(public_key)) != scheme.public_key_bytes:
        raise ValueError(f"a public key of {scheme.name} has {scheme.public_key_bytes} bytes, got {len(key)}.")
    info = rfc5280.SubjectPublicKeyInfo()
    info["algorithm"]["algorithm"] = (der.OIDS | der.DSA_OIDS)[scheme.name]
    info["subjectPublicKey"] = univ.BitString.fromOctetString(key)
    return pem.encode(pem.PUBLIC, encoder.encode(info))


def _kem_with_pem(name: str) -> kem.KEM:
    if (scheme := kem.get(name)).name not in der.OIDS:
        raise ValueError(f"{scheme.name} keys have no PEM format. Choose from {', '.join(der.OIDS)}.")
    return scheme
