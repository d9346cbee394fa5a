"""CTRU-Prime's inversion, E8 code and mixed-radix encoding, against plain arithmetic."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from polynomials import assert_polys, polys
from reference import ctru_prime
from reference.bits import pack, unpack
from reference.ctru_prime import CODEWORDS, PARAMETERS
from support import byte_rows, misaligned, rows, seeded, seeded_ints

from torchkem import ops

pytestmark = pytest.mark.kernels
FIELDS = [(n, q) for n, q, _, _ in PARAMETERS.values()]


def assert_inverses(a, q, device):
    n = a.shape[1]
    inverses = ops.invert_prime(polys(a, device), n, q).cpu().numpy().astype(np.int64)
    assert inverses.min() >= 0 and inverses.max() < q and not inverses[:, n:].any()
    for one, inverse in zip(a, inverses[:, :n], strict=True):
        assert ctru_prime.multiply(one, inverse, q).tolist() == [1] + [0] * (n - 1)


@pytest.mark.parametrize(("n", "q"), FIELDS)
def test_inverses_of_small_sparse_and_extreme_polynomials(device, n, q):
    # A sparse operand has long runs of steps with no exchange, and can reach a remainder of 0 early.
    one, x, top = np.eye(n, dtype=np.int64)[[0, 1, -1]]
    sparse = [one, -one, x, top, one + top, q * (1 - one) + 2 * one]
    extreme = [np.full(n, value) for value in (q - 1, q // 2, -(2**15), 2**15 - 1)]
    random = [seeded_ints("small", -7, 8, n), seeded_ints("wide", -(2**15), 2**15, n)]
    assert_inverses(np.array(sparse + extreme + random), q, device)


def test_every_inverse_in_a_small_field(device):
    # x^p - x - 1 is irreducible mod p.
    assert_inverses(np.array(list(itertools.product(range(5), repeat=5))[1:]), 5, device)


@pytest.mark.parametrize("n", [2, 671, 672, 767, 768, 1279])  # on each side of what a kernel holds
def test_inverses_mod_the_largest_prime(device, n):
    assert_inverses(seeded_ints("units", -(2**15), 2**15, 2, n), 16381, device)


def test_zero_inverts_to_zero(device):
    assert_polys(ops.invert_prime(polys([[0] * 29, [4591] * 29], device), 29, 4591), [[0] * 29] * 2)


@pytest.mark.parametrize(("n", "q", "d"), [one[:3] for one in PARAMETERS.values()] + [(16, 16383, 12), (33, 5, 2)])
def test_rounding_on_its_whole_domain(device, n, q, d):
    sigma = np.resize(np.arange(q), (-(-q // n), n))
    m = misaligned(seeded("m", len(sigma), n // 16, device=device))
    w = np.array([ctru_prime.encode(one, n) for one in byte_rows(m)])

    c = ops.encode_e8(polys(sigma, device), m, n, q, d)

    assert_polys(c, (ctru_prime.rounded(sigma, q, d) + 2 ** (d - 1) * w) % 2**d)


def test_the_codewords_of_every_byte(device):
    c = ops.encode_e8(polys([[0] * 29], device), rows([[byte] for byte in range(256)], device), 29, 4591, 10)
    assert_polys(c, [[*512 * CODEWORDS[byte % 16], *512 * CODEWORDS[byte // 16]] + [0] * 13 for byte in range(256)])


def decoded(blocks, d, device, n=761):
    """A nibble for each block. The coefficients that carry no message are junk."""
    count = n // 16 * 2
    v = np.resize(blocks, (-(-len(blocks) // count), 8 * count))
    m = ops.decode_e8(polys(np.pad(v, ((0, 0), (0, n % 16)), constant_values=0x155), device), n, d)
    return unpack(b"".join(byte_rows(m)), 4, len(blocks))


@pytest.mark.parametrize("d", [2, 10, 11, 12])
def test_decoding_finds_the_nearest_of_all_16_codewords(device, d):
    q2 = 2**d
    anywhere = seeded_ints("anywhere", -(2**15), 2**15, 6000, 8)
    ties = np.array(list(itertools.product([0, q2 // 4, q2 // 2], repeat=8)))
    near_ties = ties + seeded_ints("nudge", -1, 2, *ties.shape)
    blocks = np.concatenate([anywhere, ties, near_ties])

    nibbles = decoded(blocks, d, device)

    gaps = (blocks[:, None] - q2 // 2 * CODEWORDS) % q2
    distances = (np.minimum(gaps, q2 - gaps) ** 2).sum(axis=-1)
    assert (distances[np.arange(len(blocks)), nibbles] == distances.min(axis=1)).all()
    assert pack(nibbles, 4) == ctru_prime.decode(blocks.ravel(), d)  # the same choice among equals


@pytest.mark.parametrize(("n", "d"), [(653, 11), (1277, 10), (16, 10)])
def test_noise_just_inside_the_radius_is_corrected(device, n, d):
    q2, sent = 2**d, np.arange(2048) % 16
    # Half of it points at a neighbouring codeword, where the margin is least.
    directions = seeded_ints("noise", -100, 101, len(sent), 8)
    directions[1024:] = np.where(directions[1024:] < 0, -1, 1) * CODEWORDS[np.resize([*range(1, 10), 11, 13], 1024)]
    noise = np.trunc(directions * (q2 / 2 - 0.01) / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.int64)

    assert (decoded(q2 // 2 * CODEWORDS[sent] + noise, d, device, n) == sent).all()


@given(n=st.integers(2, 1279), q=st.integers(2, 16383))
@example(n=653, q=4621)
@example(n=761, q=4591)
@example(n=1277, q=7879)
@example(n=1279, q=16383)
@example(n=2, q=16)  # the last radix is 256, which takes one byte
@example(n=3, q=128)  # a merged radix of exactly 2^14 emits one
def test_mixed_radix_encoding_and_malformed_bytes(device, n, q):
    a = np.array([np.zeros(n, np.int64), np.full(n, q - 1), seeded_ints("digits", 0, q, n)])
    encoded = [ctru_prime.pack_digits(one, [q] * n) for one in a]
    size = len(encoded[0])
    malformed = [b"\xff" * size, *byte_rows(seeded("junk", 2, size))]

    assert ops.mixed_radix_bytes(n, q) == size
    assert byte_rows(ops.pack_mixed_radix(polys(a, device), n, q)) == encoded
    digits = ops.unpack_mixed_radix(misaligned(rows(encoded + malformed, device)), n, q)
    assert_polys(digits, [*a, *(ctru_prime.unpack_digits(one, [q] * n) for one in malformed)])


def test_sizes_and_moduli_past_the_limits_are_refused(device):
    a, m = polys([[1] * 1280], device), torch.zeros(1, 79, dtype=torch.uint8, device=device)
    for op, *arguments in [
        (ops.invert_prime, a, 1280, 7879),
        (ops.invert_prime, a, 1277, 2048),
        (ops.invert_prime, a, 1277, 16411),
        (ops.encode_e8, a, m, 1277, 1021, 10),
        (ops.decode_e8, a, 1277, 13),
        (ops.pack_mixed_radix, a, 1280, 7879),
        (ops.pack_mixed_radix, a, 1277, 1),
        (ops.unpack_mixed_radix, m, 1277, 16384),
    ]:
        with pytest.raises(RuntimeError, match=r"torchkem: \w+ must be"):
            op(*arguments)
