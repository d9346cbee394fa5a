"""The mistakes in Saber that a round trip does not show."""

import numpy as np
import pytest
from reference import saber
from reference.bits import pack
from support import (
    as_bytes,
    byte_rows,
    decaps,
    exchange,
    first_nist_record,
    row,
    rows,
    seeded,
    seeded_ints,
    seeded_keys,
)

pytestmark = pytest.mark.kernels
SCHEMES = list(saber.PARAMETERS)

# SHA-256 of the first record of each set's known-answer file in the NIST submission.
FIRST_RECORDS = {
    "lightsaber": "dc2233ae221cfabbb1db5ab1a76c93967d37de9f87a8092561f95ab28eff6061",
    "saber": "c9e2c16f41f162c607a1d5704107159e5e12713b9bb8c356b1d68b216e79096e",
    "firesaber": "937d9b2e139112e13d4093a6afe715deff476e4d578208b9e8e1809de43835cd",
}


def test_first_nist_record(kem, device):
    # It fixes which side takes the transpose, which coins are hashed, and each rounding constant.
    assert first_nist_record(kem, device, [32, 32, 32]) == FIRST_RECORDS[kem.name]


def test_a_flip_in_any_ciphertext_byte_is_rejected(kem, device):
    secret_key, honest, _ = exchange(kem, device)
    forged = [(int.from_bytes(honest) ^ 1 << 8 * i + i % 8).to_bytes(len(honest)) for i in range(len(honest))]
    assert decaps(kem, device, [secret_key], forged) == [saber.rejection(secret_key, one) for one in forged]


def test_the_stored_secret_is_twos_complement_in_13_bits(kem, device):
    rank, mu, _ = saber.PARAMETERS[kem.name]
    secret_keys = byte_rows(seeded_keys(kem, 20, device=device).secret_key)
    values = np.unique([saber.vector(key[: 416 * rank], 13) for key in secret_keys])
    assert list(values) == sorted(value % 8192 for value in range(-mu // 2, mu // 2 + 1))


def test_a_forged_secret_counts_mod_p_and_not_by_its_low_byte(kem, device):
    rank, _, _ = saber.PARAMETERS[kem.name]
    secret_key, ciphertext, shared_secret = exchange(kem, device)
    s, rest = saber.vector(secret_key[: 416 * rank], 13), secret_key[416 * rank :]
    noise = seeded_ints("noise", 0, 8, rank, 256)
    forged = [pack(s + step * noise, 13) + rest for step in (1024, 512, 256)]

    rejected = saber.rejection(secret_key, ciphertext)
    assert decaps(kem, device, forged, [ciphertext]) == [shared_secret, rejected, rejected]


def test_decryption_is_exact_for_any_13_bit_secret(kem, device):
    # A rejection hides what was decrypted, so this looks inside.
    rank, _, _ = saber.PARAMETERS[kem.name]
    secret_key, ciphertext, _ = exchange(kem, device)
    scheme, wide = kem._scheme, seeded_ints("wide", 0, 8192, 4, rank, 256)
    wide[0], wide[1] = 8191, 4096 + 511
    keys = rows([pack(s, 13) + secret_key[416 * rank :] for s in wide], device)
    ciphertexts = [b"\xff" * len(ciphertext), b"\xff" * len(ciphertext), ciphertext, ciphertext]

    messages = scheme._decrypt(scheme.prepare_secret_key(keys)[2], rows(ciphertexts, device))

    assert byte_rows(messages) == [saber.decrypt(kem.name, *pair) for pair in zip(wide, ciphertexts, strict=True)]


def test_decryption_flips_exactly_at_its_thresholds(kem, device):
    # With s = 1, v is b itself, so this meets every v with every value of the second part.
    rank, _, t = saber.PARAMETERS[kem.name]
    s = np.zeros((rank, 256), np.int64)
    s[0, 0] = 1
    ciphertexts = [
        pack(np.arange(start, start + 256 * rank), 10) + pack([c] * 256, t)
        for start in range(0, 1024, 256)
        for c in range(2**t)
    ]
    scheme = kem._scheme
    key = scheme.prepare_secret_key(rows([pack(s, 13).ljust(kem.secret_key_bytes, b"\0")], device))

    messages = scheme._decrypt(key[2], rows(ciphertexts, device))

    assert byte_rows(messages) == [saber.decrypt(kem.name, s, one) for one in ciphertexts]


def test_the_stored_hash_is_trusted(kem, device):
    secret_key, _, _ = exchange(kem, device)
    public_key, h, m = secret_key[-64 - kem.public_key_bytes : -64], bytes(32), bytes(range(32))
    K, r = saber.G(m + h)
    ciphertext = saber.encrypt(kem.name, public_key, m, r)

    secrets = decaps(kem, device, [secret_key[:-64] + h + secret_key[-32:], secret_key], [ciphertext])

    assert secrets == [saber.H(K + saber.H(ciphertext)), saber.rejection(secret_key, ciphertext)]


def test_every_public_key_is_accepted(kem, device):
    public_key, coins = b"\xff" * kem.public_key_bytes, seeded("coins", 32, device=device)

    results = kem.encaps(row(public_key, device), coins=coins)

    assert kem.is_valid_public_key(row(public_key, device))
    assert tuple(map(as_bytes, results)) == saber.encaps(kem.name, public_key, as_bytes(coins))
