"""LAC's generator, samplers and code, on the inputs that honest keys and ciphertexts hardly reach."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from polynomials import assert_polys
from reference import lac
from reference.bits import pack
from support import byte_rows, rows, seeded, seeded_ints

from torchkem import ops
from torchkem.kem.registry import find

pytestmark = pytest.mark.kernels
every_set = pytest.mark.parametrize("name", lac.PARAMETERS)

PARITY_OF_COUNTING = {
    "lac-128": "5270ee038af3eff4",
    "lac-192": "63c5e49d50e0f50f8f",
    "lac-256": "aca382ab267bac216c0fb672b6b086733ae169ac77c000",
}


@pytest.mark.parametrize("blocks", [1, 7, 8, 9, 102, 256])
def test_keystream(device, blocks):
    keys = seeded("keys", 35, 32, device=device)
    assert byte_rows(ops.aes256_ctr(keys, 16 * blocks)) == [lac.prg(key, 16 * blocks) for key in byte_rows(keys)]


def test_every_byte_meets_the_sbox(device):
    # In the first round the S-box is applied to the key's first half, and in the key schedule to its last word.
    keys = [bytes([byte]) * 32 for byte in range(256)]
    assert byte_rows(ops.aes256_ctr(rows(keys, device), 128)) == [lac.prg(key, 128) for key in keys]


@pytest.mark.parametrize("link_bytes", [16, 32])
@pytest.mark.parametrize("bound", [128, 251, 255])
def test_large_bytes_come_from_a_chain_of_short_digests(device, link_bytes, bound):
    every_byte = bytes(range(256))
    data = [every_byte, every_byte[::-1], b"\xff" * 256, bytes(256), every_byte]
    links = [*byte_rows(seeded("links", 4, link_bytes)), bytes([bound]) * link_bytes]

    replaced = ops.replace_large_bytes(rows(data, device), rows(links, device), bound)

    assert byte_rows(replaced) == [lac.replace_large(*pair, bound) for pair in zip(data, links, strict=True)]


def assert_shuffles(words, n, count, device):
    positions = ops.sample_positions(rows([pack(line, 16) for line in words], device), n, count)
    assert byte_rows(positions) == [pack(lac.shuffle(line, n)[0][:count], 16) for line in words]


@every_set
def test_shuffles_that_no_seed_gives(device, name):
    n, h, W, *_ = lac.PARAMETERS[name]
    i = np.arange(W)
    words = [
        i,  # each exchanges a place with itself
        i + 1,  # entry 0 moves at every step
        i // 2,  # every other word is one too small
        np.full(W, 65535),  # the last place, again and again
        np.full(W, 2 * h - 1),
        n - 1 - i,
        np.where(i < W - 2 * h + 1, 0, n - 1),  # the very last word settles the last position
    ]
    assert_shuffles(np.array(words) % 65536, n, 2 * h, device)


@every_set
def test_a_shuffle_ends_when_its_words_run_out(device, name):
    n, h, W, *_ = lac.PARAMETERS[name]
    words = [np.zeros(W, int), seeded_ints("low", 0, 2 * h, W), seeded_ints("few", 0, n, W) * (np.arange(W) < 100)]

    assert all(lac.shuffle(line, n)[1] < 2 * h for line in words)
    assert_shuffles(words, n, 2 * h, device)


@given(seed=st.integers(), log_n=st.integers(6, 10), groups=st.integers(1, 6), size=st.integers(1, 900))
def test_shuffles_of_any_size(device, seed, log_n, groups, size):
    assert_shuffles(seeded_ints(seed, 0, 65536, 3, size), 2**log_n, min(64 * groups, 2**log_n), device)


@pytest.mark.parametrize(("n", "count"), [(64, 64), (512, 256), (1024, 256), (1024, 384)])
def test_signs_of_any_positions(device, n, count):
    every_place = np.arange(-(-n // count) * count).reshape(-1, count)
    positions = [*every_place, *every_place[:, ::-1], [65535] * count, *seeded_ints("repeats", 0, 65536, 30, count)]

    signs = ops.place_signs(rows([pack(line, 16) for line in positions], device), n)

    assert_polys(signs, [lac.signs(line, n) for line in positions])


def test_residues_of_every_int16(device):
    values = torch.arange(-32768, 32768, dtype=torch.int16).view(-1, 1024)
    assert torch.equal(ops.residues(values.to(device), 1024, 251).cpu(), values % 251)


@every_set
def test_codewords(device, name):
    code = find(name, "auto").code
    size = code.message_bytes
    messages = [bytes(range(size)), bytes(size), b"\xff" * size, *((1 << i).to_bytes(size) for i in range(8 * size))]

    codewords = byte_rows(code.encode(rows(messages, device)))

    assert codewords[0][size:].hex() == PARITY_OF_COUNTING[name]
    assert codewords == [lac.encode(name, m) for m in messages]


def assert_corrected(name, patterns, device):
    """A pattern lists the wrong bits, from the top bit of the first byte."""
    code = find(name, "auto").code
    messages = seeded("messages", len(patterns), code.message_bytes, device=device)
    errors = np.zeros((len(patterns), 8 * code.word_bytes), np.uint8)
    for line, pattern in zip(errors, patterns, strict=True):
        line[list(pattern)] = 1
    words = code.encode(messages) ^ torch.from_numpy(np.packbits(errors, axis=1)).to(device)
    assert torch.equal(code.decode(words), messages)


def length_of(name):
    return 8 * lac.PARAMETERS[name].L + lac.code(name)[2]


@every_set
def test_every_error_weight_up_to_t_is_corrected(device, name):
    # The designers' decoder misses from 0.05% of such patterns, so there are many. Some meet a zero discrepancy.
    weights = np.repeat(np.arange(lac.PARAMETERS[name].t + 1), 400)
    orders = seeded_ints("errors", 0, 2**32, len(weights), length_of(name)).argsort(axis=1, kind="stable")
    assert_corrected(name, [order[:weight] for order, weight in zip(orders, weights, strict=True)], device)


@every_set
def test_single_errors_and_bursts_are_corrected_everywhere(device, name):
    t, length = lac.PARAMETERS[name].t, length_of(name)
    assert_corrected(name, [range(i, i + size) for size in (1, t) for i in range(length - size + 1)], device)


@every_set
def test_errors_whose_first_syndrome_is_zero_are_corrected(device, name):
    field, length = lac.code(name)[0], length_of(name)
    triples = [(e, e + 1, field.logs[field.powers[e] ^ field.powers[e + 1]]) for e in range(length - 1)]
    assert_corrected(name, [[length - 1 - e for e in triple] for triple in triples if max(triple) < length], device)


def test_padding_counts_as_no_error(device):
    padding = range(length_of("lac-256"), 440)
    assert len(padding) == 13
    assert_corrected("lac-256", [[*range(20), *some] for some in (padding, *zip(padding))], device)


@every_set
def test_beyond_t_errors_the_output_is_still_the_references(device, name):
    code = find(name, "auto").code
    words = seeded("junk", 40, code.word_bytes, device=device)
    words[0] = 0xFF
    assert byte_rows(code.decode(words)) == [lac.decode(name, word) for word in byte_rows(words)]


@pytest.mark.parametrize(
    ("op", "width", "arguments"),
    [
        (ops.aes256_ctr, 32, (20,)),
        (ops.aes256_ctr, 32, (16 * 257,)),
        (ops.sample_positions, 1000, (768, 256)),
        (ops.sample_positions, 1000, (2048, 256)),
        (ops.sample_positions, 1000, (1024, 448)),
        (ops.sample_positions, 1000, (128, 256)),
        (ops.sample_positions, 0, (512, 256)),
        (ops.place_signs, 192, (512,)),
        (ops.place_signs, 512, (2048,)),
        (ops.bch_encode, 16, (16, [0] * 25)),
        (ops.bch_decode, 55, (32, 427, 21, 0x211)),
        (ops.bch_decode, 55, (32, 427, 20, 0x11D)),
        (ops.bch_decode, 55, (32, 427, 20, 0x409)),
        (ops.bch_decode, 55, (56, 427, 20, 0x211)),
    ],
)
def test_sizes_past_a_kernels_limits_are_refused(device, op, width, arguments):
    with pytest.raises(RuntimeError, match="torchkem: "):
        op(torch.zeros(2, width, dtype=torch.uint8, device=device), *arguments)
