"""Every scheme, device and engine gives the standard's bytes."""

import hashlib

import pytest
import torch
from reference import ctru_prime, frodo, lac, ml_kem, newhope, ntru, saber, x_wing
from support import as_bytes, byte_rows, known_answers, rows, scaled, seeded

pytestmark = pytest.mark.kernels

REFERENCES = dict.fromkeys(ml_kem.PARAMETERS, ml_kem) | dict.fromkeys(ntru.PARAMETERS, ntru)
REFERENCES |= dict.fromkeys(frodo.PARAMETERS, frodo) | {"x-wing": x_wing}
REFERENCES |= dict.fromkeys(saber.PARAMETERS, saber)
REFERENCES |= dict.fromkeys(ctru_prime.PARAMETERS, ctru_prime)
REFERENCES |= dict.fromkeys(newhope.PARAMETERS, newhope)
REFERENCES |= dict.fromkeys(lac.PARAMETERS, lac)

# Of 70 seeded key pairs, encapsulations and junk ciphertexts (3 if heavy), as the plain references compute them.
DIGESTS = {
    "ml-kem-512": "bbc8e2cc342d6828f34d5d11f4241db8",
    "ml-kem-768": "44ecfca5837916f42900942becc91096",
    "ml-kem-1024": "cfb185b7a42a47ab0c77f85b35add30e",
    "x-wing": "9e6b4c4ad06bdbc7cd13254d51a2a105",
    "ntru-hps-2048-509": "f9df020d5ab8a3993000d17eefa84282",
    "ntru-hps-2048-677": "155372351c5ac7313d606b8609e675b6",
    "ntru-hps-4096-821": "28ee5eb5bc45d6b4ec2d1b027e316b1a",
    "ntru-hrss-701": "c659b3dde6c5b3d60781ff49e10de268",
    "frodokem-640-aes": "92761e6a095f4a98d7addcae1b3f70b8",
    "frodokem-640-shake": "02486be6e7475b82e9c9d52176476336",
    "frodokem-976-aes": "7cc5e1bd2cd5b56c8915c0d9bb208b48",
    "frodokem-976-shake": "82f3a2f7b5b4b94794585b587223634d",
    "frodokem-1344-aes": "12f2027aa0e4b81528a2f4b6cd64e88f",
    "frodokem-1344-shake": "b6ec022e862ac7ae2ff4ef499570cab5",
    "efrodokem-640-aes": "3463105644e3b2e2a90a6cba38189090",
    "efrodokem-640-shake": "dba5ff303a3b63ef2f1e73b3974dc630",
    "efrodokem-976-aes": "fa1d2dc87d4b029e7e914e996b708810",
    "efrodokem-976-shake": "ba9df9b95a71a1d778d251b803bea055",
    "efrodokem-1344-aes": "3325b6e07c71f189206769b054d70345",
    "efrodokem-1344-shake": "a2bb951bab27fa612610d50efb8ea3f8",
    "frodo-ii": "d053d21ac846044c256accb6feb8ac5d",
    "tensorfro": "6c7d951ab7d81788f0718836629a9b59",
    "lightsaber": "b9521ffdbcc89bd5d745e372ea8aa1f4",
    "saber": "0dd91ee574d0e3403f084336ae27fb59",
    "firesaber": "88b674e7c4323da80f8cf45e392b7749",
    "ctru-prime-653": "e014fe87b09231f711a0c73b35df7809",
    "ctru-prime-761": "408716957039354354451fa293108fa5",
    "ctru-prime-1277": "6316d7726032c65f3b481fa2fc51cf4c",
    "newhope-512": "323cbf4a0b09ac1b6891ceb9020d2e8b",
    "newhope-1024": "541634620e7b58c3b295c3bbf3aab0c1",
    "newhope-512-cpa": "d525f7d96bc6c347e34dd16c4f62bf45",
    "newhope-1024-cpa": "bdbf23bb294ffc66e1e227f844dc8314",
    "lac-128": "bae664aecdc91313037f5aa05602ac6d",
    "lac-192": "6cd6aa6ca53ac3c10df1c95bde935f7b",
    "lac-256": "f21cdc2118311b81c9b39e0231860e5e",
}


def test_vectors(kem, device):
    cases = known_answers(kem.name)
    case = {field: rows([case[field] for case in cases], device) for field in cases[0].keys() - {"rejections"}}

    public_key, secret_key = kem.keygen(coins=case["keygen_coins"])
    ciphertext, shared_secret = kem.encaps(case["public_key"], coins=case["encaps_coins"])

    assert torch.equal(public_key, case["public_key"])
    assert torch.equal(secret_key, case["secret_key"])
    assert torch.equal(ciphertext, case["ciphertext"])
    assert torch.equal(shared_secret, case["shared_secret"])
    assert torch.equal(kem.decaps(case["secret_key"], case["ciphertext"]), case["shared_secret"])


def test_vectors_of_rejections(kem, device):
    for case in known_answers(kem.name):
        secret_key = rows([case["secret_key"]], device)[0]
        forged = rows([rejection["ciphertext"] for rejection in case["rejections"]], device)
        expected = rows([rejection["shared_secret"] for rejection in case["rejections"]], device)

        assert torch.equal(kem.decaps(secret_key, forged), expected)
        assert torch.equal(kem.decapsulator(secret_key)(forged), expected)


def test_digest_of_seeded_cases(kem, device):
    count = scaled(kem.name, 70, 3)
    public_key, secret_key = kem.keygen(coins=seeded("keygen", count, kem.keygen_coin_bytes, device=device))
    ciphertext, shared_secret = kem.encaps(
        public_key, coins=seeded("encaps", count, kem.encaps_coin_bytes, device=device)
    )
    rejected = kem.decaps(secret_key, seeded("junk", count, kem.ciphertext_bytes, device=device))

    everything = b"".join(map(as_bytes, [public_key, secret_key, ciphertext, shared_secret, rejected]))

    assert hashlib.sha256(everything).hexdigest()[:32] == DIGESTS[kem.name]
    assert torch.equal(kem.decaps(secret_key, ciphertext), shared_secret)


def test_constant_coins_and_ciphertexts_match_the_reference(kem, device):
    reference = REFERENCES[kem.name]

    def inputs(size):
        every = [bytes(size), b"\xff" * size, b"\x80" * size, as_bytes(seeded("constant", size))]
        return every[: scaled(kem.name, 4, 2)]

    pairs = [reference.keygen(kem.name, coins) for coins in inputs(kem.keygen_coin_bytes)]
    public_key, secret_key = kem.keygen(coins=rows(inputs(kem.keygen_coin_bytes), device))
    assert list(zip(byte_rows(public_key), byte_rows(secret_key), strict=True)) == pairs

    for i, (public_bytes, secret_bytes) in enumerate(pairs):
        coins, forged = inputs(kem.encaps_coin_bytes), inputs(kem.ciphertext_bytes)
        results = zip(*map(byte_rows, kem.encaps(public_key[i], coins=rows(coins, device))), strict=True)
        assert list(results) == [reference.encaps(kem.name, public_bytes, one) for one in coins]
        secrets = byte_rows(kem.decaps(secret_key[i], rows(forged, device)))
        assert secrets == [reference.decaps(kem.name, secret_bytes, one) for one in forged]


def test_junk_secret_keys_match_the_reference(kem, device):
    secret_key = seeded("junk key", 3, kem.secret_key_bytes, device=device)
    secret_key[0] = 0xFF
    ciphertext = seeded("junk", 3, kem.ciphertext_bytes, device=device)

    secrets = kem.decaps(secret_key, ciphertext, check_keys=False)

    pairs = zip(byte_rows(secret_key), byte_rows(ciphertext), strict=True)
    assert byte_rows(secrets) == [REFERENCES[kem.name].decaps(kem.name, *pair) for pair in pairs]
