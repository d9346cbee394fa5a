"""Each cipher with a message to a row, against `cryptography`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference.hpke import CIPHERS
from support import byte_rows, misaligned, rows, seeded

from torchkem import ops
from torchkem.ops.ciphers import KEY_BYTES

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("cipher", CIPHERS)]


def check_both_ways(cipher, plain, lengths, aad, header_bytes, offset, device):
    count, width = plain.shape
    key, nonce, header = (
        seeded("key", count, KEY_BYTES[cipher]),
        seeded("nonce", count, 12),
        seeded("header", count, header_bytes),
    )
    expected = [
        start + CIPHERS[cipher](k).encrypt(n, text[:length], a)
        for k, n, a, start, text, length in zip(*map(byte_rows, (key, nonce, aad, header, plain)), lengths, strict=True)
    ]
    key, nonce, aad, header, given = (misaligned(part.to(device), offset) for part in (key, nonce, aad, header, plain))
    sizes, full = torch.tensor(lengths, device=device)[:, None], header_bytes + width + 16

    sealed = ops.seal_records(cipher, key, nonce, aad, header, given, sizes)
    padded = misaligned(rows([line.ljust(full, b"\xa5") for line in expected], device), offset)
    opened, valid = ops.open_records(cipher, key, nonce, aad, header_bytes, padded, sizes + header_bytes + 16)

    assert byte_rows(sealed) == [line.ljust(full, b"\0") for line in expected]
    assert byte_rows(opened) == [
        text[:n].ljust(width, b"\0") for text, n in zip(byte_rows(plain), lengths, strict=True)
    ]
    assert valid.all()


def test_every_short_length_and_those_around_a_tile(device, cipher):
    lengths = [*range(290), 511, 512, 513, 1023, 1024, 1025, 2047, 2048, 2049, 4096, 4099]
    check_both_ways(cipher, seeded("plain", len(lengths), 4099), lengths, seeded("aad", len(lengths), 5), 3, 1, device)


def test_associated_data_that_ends_in_any_lane(device, cipher):
    for size in [*range(0, 560, 15), 512, 2047, 2048, 2049]:
        check_both_ways(cipher, seeded("plain", 4, 2100), [0, 17, 512, 2100], seeded("aad", 4, size), 0, 0, device)


@given(
    lengths=st.lists(st.integers(0, 100) | st.integers(0, 5000), min_size=1, max_size=9),
    spare=st.integers(0, 40),
    aad=st.integers(0, 40) | st.integers(0, 4200),
    header=st.sampled_from([0, 1, 768, 1120]),
    offset=st.integers(0, 16),
)
def test_any_shape(device, cipher, lengths, spare, aad, header, offset):
    plain = seeded(lengths, len(lengths), max(lengths) + spare)
    check_both_ways(cipher, plain, lengths, seeded(aad, len(lengths), aad), header, offset, device)


def test_the_largest_sums(device, cipher):
    # Encrypting is its own inverse, so this plaintext gives a ciphertext of all ones.
    ones = torch.full((1, 4096), 0xFF, dtype=torch.uint8)
    key, nonce = byte_rows(seeded("key", 1, KEY_BYTES[cipher]))[0], byte_rows(seeded("nonce", 1, 12))[0]
    plain = rows([CIPHERS[cipher](key).encrypt(nonce, byte_rows(ones)[0], None)[:-16]])
    check_both_ways(cipher, plain, [4096], ones, 0, 0, device)


@pytest.mark.parametrize("size", [1, 2048, 2049, 6200])
def test_a_damaged_record_leaves_neither_plaintext_nor_ciphertext(device, cipher, size):
    key, nonce, aad, plain = (seeded(width, 3, width, device=device) for width in (KEY_BYTES[cipher], 12, 0, size))
    sealed = ops.seal_records(cipher, key, nonce, aad, aad, plain, None)
    sealed[1, size // 2] ^= 1

    opened, valid = ops.open_records(cipher, key, nonce, aad, 0, sealed, None)

    assert valid.flatten().tolist() == [True, False, True]
    assert torch.equal(opened, plain * valid)


def test_a_length_that_does_not_fit_gives_zeros(device, cipher):
    lengths = torch.tensor([-(2**63), -1, 101, 2**31, 2**32 + 50, 2**63 - 1], device=device)[:, None]
    key, nonce, aad, data = (seeded(width, 6, width, device=device) for width in (KEY_BYTES[cipher], 12, 0, 100))

    opened, valid = ops.open_records(cipher, key, nonce, aad, 0, data, lengths)

    assert not opened.any()
    assert not valid.any()
    assert not ops.seal_records(cipher, key, nonce, aad, nonce, data, lengths).any()


def test_one_key_never_seals_two_rows(device, cipher):
    key, nonce, plain = (
        seeded("k", 1, KEY_BYTES[cipher], device=device),
        seeded("n", 1, 12, device=device),
        seeded("p", 2, 9, device=device),
    )
    with pytest.raises(RuntimeError, match="a key of its own"):
        ops.seal_records(cipher, key, nonce, plain, plain, plain, None)


def test_each_size_of_team(device, cipher):
    """On a GPU, AES-GCM gives a row more lanes the longer the rows are, and the fewer."""
    for width in (96, 97, 300, 900, 1024, 2000):
        lengths = [width, *range(0, width, 29)]
        check_both_ways(
            cipher, seeded("plain", len(lengths), width), lengths, seeded("a", len(lengths), 33), 16, 0, device
        )


@pytest.mark.cuda
@pytest.mark.parametrize("count", [20_001, 40_000, 66_000])
def test_many_aligned_rows_agree_with_the_cpu(cipher, count):
    operands = [seeded(width, count, width) for width in (KEY_BYTES[cipher], 12, 16, 32, 528)]
    lengths = 528 - torch.arange(count)[:, None] % 7 * 47
    sealed = ops.seal_records(cipher, *operands, lengths)
    *keys, header, plain = (operand.cuda() for operand in operands)

    opened, valid = ops.open_records(cipher, *keys, 32, sealed.cuda(), lengths.cuda() + 48)

    assert torch.equal(ops.seal_records(cipher, *keys, header, plain, lengths.cuda()).cpu(), sealed)
    assert valid.all()
    assert torch.equal(opened, plain * (torch.arange(528) < lengths).cuda())


def test_a_counter_that_carries_into_its_second_and_third_bytes(device, cipher):
    size = 16 * 65536 + 100
    check_both_ways(cipher, seeded("plain", 1, size), [size], seeded("aad", 1, 0), 0, 0, device)


def test_a_name_that_no_kernel_has_and_a_key_of_another_size_are_refused(device, cipher):
    key, nonce = seeded("key", 1, KEY_BYTES[cipher], device=device), seeded("nonce", 1, 12, device=device)
    with pytest.raises(RuntimeError, match="there is no cipher"):
        ops.seal_records(f"{cipher}-siv", key, nonce, key, key, key, None)
    with pytest.raises(RuntimeError, match="expected rows of"):
        ops.seal_records(cipher, seeded("key", 1, 48 - KEY_BYTES[cipher], device=device), nonce, key, key, key, None)
