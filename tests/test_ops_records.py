"""ChaCha20-Poly1305 with a message to a row, against `cryptography`."""

import pytest
import torch
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given
from hypothesis import strategies as st
from support import byte_rows, misaligned, rows, seeded

from torchkem import ops

pytestmark = pytest.mark.kernels


def check_both_ways(plain, lengths, aad, header_bytes, offset, device):
    count, width = plain.shape
    key, nonce, header = seeded("key", count, 32), seeded("nonce", count, 12), seeded("header", count, header_bytes)
    expected = [
        start + ChaCha20Poly1305(k).encrypt(n, text[:length], a)
        for k, n, a, start, text, length in zip(*map(byte_rows, (key, nonce, aad, header, plain)), lengths, strict=True)
    ]
    key, nonce, aad, header, given = (misaligned(part.to(device), offset) for part in (key, nonce, aad, header, plain))
    sizes, full = torch.tensor(lengths, device=device)[:, None], header_bytes + width + 16

    sealed = ops.seal_records(key, nonce, aad, header, given, sizes)
    padded = misaligned(rows([line.ljust(full, b"\xa5") for line in expected], device), offset)
    opened, valid = ops.open_records(key, nonce, aad, header_bytes, padded, sizes + header_bytes + 16)

    assert byte_rows(sealed) == [line.ljust(full, b"\0") for line in expected]
    assert byte_rows(opened) == [
        text[:n].ljust(width, b"\0") for text, n in zip(byte_rows(plain), lengths, strict=True)
    ]
    assert valid.all()


def test_every_short_length_and_those_around_a_tile(device):
    lengths = [*range(290), 511, 512, 513, 1023, 1024, 1025, 2047, 2048, 2049, 4096, 4099]
    check_both_ways(seeded("plain", len(lengths), 4099), lengths, seeded("aad", len(lengths), 5), 3, 1, device)


def test_associated_data_that_ends_in_any_lane(device):
    for size in [*range(0, 560, 15), 512, 2047, 2048, 2049]:
        check_both_ways(seeded("plain", 4, 2100), [0, 17, 512, 2100], seeded("aad", 4, size), 0, 0, device)


@given(
    lengths=st.lists(st.integers(0, 100) | st.integers(0, 5000), min_size=1, max_size=9),
    spare=st.integers(0, 40),
    aad=st.integers(0, 40) | st.integers(0, 4200),
    header=st.sampled_from([0, 1, 768, 1120]),
    offset=st.integers(0, 16),
)
def test_any_shape(device, lengths, spare, aad, header, offset):
    plain = seeded(lengths, len(lengths), max(lengths) + spare)
    check_both_ways(plain, lengths, seeded(aad, len(lengths), aad), header, offset, device)


def test_the_largest_sums(device):
    # Encrypting is its own inverse, so this plaintext gives a ciphertext of all ones.
    ones = torch.full((1, 4096), 0xFF, dtype=torch.uint8)
    key, nonce = byte_rows(seeded("key", 1, 32))[0], byte_rows(seeded("nonce", 1, 12))[0]
    plain = rows([ChaCha20Poly1305(key).encrypt(nonce, byte_rows(ones)[0], None)[:-16]])
    check_both_ways(plain, [4096], ones, 0, 0, device)


@pytest.mark.parametrize("size", [1, 2048, 2049, 6200])
def test_a_damaged_record_leaves_neither_plaintext_nor_ciphertext(device, size):
    key, nonce, aad, plain = (seeded(width, 3, width, device=device) for width in (32, 12, 0, size))
    sealed = ops.seal_records(key, nonce, aad, aad, plain, None)
    sealed[1, size // 2] ^= 1

    opened, valid = ops.open_records(key, nonce, aad, 0, sealed, None)

    assert valid.flatten().tolist() == [True, False, True]
    assert torch.equal(opened, plain * valid)


def test_a_length_that_does_not_fit_gives_zeros(device):
    lengths = torch.tensor([-(2**63), -1, 101, 2**31, 2**32 + 50, 2**63 - 1], device=device)[:, None]
    key, nonce, aad, data = (seeded(width, 6, width, device=device) for width in (32, 12, 0, 100))

    opened, valid = ops.open_records(key, nonce, aad, 0, data, lengths)

    assert not opened.any()
    assert not valid.any()
    assert not ops.seal_records(key, nonce, aad, nonce, data, lengths).any()


def test_one_key_never_seals_two_rows(device):
    key, nonce, plain = (
        seeded("k", 1, 32, device=device),
        seeded("n", 1, 12, device=device),
        seeded("p", 2, 9, device=device),
    )
    with pytest.raises(RuntimeError, match="a key of its own"):
        ops.seal_records(key, nonce, plain, plain, plain, None)
