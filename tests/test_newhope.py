"""The mistakes in NewHope that a round trip does not show."""

import hashlib

import numpy as np
import pytest
import torch
from reference import newhope
from reference.bits import pack, unpack
from support import as_bytes, byte_rows, decaps, exchange, first_nist_record, row, seeded, seeded_keys, variants

pytestmark = pytest.mark.kernels
SCHEMES = list(newhope.PARAMETERS)
Q = newhope.Q

# For tests of one of the two KEMs.
every_cca = pytest.mark.parametrize(("cca", "place"), variants(SCHEMES[:2]))
every_cpa = pytest.mark.parametrize(("cpa", "place"), variants(SCHEMES[2:]))

# SHA-256 of the first record of each set's known-answer file, in the version with domain bytes.
FIRST_RECORDS = {
    "newhope-512": "4290da64305e70e65766be5d4e488dee2b4b238172876ceefc931934b6964a7d",
    "newhope-1024": "4a21f329bb5402a90d343af01ec1c8bc8ffffa8098cb0b89e1d2129f5157a073",
    "newhope-512-cpa": "7df3eae4740483a61d13610f6bc2221f27e32c7849cf371e9770f986ce6fdb54",
    "newhope-1024-cpa": "440e2afb40d212a44d1bb1dc9963d7c942fa6ceb16fed2b1ccf015fa75ab115b",
}

# Coins whose uniform polynomial needs a second block of one stream, and SHA-256 of pk || sk || ct || ss.
SECOND_SQUEEZE_COINS = bytes.fromhex("788349")
SECOND_SQUEEZE = {
    "newhope-512": "66b3b2c4ea4e3b075bbadaccdd54a5404d0a71ed4dbdb19c7f7c987b9939a66f",
    "newhope-1024": "4e1891112bbb0e16e103a9a95ea53741b353259a5fff769c9cb7040bdb18224a",
    "newhope-512-cpa": "0aef4a9a83eec72994ec3d2ec96f3d32c8a25196ccba3a905619ca17efee71d7",
    "newhope-1024-cpa": "b9878a1e5ae26bcdfff26e388c052b62b05fdbee67f7f8ac821859269218d695",
}


def unreduced(kem, data):
    """The same bytes, with q added to each field of the polynomial at their start that has room for it."""
    n = newhope.PARAMETERS[kem.name]
    fields = unpack(data, 14, n)
    changed = pack(np.where(fields + Q < 2**14, fields + Q, fields), 14) + data[14 * n // 8 :]
    assert changed != data
    return changed


def test_first_nist_record(kem, device):
    # It fixes the transforms' order and roots, and the place of every domain, nonce and block byte.
    assert first_nist_record(kem, device, [32] * (kem.keygen_coin_bytes // 32)) == FIRST_RECORDS[kem.name]


def test_a_second_squeeze_in_one_row_of_a_batch(kem, device):
    coins = seeded("coins", 7, kem.keygen_coin_bytes, device=device)
    coins[5] = row(SECOND_SQUEEZE_COINS.ljust(kem.keygen_coin_bytes, b"\0"), device)

    pk, sk = kem.keygen(coins=coins)
    ct, ss = kem.encaps(pk, coins=torch.zeros(7, 32, dtype=torch.uint8, device=device))

    assert sum(newhope.words(as_bytes(pk[5, -32:]), 6, 84) < 5 * Q) == 62
    assert hashlib.sha256(b"".join(as_bytes(x[5]) for x in (pk, sk, ct, ss))).hexdigest() == SECOND_SQUEEZE[kem.name]
    assert byte_rows(pk) == [newhope.keygen(kem.name, one)[0] for one in byte_rows(coins)]
    assert torch.equal(kem.decaps(sk, ct), ss)


def test_unreduced_fields_in_a_secret_key_count_mod_q(kem, device):
    secret_key, ciphertext, shared_secret = exchange(kem, device)
    assert decaps(kem, device, [unreduced(kem, secret_key)], [ciphertext]) == [shared_secret]


def test_every_public_key_is_accepted_and_hashed_as_it_came(kem, device):
    public_key, coins = as_bytes(seeded_keys(kem, device=device).public_key), seeded("coins", 32, device=device)

    for one in (unreduced(kem, public_key), b"\xff" * len(public_key)):
        results = kem.encaps(row(one, device), coins=coins)

        assert kem.is_valid_public_key(row(one, device))
        assert tuple(map(as_bytes, results)) == newhope.encaps(kem.name, one, as_bytes(coins))


@every_cca
def test_a_flip_in_any_part_of_a_ciphertext_is_rejected(cca, place):
    secret_key, honest, _ = exchange(cca, place)
    places = [*range(0, len(honest) - 32, 15), *range(len(honest) - 33, len(honest))]  # the last 32 bytes are tau
    forged = [(int.from_bytes(honest, "little") ^ 1 << 8 * i + i % 8).to_bytes(len(honest), "little") for i in places]
    assert decaps(cca, place, [secret_key], forged) == [newhope.rejection(secret_key, one) for one in forged]


@every_cca
def test_an_unreduced_ciphertext_is_rejected(cca, place):
    secret_key, ciphertext, _ = exchange(cca, place)
    forged = unreduced(cca, ciphertext)
    assert decaps(cca, place, [secret_key], [forged]) == [newhope.rejection(secret_key, forged)]


@every_cca
def test_the_stored_hash_is_trusted(cca, place):
    secret_key, _, _ = exchange(cca, place)
    public_key, h = secret_key[-64 - cca.public_key_bytes : -64], bytes(32)
    ciphertext, shared_secret = newhope.derive(public_key, h, bytes(range(32)))

    secrets = decaps(cca, place, [secret_key[:-64] + h + secret_key[-32:], secret_key], [ciphertext])

    assert secrets == [shared_secret, newhope.rejection(secret_key, ciphertext)]


@every_cpa
def test_without_rejection_a_changed_ciphertext_can_give_the_same_secret(cpa, place):
    secret_key, ciphertext, shared_secret = exchange(cpa, place)
    nudged = ciphertext[:-1] + bytes([ciphertext[-1] ^ 0x20])  # the lowest bit of the last field
    assert decaps(cpa, place, [secret_key], [unreduced(cpa, ciphertext), nudged]) == [shared_secret] * 2
