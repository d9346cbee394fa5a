"""Strings of bit fields, against NumPy."""

import hashlib

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from polynomials import assert_polys, polys
from reference.bits import pack, unpack
from support import byte_rows, misaligned, seeded, seeded_ints

from torchkem import ops

pytestmark = pytest.mark.kernels


@given(count=st.integers(1, 4096), bits=st.integers(1, 16), zero_sum=st.booleans())
@example(count=1024, bits=16, zero_sum=True)
@example(count=2049, bits=13, zero_sum=False)
@example(count=7, bits=1, zero_sum=True)
def test_unpacking(device, count, bits, zero_sum):
    data = misaligned(seeded("fields", 35, -(-count * bits // 8), device=device))
    expected = [unpack(one, bits, count) for one in byte_rows(data)]
    if zero_sum:
        expected = [np.append(a, -a.sum() % 2**bits) for a in expected]
    assert_polys(ops.unpack_bits(data, count, bits, zero_sum), expected)


@given(count=st.integers(1, 4096), bits=st.integers(1, 16), offset=st.integers(0, 65535), shift=st.integers(0, 15))
@example(count=1025, bits=16, offset=0, shift=0)
@example(count=508, bits=11, offset=65535, shift=3)
def test_packing_with_rounding(device, count, bits, offset, shift):
    a, shift = seeded_ints("a", -(2**15), 2**15, 35, count), min(shift, 16 - bits)
    packed = ops.pack_bits(polys(a, device), count, bits, offset, shift)
    assert byte_rows(packed) == [pack((one + offset) >> shift, bits) for one in a]


@given(count=st.integers(1, 2500), bits=st.integers(1, 16), less_bits=st.integers(1, 8), tail=st.integers(0, 700))
@example(count=256, bits=1, less_bits=6, tail=0)
@example(count=1025, bits=16, less_bits=8, tail=33)
def test_packing_subtracts_fields_and_appends_a_tail(device, count, bits, less_bits, tail):
    a, shift = seeded_ints("a", -(2**15), 2**15, 34, count), min(9, 16 - bits)
    less = misaligned(seeded("less", 34, -(-count * less_bits // 8), device=device))
    tails = misaligned(seeded("tail", 2, tail, device=device))
    a_less = a - (np.array([unpack(one, less_bits, count) for one in byte_rows(less)]) << bits + shift - less_bits)

    packed = ops.pack_bits(polys(a, device), count, bits, 5, shift, less, less_bits, tails)

    assert byte_rows(packed) == [
        pack((one + 5) >> shift, bits) + end
        for one, end in zip(a_less, byte_rows(tails.repeat_interleave(17, dim=0)), strict=True)
    ]


def sample_fields(seeds, *arguments):
    fields = ops.sample_fields(seeds, *arguments)
    if seeds.is_cuda:  # a large batch has kernels of its own
        assert torch.equal(ops.sample_fields(seeds.repeat(59, 1), *arguments), fields.repeat(59, 1))
    return fields


@pytest.mark.parametrize("width", [8, 64, 328, 1344])
@pytest.mark.parametrize("absolute", [False, True])
def test_linear_sums_wrap(device, width, absolute):
    a, b = seeded_ints("a", -(2**15), 2**15, 6, width), seeded_ints("b", -(2**15), 2**15, 2, width)
    a[0], b[0] = -(2**15), 2**15 - 1
    x, y = (torch.from_numpy(one).to(device, torch.int16) for one in (a, b))
    for terms, expected in [([(-3, x)], -3 * a), ([(-(2**15), x), (125, y)], -(2**15) * a + 125 * b.repeat(3, axis=0))]:
        expected = (expected + 9 - 2 * (np.arange(width) == 0)).astype(np.int16)
        assert_polys(
            ops.linear(*terms, offset=9, constant=-2, absolute=absolute), abs(expected) if absolute else expected
        )


@pytest.mark.parametrize("bits", range(1, 17))
def test_sampling_across_blocks(device, bits):
    count, seeds = 1472, seeded("seeds", 35, 32, device=device)
    fields = np.array([unpack(hashlib.shake_128(seed).digest(count * bits // 8), bits) for seed in byte_rows(seeds)])
    assert_polys(sample_fields(seeds, count, bits, False), fields)
    if bits % 2 == 0:
        ones = sum((fields >> i & 1) - (fields >> bits // 2 + i & 1) for i in range(bits // 2))
        assert_polys(sample_fields(seeds, count, bits, True), ones)


@given(count=st.integers(1, 1500), half=st.integers(1, 8), shake=st.sampled_from([128, 256]), skip=st.integers(0, 700))
@example(count=653, half=3, shake=256, skip=490)
@example(count=64, half=8, shake=256, skip=135)
@example(count=1, half=1, shake=128, skip=168)
@example(count=65, half=7, shake=128, skip=0)
def test_sampling_any_count_from_any_byte_of_either_shake(device, count, half, shake, skip):
    bits, seeds = 2 * half, seeded("seeds", 35, 32, device=device)
    streams = [hashlib.new(f"shake_{shake}", seed).digest(skip + 2 * count)[skip:] for seed in byte_rows(seeds)]
    ones = np.array([unpack(stream, 1, count * bits) for stream in streams]).reshape(-1, count, 2, half).sum(axis=-1)

    assert_polys(sample_fields(seeds, count, bits, True, shake, skip), ones[..., 0] - ones[..., 1])
    fields = [unpack(stream, bits - 1, count) for stream in streams]
    assert_polys(sample_fields(seeds, count, bits - 1, False, shake, skip), fields)
