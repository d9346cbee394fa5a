"""ML-KEM's stages against the plain reference, with the operands that come closest to overflow."""

import itertools

import numpy as np
import pytest
import torch
from reference import ml_kem
from reference.bits import pack
from support import byte_rows, rows, seeded, seeded_ints

from torchkem import ops

pytestmark = pytest.mark.kernels
Q = ml_kem.Q
every_rank = pytest.mark.parametrize("k", [2, 3, 4])


def on_each_engine(op, *operands):
    results = op(*operands, 256, Q, False)
    torch.testing.assert_close(op(*operands, 256, Q, True), results, rtol=0, atol=0)
    return results


def tensor(arrays, dtype, device):
    return torch.tensor(np.array(arrays), dtype=dtype, device=device).flatten(1)


def extremes(label, low, high, *shape):
    """All low, all high, alternating in runs of each length that an NTT layer pairs up, and random."""
    index = np.broadcast_to(np.arange(256), shape)
    patterns = [0 * index, 0 * index + 1, index & 1, index >> 1 & 1, index >> 4 & 1, index >> 7]
    return [np.where(pattern, high, low) for pattern in patterns] + [seeded_ints(label, low, high + 1, *shape)]


@every_rank
@pytest.mark.parametrize("bound", [Q, 4096, 500])  # 500 takes about 19 blocks, which q never does
def test_uniform_sampler_reads_as_many_blocks_as_it_needs(device, k, bound):
    rho = seeded("rho", 17, 32, device=device)
    expected = [ml_kem.matrix(one, k, bound) for one in byte_rows(rho)]
    expected = tensor(expected, torch.int16, device)
    for copies in (1, 17):  # a GPU gives each of a few entries a warp
        assert torch.equal(ops.sample_uniform(rho.repeat(copies, 1), k, bound), expected.repeat(copies, 1))


@every_rank
@pytest.mark.parametrize(("keys", "group"), [(1, 1), (7, 1), (16, 1), (113, 1), (3, 5)])
def test_a_product_takes_its_matrix_as_a_seed(device, k, keys, group):
    rho, m = seeded("rho", keys, 32, device=device), seeded("m", keys * group, 32, device=device)
    s, e = ops.sample_cbd(m, 2, 0, k), ops.sample_cbd(m, 3, k, k + 1)

    def products(a):
        t_hat, s_hat = on_each_engine(ops.ntt_key_product, a, s, e[:, 256:])
        return t_hat, s_hat, on_each_engine(ops.ntt_encrypt_product, a, t_hat, s, e, m)

    assert all(map(torch.equal, products(rho), products(ops.sample_uniform(rho, k, Q))))


@pytest.mark.parametrize(("eta", "first", "count"), [(2, 0, 1), (2, 3, 4), (3, 0, 4), (3, 249, 7)])
def test_noise_sampler(device, eta, first, count):
    seed = seeded("seed", 37, 32, device=device)
    expected = [ml_kem.noise(one, eta, range(first, first + count)) for one in byte_rows(seed)]
    assert torch.equal(ops.sample_cbd(seed, eta, first, count), tensor(expected, torch.int8, device))


@pytest.mark.parametrize("count", range(1, 9))
def test_samplers_leave_any_number_of_lanes_idle(device, count):
    seed = seeded("few", count, 32, device=device)  # with 9 streams to a row, `count` are left for the last 8 lanes
    matrices = [ml_kem.matrix(one, 3, Q) for one in byte_rows(seed)]
    noise = [ml_kem.noise(one, 3, range(9)) for one in byte_rows(seed)]
    assert torch.equal(ops.sample_uniform(seed, 3, Q), tensor(matrices, torch.int16, device))
    assert torch.equal(ops.sample_cbd(seed, 3, 0, 9), tensor(noise, torch.int8, device))


@every_rank
@pytest.mark.parametrize("bound", [1, Q, 4095])
def test_one_field_at_the_bound_is_found_in_any_place(device, k, bound):
    fields = bound - 1 + np.eye(256 * k + 1, 256 * k, dtype=np.int64)
    below = ops.fields_below(rows([pack(one, 12) for one in fields], device), bound)
    assert below.flatten().tolist() == [False] * 256 * k + [True]


@every_rank
def test_key_product_with_extreme_operands(device, k):
    cases = list(itertools.product(extremes("a", 0, 4095, k, k, 256), *2 * [extremes("noise", -128, 127, k, 256)]))
    a, s, e = zip(*cases, strict=True)

    results = on_each_engine(
        ops.ntt_key_product,
        tensor(a, torch.int16, device),
        tensor(s, torch.int8, device),
        tensor(e, torch.int8, device),
    )

    assert list(zip(*map(byte_rows, results), strict=True)) == [ml_kem.key_product(*case) for case in cases]


def check_encrypt_product(cases, device):
    a, t_hat, y, e, m = zip(*cases, strict=True)
    y, e = tensor(y, torch.int8, device), tensor(e, torch.int8, device)
    results = on_each_engine(
        ops.ntt_encrypt_product, tensor(a, torch.int16, device), rows(t_hat, device), y, e, rows(m, device)
    )
    assert byte_rows(results) == [ml_kem.encrypt_product(*case) for case in cases]


@every_rank
def test_encrypt_product_with_extreme_operands(device, k):
    operands = itertools.product(
        extremes("a", 0, 4095, k, k, 256), extremes("y", -128, 127, k, 256), extremes("e", -128, 127, k + 1, 256)
    )
    check_encrypt_product([(a, pack(a[0], 12), y, e, b"\xff\x0f" * 16) for a, y, e in operands], device)


@every_rank
def test_compression_of_every_value(device, k):
    # With y = (1, 0, ...), u and v are the first entries of a and t.
    y, e = np.zeros((k, 256), np.int64), np.zeros((k + 1, 256), np.int64)
    y[0, 0] = 1
    values = ml_kem.ntt(np.arange(14 * 256).reshape(14, 256) % Q)
    cases = [(np.broadcast_to(one, (k, k, 256)), pack(one, 12) * k, y, e, bytes(32)) for one in values]
    check_encrypt_product(cases, device)


def check_decrypt_product(cases, device):
    s_hat, c = zip(*cases, strict=True)
    results = on_each_engine(ops.ntt_decrypt_product, rows(s_hat, device), rows(c, device))
    assert byte_rows(results) == [ml_kem.decrypt_product(*case) for case in cases]


@every_rank
def test_decrypt_product_with_extreme_operands(device, k):
    du, dv = ml_kem.BITS[k]
    operands = itertools.product(
        extremes("s", 0, 4095, k, 256), extremes("u", 0, 2**du - 1, k, 256), extremes("v", 0, 2**dv - 1, 256)
    )
    check_decrypt_product([(pack(s, 12), pack(u, du) + pack(v, dv)) for s, u, v in operands], device)


@every_rank
def test_message_bit_of_every_value(device, k):
    # With u = (a constant, 0, ...) and v = 0, the message is the first entry of s times minus that constant.
    du, dv = ml_kem.BITS[k]
    c = pack([1] + [0] * (256 * k - 1), du) + bytes(32 * dv)
    values = ml_kem.ntt(np.arange(14 * 256).reshape(14, 256) % Q)
    check_decrypt_product([(pack(one, 12) * k, c) for one in values], device)
