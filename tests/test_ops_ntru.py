"""NTRU's stages against the plain reference. Inputs have junk in their padding, and outputs must have zeros."""

import itertools

import numpy as np
import pytest
import torch
from polynomials import assert_polys, polys
from reference import ntru
from reference.bits import pack
from support import byte_rows, misaligned, rows, seeded, seeded_ints

from torchkem import ops

pytestmark = pytest.mark.kernels
SIZES = [509, 677, 701, 821]
every_size = pytest.mark.parametrize("n", SIZES)


def coins_of(size, device):
    coins = seeded(size, 35, size, device=device)
    coins[0], coins[1] = 0, 255
    return misaligned(coins)


def ternaries(n):
    a = seeded_ints("ternary", -1, 2, 35, n)
    a[0], a[1], a[2], a[3] = 0, 1, -1, np.eye(n)[0]
    a[:, -1] = 0
    return a


@every_size
@pytest.mark.parametrize("correlated", [False, True])
def test_ternary_sampler(device, n, correlated):
    coins = coins_of(n - 1, device)
    assert_polys(ops.sample_ternary(coins, n, correlated), [ntru.iid(one, correlated) for one in byte_rows(coins)])


@every_size
def test_fixed_weight_sort_is_signed_and_settles_ties_by_tag(device, n):
    edges = np.array([0, 1, 2**29 - 1, 2**29, 2**30 - 1])  # 2^29 - 1 is beside the padding keys, 2^29 is negative
    fields = [edges[seeded_ints(i, 0, 5, n - 1)] for i in range(4)] + [np.arange(n - 1), np.arange(n - 1)[::-1]]
    coins = torch.cat([rows([pack(one, 30) for one in fields], device), coins_of(-(-30 * (n - 1) // 8), device)])
    expected = [ntru.fixed_weight(one, n, 254) for one in byte_rows(coins)]
    assert_polys(ops.sample_fixed_weight(misaligned(coins), n, 254), expected)


@pytest.mark.parametrize("n", [8, 9, 10, 66, 513, 514, 832])
def test_the_cpu_sorts_counts_beside_a_power_of_two(n):
    coins, weight = coins_of(-(-30 * (n - 1) // 8), "cpu"), n // 4 * 2
    expected = [ntru.fixed_weight(one, n, weight) for one in byte_rows(coins)]
    assert_polys(ops.sample_fixed_weight(coins, n, weight), expected)


@every_size
def test_trits(device, n):
    data = coins_of((n + 3) // 5, device)  # holds bytes over 242, which no packing gives
    assert_polys(ops.unpack_trits(data, n), [ntru.unpack_trits(one, n) for one in byte_rows(data)])
    assert byte_rows(ops.pack_trits(polys(ternaries(n), device), n)) == [ntru.pack_trits(a) for a in ternaries(n)]


@pytest.mark.parametrize("q", [2048, 4096, 8192])
def test_reduction_of_every_value_sends_half_q_down(device, q):
    n = 513
    values = np.arange(-q, q).reshape(-1, n - 1)
    a = np.array([[*line, top] for line, top in itertools.product(values, [0, 1, q // 2 - 1, q // 2, -1])])
    assert_polys(ops.reduce_phi(polys(a, device), n, q, False), [ntru.centre(ntru.reduce(one), q) for one in a])
    expected = [ntru.ternary(ntru.reduce(ntru.centre(one, q))) for one in a]
    assert_polys(ops.reduce_phi(polys(a, device), n, q, True), expected)


def test_lift_is_m_mod_3_and_a_multiple_of_x_minus_1(device):
    m = ternaries(701)
    lifted = np.array([ntru.lift(one) for one in m])
    assert not lifted.sum(axis=1).any()
    assert all((ntru.ternary(ntru.reduce(a)) == b).all() for a, b in zip(lifted, m, strict=True))
    assert_polys(ops.lift(polys(m, device), 701), lifted)


@every_size
@pytest.mark.parametrize("p", [2, 3])
def test_inverse_times_operand_is_one_and_zero_stays_zero(device, n, p):
    a = ternaries(n)
    inverses = ops.invert(polys(a, device), n, p)
    assert not inverses[0].any()
    assert not inverses[:, n - 1 :].any()
    assert inverses.abs().max() == 1
    for one, inverse in zip(a[1:], inverses[1:, :n].long().cpu().numpy(), strict=True):
        assert (ntru.reduce(ntru.multiply(one, inverse)) % p == np.eye(n)[0]).all()


@pytest.mark.parametrize("n", [29, 61, 64, 65, 67, 128, 129, 832])
@pytest.mark.parametrize("p", [2, 3])
def test_the_cpu_inverts_every_power_of_x_across_its_blocks(n, p):
    # These are units for any n, and a sparse operand makes the longest runs of steps without a swap.
    powers = np.eye(n, dtype=np.int64)
    inverses = ops.invert(polys(powers[:-1], "cpu"), n, p)[:, :n].long().numpy()
    assert (inverses % p == [ntru.reduce(powers[-i]) % p for i in range(n - 1)]).all()


@every_size
def test_well_formedness_sees_every_coefficient(device, n):
    r, m = ternaries(n)[1:2], ntru.fixed_weight(bytes(4 * n), n, 254)[None]
    unit = np.eye(n, dtype=np.int64)
    valid, invalid = seeded("choices", 2, 1, 32, device=device)

    def accepted(r, m, last_byte=0x0F):
        c = rows([bytes([255, last_byte])], device)
        chosen = ops.select_if_well_formed(polys(r, device), polys(m, device), c, valid, invalid, n, 254, 4)
        assert ((chosen == valid).all(dim=1) | (chosen == invalid).all(dim=1)).all()
        return (chosen == valid).all(dim=1)

    assert accepted(r, m).all()
    assert not any(accepted(r, m, 1 << bit).any() for bit in range(4, 8))
    assert not any(accepted(np.where(unit, value, r), m).any() for value in (2, -2, -(2**15)))
    assert not any(accepted(r, ntru.ternary(m + step * unit)).any() for step in (1, -1))
