"""Ops on byte strings, against hashlib and cryptography."""

import hashlib
import hmac

import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from hypothesis import given
from hypothesis import strategies as st
from support import SPONGE_BATCHES, as_bytes, byte_rows, misaligned, seeded

from torchkem import ops

pytestmark = pytest.mark.kernels

SPONGES = {  # rate, suffix, output size
    "sha3_256": (136, 0x06, 32),
    "sha3_512": (72, 0x06, 64),
    "shake_128": (168, 0x1F, 344),
    "shake_256": (136, 0x1F, 272),
}

# Each segment's length, and where it starts within a word.
segments = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 8)), min_size=1, max_size=6)


def digests(name, messages):
    size = [SPONGES[name][2]] if "shake" in name else []
    return [hashlib.new(name, message).digest(*size) for message in messages]


def make_segments(layout, count, device):
    return [misaligned(seeded(i, count, size, device=device), offset) for i, (size, offset) in enumerate(layout)]


def check_sponge(name, parts):
    expected = digests(name, byte_rows(torch.cat(parts, dim=1)))
    assert byte_rows(ops.sponge(parts, *SPONGES[name])) == expected
    for rows in SPONGE_BATCHES if parts[0].is_cuda else ():
        # Larger batches have kernels of their own. Each row serves a group of these.
        copies = rows // len(expected) + 1
        many = ops.sponge([*parts[:-1], parts[-1].repeat_interleave(copies, dim=0)], *SPONGES[name])
        assert as_bytes(many) == b"".join(digest * copies for digest in expected)


@pytest.mark.parametrize("name", SPONGES)
def test_sponge_pads_at_every_place_in_a_block(device, name):
    for length in range(2 * SPONGES[name][0] + 2):
        check_sponge(name, [seeded(length, 3, length, device=device)])


@pytest.mark.parametrize("name", SPONGES)
@given(layout=segments, count=st.integers(1, 40))
def test_sponge_reads_segments_at_any_alignment(device, name, layout, count):
    check_sponge(name, make_segments(layout, count, device))


@pytest.mark.parametrize("name", SPONGES)
@pytest.mark.parametrize("layout", [[(400, 0)], [(64, 0), (3, 1), (400, 5)], [(136, 0), (0, 0)]], ids=str)
def test_sponge_takes_a_length_for_each_row(device, name, layout):
    width, before = layout[-1][0], sum(size for size, _ in layout[:-1])
    lengths = [-(1 << 63), -1, 1 << 32, *(i * 173 % 403 for i in range(403))]
    parts = make_segments(layout, len(lengths), device)
    messages = zip(byte_rows(torch.cat(parts, dim=1)), lengths, strict=True)
    expected = digests(name, [message[: before + min(max(length, 0), width)] for message, length in messages])

    for copies in (1, 3) if device == "cuda" else (1,):  # a warp for each row, and a thread
        column = torch.tensor(lengths * copies, device=device)[:, None]
        copied = parts if copies == 1 else [part.repeat(copies, 1) for part in parts]
        assert byte_rows(ops.sponge(copied, *SPONGES[name], column)) == expected * copies


SHA2_BLOCKS = {32: 64, 48: 128, 64: 128}  # by the digest's size


def check_sha2(size, key, parts):
    name, messages = f"sha{8 * size}", byte_rows(torch.cat(parts, dim=1))
    assert byte_rows(ops.hash_sha2(None, parts, size)) == digests(name, messages)
    assert byte_rows(ops.hash_sha2(key, parts, size)) == [
        hmac.digest(*pair, name) for pair in zip(byte_rows(key), messages, strict=True)
    ]


@pytest.mark.parametrize(("size", "block"), SHA2_BLOCKS.items())
def test_sha2_and_hmac_pad_at_every_place_in_a_block(device, size, block):
    for length in range(2 * block + 3):
        check_sha2(
            size, seeded("key", 3, length % (block + 1), device=device), [seeded(length, 3, length, device=device)]
        )


@pytest.mark.parametrize("unit", [1, 4])
@given(layout=segments, count=st.integers(1, 40), size=st.sampled_from([*SHA2_BLOCKS]))
def test_sha2_reads_segments_at_any_alignment(device, unit, layout, count, size):
    parts = [
        misaligned(seeded(width, count, width // unit * unit, device=device), at * unit, 4) for width, at in layout
    ]
    check_sha2(size, seeded("key", count, 32, device=device), parts)


def test_hashes_of_each_number_of_rows_up_to_a_vector_and_one(device):
    """On a CPU, the last one to four rows of a batch may take narrower lanes."""
    for count in range(1, 18):
        key, message = seeded("key", count, 32, device=device), seeded(count, count, 300, device=device)
        check_sponge("shake_128", [message])
        for size in SHA2_BLOCKS:
            check_sha2(size, key, [message])


@pytest.mark.parametrize(("size", "block"), SHA2_BLOCKS.items())
def test_an_hmac_key_is_at_most_a_block(device, size, block):
    with pytest.raises(RuntimeError, match="a key's length"):
        ops.hash_sha2(seeded("long", 1, block + 1, device=device), [seeded("text", 1, 5, device=device)], size)


@given(layout=segments, count=st.integers(1, 40))
def test_concat(device, layout, count):
    parts = make_segments(layout, count, device)
    assert torch.equal(ops.concat(parts), torch.cat(parts, dim=1))


@pytest.mark.parametrize("group", [1, 2, 3, 7, 16, 33, 255, 1000])
def test_an_operand_with_fewer_rows_serves_groups(device, group):
    few, many = seeded("few", 5, 16, device=device), seeded("many", 5 * group, 32, device=device)
    assert torch.equal(ops.concat([few, many]), torch.cat([few.repeat_interleave(group, dim=0), many], dim=1))


@pytest.mark.parametrize("size", [1, 16, 22, 24, 33, 768, 1088, 1568])
def test_select_sees_every_bit(device, size):
    a = seeded("a", 1, size, device=device)
    flips = torch.zeros(8 * size + 1, size, dtype=torch.uint8)
    flips[torch.arange(8 * size), torch.arange(8 * size) // 8] = (1 << torch.arange(8 * size) % 8).byte()
    same, different = seeded("choices", 2, 1, 32, device=device)

    chosen = ops.select_if_equal(a, a ^ flips.to(device), same, different)

    assert torch.equal(chosen, torch.cat([different.expand(8 * size, -1), same]))


@pytest.mark.parametrize("first_row", [0, 2**32 - 5, 2**40])
@pytest.mark.parametrize("size", [1, 64, 3927])
def test_coins_are_chacha20_of_the_whole_seed_and_the_row_number(device, first_row, size):
    seed = seeded("seed", 1, 32, device=device)

    coins = ops.coins_from_seed(seed, first_row, 19, size)

    nonces = [bytes(8) + (first_row + i).to_bytes(8, "little") for i in range(19)]
    ciphers = [Cipher(algorithms.ChaCha20(as_bytes(seed), nonce), None) for nonce in nonces]
    assert byte_rows(coins) == [cipher.encryptor().update(bytes(size)) for cipher in ciphers]


@pytest.mark.parametrize("size", [1, 7, 256, 257, 512, 1300])
@pytest.mark.also_simulated
def test_a_constant_of_any_length(device, size):
    data = as_bytes(seeded("constant", size))
    constant = ops.constant(data, torch.empty(0, device=device))
    assert (constant.device.type, byte_rows(constant)) == (device, [data])


@pytest.mark.parametrize("width", [1, 32, 33])
def test_comparing_rows_and_gathering_the_answers(device, width):
    a = seeded("a", 300, width, device=device)
    assert ops.all_true(ops.rows_equal(a, a.clone()))
    assert ops.all_true(ops.rows_equal(a[:0], a[:0]))
    for row, column in [(0, 0), (299, width - 1)]:
        b = a.clone()
        b[row, column] ^= 0x80
        assert (~ops.rows_equal(a, b)).nonzero().tolist() == [[row, 0]]
        assert not ops.all_true(ops.rows_equal(a, b))
