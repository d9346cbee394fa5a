"""What is particular to X-Wing."""

import pytest
import torch
from reference import x_wing
from support import as_bytes, byte_rows, known_answers, row, rows, seeded, seeded_keys, shared_json

import torchkem
from torchkem.kem.x_wing import MOST_TABLES

pytestmark = pytest.mark.kernels
SCHEMES = ["x-wing"]


def test_vectors_of_the_draft(kem, device):
    for case in shared_json("vectors/hpke/x-wing-draft.json"):
        public_key, secret_key = kem.keygen(coins=row(case["seed"], device))
        ciphertext, shared_secret = kem.encaps(public_key, coins=row(case["eseed"], device))
        results = (public_key, ciphertext, shared_secret, kem.decaps(secret_key, ciphertext))
        assert [as_bytes(result).hex() for result in results] == [case[field] for field in ("pk", "ct", "ss", "ss")]


def test_a_share_of_low_order_is_hashed_as_zeros(kem, device):
    case = known_answers("x-wing")[0]
    secret = kem.decaps(row(case["secret_key"], device), row(case["ciphertext"][:-64] + "00" * 32, device))
    assert as_bytes(secret).hex() == "66f351fe0c4ee50b67e8717a65dbe24bc26cf85b555a8cc5e507d153e8eb56b6"


def test_the_top_bit_of_a_point_is_hashed_though_x25519_ignores_it(kem, device):
    public_key, secret_key = seeded_keys(kem, device=device)
    coins = seeded("coins", 64, device=device)
    ciphertext, shared_secret = kem.encaps(public_key, coins=coins)
    public_key[-1] ^= 0x80
    ciphertext[-1] ^= 0x80

    secrets = byte_rows(torch.stack([kem.encaps(public_key, coins=coins)[1], kem.decaps(secret_key, ciphertext)]))

    assert as_bytes(shared_secret) not in secrets
    assert secrets[0] == x_wing.encaps("x-wing", as_bytes(public_key), as_bytes(coins))[1]
    assert secrets[1] == x_wing.decaps("x-wing", as_bytes(secret_key), as_bytes(ciphertext))


@pytest.mark.parametrize("keys", [MOST_TABLES, MOST_TABLES + 1])
def test_an_encapsulator_takes_any_point_and_keeps_tables_only_for_few_keys(kem, device, keys):
    public_keys = seeded_keys(kem, device=device).public_key.repeat(keys, 1)
    public_keys[:, -32:] = seeded("points", keys, 32, device=device)
    coins = seeded("coins", 3, keys, 64, device=device)

    encapsulator = kem.encapsulator(public_keys)

    assert all(map(torch.equal, encapsulator(coins=coins), kem.encaps(public_keys, coins=coins)))
    assert (encapsulator._key[-1].shape[-1] > 32) == (keys <= MOST_TABLES)


def test_the_ml_kem_half_of_a_public_key_is_checked(kem, device):
    with pytest.raises(torchkem.InvalidKeyError, match="X-Wing encaps: public_key is invalid in row 1"):
        kem.encaps(rows([bytes(1184) + b"\xff" * 32, b"\xff" * 1216], device))


def test_the_secret_key_is_a_copy_of_the_coins(kem, device):
    coins = seeded("coins", 32, device=device)
    secret_key = kem.keygen(coins=coins).secret_key
    assert torch.equal(secret_key, coins)
    assert secret_key.data_ptr() != coins.data_ptr()
