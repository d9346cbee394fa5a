"""The mistakes in ML-KEM that a round trip does not show."""

import hashlib

import numpy as np
import pytest
import torch
from reference import ml_kem
from reference.bits import pack, unpack
from support import ML_KEM, as_bytes, byte_rows, rows, seeded, seeded_keys

import torchkem

pytestmark = pytest.mark.kernels
SCHEMES = ML_KEM


def test_a_flip_in_any_ciphertext_byte_gives_exactly_the_rejection_secret(kem, device):
    public_key, secret_key = seeded_keys(kem, device=device)
    ciphertext, _ = kem.encaps(public_key, coins=seeded("m", 32, device=device))
    flips = torch.diag(1 << torch.arange(kem.ciphertext_bytes) % 8).to(device, torch.uint8)

    secrets = kem.decaps(secret_key, ciphertext ^ flips)

    z = as_bytes(secret_key[-32:])
    assert byte_rows(secrets) == [hashlib.shake_256(z + c).digest(32) for c in byte_rows(ciphertext ^ flips)]


@pytest.mark.parametrize(("value", "valid"), [(3328, True), (3329, False), (4095, False)])
def test_the_modulus_check_sees_every_field(kem, device, value, valid):
    public_key = as_bytes(seeded_keys(kem, device=device).public_key)
    fields = unpack(public_key[:-32], 12)
    edited = np.where(np.eye(len(fields), dtype=bool), value, fields)
    keys = rows([pack(line, 12) + b"\xff" * 32 for line in edited], device)  # rho may be anything

    assert kem.is_valid_public_key(keys).tolist() == [valid] * len(keys)


def test_the_hash_check_sees_every_byte_of_the_public_key_and_its_hash(kem, device):
    _, secret_key = seeded_keys(kem, device=device)
    flips = torch.eye(kem.secret_key_bytes, dtype=torch.uint8, device=device)
    start = kem.public_key_bytes - 32
    ciphertext = seeded("junk", kem.ciphertext_bytes, device=device)

    with pytest.raises(torchkem.InvalidKeyError, match=f"rows {start}, .* and {kem.public_key_bytes + 32 - 5} more"):
        kem.decaps(secret_key ^ flips, ciphertext)


def test_keys_whose_matrix_needs_a_fourth_block(kem, device):
    k = ml_kem.PARAMETERS[kem.name][0]

    def needs_fourth_block(coins):
        rho, _ = ml_kem.G(coins[:32] + bytes([k]))
        return any((ml_kem.candidates(rho, i, j, 3) < ml_kem.Q).sum() < 256 for i in range(k) for j in range(k))

    coins = seeded("fourth block", 128, 64, device=device)
    chosen = [i for i, one in enumerate(byte_rows(coins)) if needs_fourth_block(one)]
    public_key, _ = kem.keygen(coins=coins)

    assert chosen
    assert byte_rows(public_key[chosen]) == [ml_kem.keygen(kem.name, one)[0] for one in byte_rows(coins[chosen])]


def test_unchecked_keys_are_read_mod_q(kem, device):
    public_key = b"\xff" * kem.public_key_bytes
    m = seeded("m", 1, 32, device=device)

    results = kem.encaps(rows([public_key], device), coins=m, check_keys=False)

    assert tuple(map(as_bytes, results)) == ml_kem.encaps(kem.name, public_key, as_bytes(m))
