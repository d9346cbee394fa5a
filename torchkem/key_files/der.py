"""The ASN.1 of key files, beyond what pyasn1-modules defines."""

from typing import Any

from pyasn1.codec.der import decoder
from pyasn1.type import namedtype, tag, univ

from torchkem.errors import InvalidKeyError
from torchkem.kem.x_wing import X_WING

MAX_BYTES = 16 << 10  # the largest key, in its longest layout, takes 8 KiB

OIDS = {
    "ml-kem-512": "2.16.840.1.101.3.4.4.1",
    "ml-kem-768": "2.16.840.1.101.3.4.4.2",
    "ml-kem-1024": "2.16.840.1.101.3.4.4.3",
    X_WING: "1.3.6.1.4.1.62253.25722",
}
DSA_OIDS = {
    "ml-dsa-44": "2.16.840.1.101.3.4.3.17",
    "ml-dsa-65": "2.16.840.1.101.3.4.3.18",
    "ml-dsa-87": "2.16.840.1.101.3.4.3.19",
}


class SeedAndExpanded(univ.Sequence):
    componentType = namedtype.NamedTypes(
        namedtype.NamedType("seed", univ.OctetString()), namedtype.NamedType("expanded", univ.OctetString())
    )


class LatticePrivateKey(univ.Choice):
    """ML-KEM's (RFC 9935) and ML-DSA's (RFC 9881)."""

    componentType = namedtype.NamedTypes(
        namedtype.NamedType(
            "seed", univ.OctetString().subtype(implicitTag=tag.Tag(tag.tagClassContext, tag.tagFormatSimple, 0))
        ),
        namedtype.NamedType("expanded", univ.OctetString()),
        namedtype.NamedType("both", SeedAndExpanded()),
    )


def match(data: Any, schema: type) -> Any:
    """The value that is all of `data`, or None if that does not fit the schema."""
    try:
        value, rest = decoder.decode(bytes(data), asn1Spec=schema())
    except Exception:  # pyasn1 raises many kinds for bad input, and its messages quote the key
        return None
    return value if value.isValue and not rest else None


def decode(data: Any, schema: type) -> Any:
    if (value := match(data, schema)) is None:
        raise damaged("its ASN.1 is malformed")
    return value


def oid(algorithm: Any) -> str:
    """That of an AlgorithmIdentifier."""
    arcs = algorithm["algorithm"].asTuple()
    if len(arcs) > 32 or max(arcs) >> 128:
        raise damaged("its algorithm's identifier is malformed")
    return ".".join(map(str, arcs))


def damaged(reason: str) -> InvalidKeyError:
    return InvalidKeyError(f"the key is damaged: {reason}.")
