"""The mistakes in CTRU-Prime that a round trip does not show."""

import hashlib

import numpy as np
import pytest
from polynomials import assert_polys, polys
from reference import ctru_prime
from reference.bits import pack, unpack
from reference.ctru_prime import PARAMETERS
from support import as_bytes, byte_rows, decaps, flipped, known_answers, row, rows, seeded, seeded_ints, seeded_keys

pytestmark = pytest.mark.kernels
SCHEMES = list(PARAMETERS)

# A seed, z and the coins of encaps, and SHA-256 of the keys, ciphertext and secret that the designers' code gives.
DESIGNERS_CASES = {
    "ctru-prime-653": (
        "6d588e346505250d666f6273f962cc72414d76bf8ecf8f4bdf09c1910aa321ca",
        "bd9d0469dcefd9c2e5695cd23428931afd0f3dd82aea988d54e5557812f5344d",
        "84f6da8b47d3f1e0bf2b5e0e81d3e28d7c1463ac1dd6dd6b9b05de1e2bea6ea6",
        "28ad61694f67efa32b1e5d0764421566c3af3efe4c039cabed275d09540b92c2",
    ),
    "ctru-prime-761": (
        "7e07d1b37c4b4f2a787db048eb2ccb3288132015a7d92e0b16807eb6a356a46c",
        "ad16e68788d5ecb63a5d480ba74954c2260c6c38d66693dc7991209fb27cdba1",
        "4126ad0f1f64f102e946420fb5a9c44c29d701d9151a7213838183167b3de010",
        "1e0c5e34804e71f181eaf38392d87b4390105b4e6c7a9df14d9b6d510531abb8",
    ),
    "ctru-prime-1277": (
        "e4d037b3cabffcb37bd81c5b6a4302242c42fcab19d5a0e85b057319c5dcded0",
        "074219a294346e3b8ec54da3fc8506a7e9f330e364fdf782c451a33b1823c4a6",
        "591a9415b3c34dbc5d3e7e86b64f029f615c7640c01592823cfb7bc97ac0809a",
        "9ce75314fc95b2aa2cb5d7663113bf61b2d9afddd543a8e5782dd9c3fa137819",
    ),
}
COINS = bytes(range(32))


def encaps(kem, device, public_keys):
    results = kem.encaps(rows(public_keys, device), coins=rows([COINS] * len(public_keys), device))
    return list(zip(*map(byte_rows, results), strict=True))


def decrypt(kem, device, secret_keys, ciphertexts):
    """A rejection hides what was decrypted, so this looks inside."""
    _, _, f, _ = kem._scheme.prepare_secret_key(rows(secret_keys, device))
    return byte_rows(kem._scheme._decrypt(f, rows(ciphertexts, device)))


def exchange(kem, device):
    """An honest secret key, ciphertext and shared secret."""
    public_key, secret_key = map(as_bytes, seeded_keys(kem, device=device))
    return secret_key, *encaps(kem, device, [public_key])[0]


def test_a_case_of_the_designers_code(kem, device):
    # It fixes where g starts, what is hashed, the order of rounding and adding, and each packing.
    *coins, digest = DESIGNERS_CASES[kem.name]

    pk, sk = kem.keygen(coins=row(coins[0] + coins[1], device))
    ct, ss = kem.encaps(pk, coins=row(coins[2], device))

    assert hashlib.sha256(b"".join(map(as_bytes, (pk, sk, ct, ss)))).hexdigest() == digest


@pytest.mark.parametrize("name", SCHEMES)
def test_the_reference_gives_the_known_answers(name):
    for case in known_answers(name):
        field = {key: bytes.fromhex(value) for key, value in case.items() if key != "rejections"}
        pk, sk = ctru_prime.keygen(name, field["keygen_coins"])
        assert (pk, sk) == (field["public_key"], field["secret_key"])
        assert ctru_prime.encaps(name, pk, field["encaps_coins"]) == (field["ciphertext"], field["shared_secret"])
        for sent in (case, *case["rejections"]):
            assert ctru_prime.decaps(name, sk, bytes.fromhex(sent["ciphertext"])).hex() == sent["shared_secret"]


def test_what_decrypts_correctly_but_was_changed_gets_the_whole_rejection_secret(kem, device):
    # The designers' code returns most of the real secret for these. Spare bits are not read, the last coefficients
    # carry no message, and a low bit is within the noise.
    n, _, d, _ = PARAMETERS[kem.name]
    secret_key, honest, _ = exchange(kem, device)
    spare, low = range(n * d, 8 * len(honest)), [d * i for i in (0, n // 2, *range(n // 16 * 16, n))]
    forged = [flipped(honest, bit) for bit in (*spare, *low)]

    assert set(decrypt(kem, device, [secret_key], forged)) == {ctru_prime.message(kem.name, COINS)}
    assert decaps(kem, device, [secret_key], forged) == [ctru_prime.rejection(kem.name, secret_key, c) for c in forged]


def test_a_flip_in_any_ciphertext_byte_is_rejected(kem, device):
    secret_key, honest, _ = exchange(kem, device)
    forged = [flipped(honest, 8 * i + i % 8) for i in range(len(honest))]
    assert decaps(kem, device, [secret_key], forged) == [ctru_prime.rejection(kem.name, secret_key, c) for c in forged]


def test_the_secret_binds_exactly_33_bytes_of_the_key(kem, device):
    public_key = as_bytes(seeded_keys(kem, device=device).public_key)

    honest, inside, outside = encaps(kem, device, [public_key, *(flipped(public_key, 8 * i + 7) for i in (32, 33))])

    assert inside[1] != honest[1]
    assert outside[1] == honest[1] and outside[0] != honest[0]


def test_malformed_public_keys_are_accepted_and_named_by_their_own_bytes(kem, device):
    n, q, _, _ = PARAMETERS[kem.name]
    # The first pair of this one overflows, so its re-encoding starts with other bytes.
    overflowing = b"\xff\xff" + ctru_prime.pack_digits([q - 1] * n, [q] * n)[2:]
    assert ctru_prime.pack_digits(ctru_prime.unpack_h(kem.name, overflowing), [q] * n)[:33] != overflowing[:33]
    keys = [
        overflowing,
        bytes(len(overflowing)),
        b"\xff" * len(overflowing),
        as_bytes(seeded("junk", len(overflowing))),
    ]

    assert kem.is_valid_public_key(rows(keys, device)).all()
    assert encaps(kem, device, keys) == [ctru_prime.encaps(kem.name, key, COINS) for key in keys]


def test_the_spare_nibble_of_f_is_written_as_0_and_never_read(kem, device):
    n, _, _, _ = PARAMETERS[kem.name]
    secret_key, ciphertext, shared_secret = exchange(kem, device)
    changed = [flipped(secret_key, 4 * n + bit) for bit in range(4)]

    assert unpack(secret_key, 4)[n] == 0
    assert decaps(kem, device, changed, [ciphertext]) == [shared_secret] * 4


def test_decryption_is_exact_for_any_secret_key(kem, device):
    n, _, d, _ = PARAMETERS[kem.name]
    nibbles = [np.full(n, 0), np.full(n, 15), np.arange(n) % 2 * 15, seeded_ints("f", 0, 16, n)]
    values = [
        np.full(n, 2**d - 1),
        np.full(n, 2 ** (d - 1)),
        np.full(n, 2 ** (d - 1) - 1),
        seeded_ints("c", 0, 2**d, n),
    ]
    keys = [pack(f, 4).ljust(kem.secret_key_bytes, b"\0") for f in nibbles]
    ciphertexts = [pack(c, d) for c in values] * len(keys)

    messages = decrypt(kem, device, keys, ciphertexts)

    secrets = [ctru_prime.split(kem.name, key)[0] for key in keys for _ in values]
    assert messages == [ctru_prime.decrypt(kem.name, *pair) for pair in zip(secrets, ciphertexts, strict=True)]


def test_products_with_a_sampled_operand_are_exact_at_their_largest(kem, device):
    # These overflow the designers' NTT, unless h is centred and each sum is lifted before the ring folds it.
    n, q, _, eta = PARAMETERS[kem.name]
    pairs = [(np.full(n, h), np.full(n, r)) for h in (q - 1, q // 2, q // 2 + 1) for r in (eta, -eta)]
    h, r = (polys(operands, device) for operands in zip(*pairs, strict=True))

    assert_polys(kem._scheme._times_sampled(h, r), [ctru_prime.multiply(*pair, q) for pair in pairs])
