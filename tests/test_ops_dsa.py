"""ML-DSA's ops against the plain reference, with operands that no honest key or signature gives."""

import itertools

import numpy as np
import pytest
import torch
from reference import ml_dsa as reference
from reference.bits import pack
from reference.ml_dsa import INVERSE, Q, ntt
from support import byte_rows, misaligned, rows, seeded, seeded_ints

from torchkem import ops
from torchkem.dsa.checks import find

pytestmark = pytest.mark.kernels
every_set = pytest.mark.parametrize("plain", reference.SETS.values(), ids=reference.SETS)


def tensor(arrays, device):
    return torch.tensor(np.array(arrays), dtype=torch.int32, device=device).flatten(1)


def extremes(label, low, high, *shape):
    """All low, all high, alternating in runs of each length that a layer pairs up, and random."""
    index = np.broadcast_to(np.arange(256), (*shape, 256))
    patterns = [0 * index, 0 * index + 1, *(index >> bit & 1 for bit in (0, 3, 4, 7))]
    return [np.where(one, high, low) for one in patterns] + [seeded_ints(label, low, high + 1, *shape, 256)]


@pytest.mark.parametrize(("k", "columns", "bound"), [(6, 5, Q), (8, 7, Q), (1, 3, Q // 2), (2, 1, Q - Q // 30)])
def test_the_matrix_keeps_only_candidates_below_its_bound(device, k, columns, bound):
    rho = seeded("rho", 7, 32, device=device)
    expected = [reference.matrix(one, k, columns, bound) for one in byte_rows(rho)]
    assert torch.equal(ops.sample_uniform(rho, k, bound, 256, Q, columns), tensor(expected, device))


def test_a_candidate_that_equals_the_bound_is_dropped(device):
    rho = seeded("rho", 1, 32, device=device)
    largest = ops.sample_uniform(rho, 1, Q, 256, Q).max().item()
    assert [ops.sample_uniform(rho, 1, largest + more, 256, Q).max().item() == largest for more in (0, 1)] == [0, 1]


@every_set
@pytest.mark.parametrize("count", [1, 37])
def test_secrets(device, plain, count):
    seeds = seeded("seeds", count, 64, device=device)
    expected = [pack(plain.eta - plain.secrets(seed), plain.eta_bits) for seed in byte_rows(seeds)]
    assert byte_rows(ops.sample_secrets(seeds, plain.k)) == expected


@pytest.mark.parametrize(("size", "tau"), [(32, 39), (48, 49), (64, 60), (16, 100), (32, 256)])
def test_challenges_also_past_their_first_block(device, size, tau):
    digests = seeded("digests", 131, size, device=device)
    expected = [ntt(reference.ball(digest, tau)) for digest in byte_rows(digests)]
    assert torch.equal(ops.sample_challenge(digests, tau), tensor(expected, device))


@pytest.mark.parametrize("count", [1, 5, 8])
@pytest.mark.parametrize(
    ("bits", "base", "step", "paired"),
    [(3, 2, -1, True), (4, 4, -1, True), (10, 0, -8192, False), (13, 4096, -1, False)],
)
def test_transforms_of_fields(device, count, bits, base, step, paired):
    fields = extremes("fields", 0, (1 << bits) - 1, count)
    x = base + step * np.array(fields)
    if paired:
        x = np.pad(x, [(0, 0), (0, count % 2), (0, 0)])
        x = x[:, 0::2] + 2048 * x[:, 1::2]
    packed = rows([pack(one, bits) for one in fields], device)
    assert torch.equal(ops.transform_fields(packed, bits, base, step, paired), tensor(ntt(x), device))


@every_set
def test_key_product(device, plain):
    matrices = extremes("a", 0, Q - 1, plain.k, plain.columns)
    secrets = extremes("s", plain.eta + 1 - (1 << plain.eta_bits), plain.eta, plain.columns + plain.k)
    cases, rho = list(itertools.product(matrices, secrets)), bytes(range(32))
    expected = [plain.key_pair(rho, b"", s, A_hat) for A_hat, s in cases]

    packed = rows([pack(plain.eta - s, plain.eta_bits) for _, s in cases], device)
    pk, t0 = ops.dsa_key_product(tensor(matrices, device), packed, rows([rho], device), plain.k)

    assert byte_rows(pk) == [one for one, _ in expected]
    assert byte_rows(t0) == [sk[-416 * plain.k :] for _, sk in expected]


def recovered(plain, w, signatures, device):
    """With A = 0 and c = 1, w' is what `t1_hat` is the transform of."""
    a, c_hat = np.zeros((1, plain.k * plain.columns * 256)), np.ones((1, 256))
    return ops.dsa_recover(*(tensor(one, device) for one in (a, ntt(w), c_hat)), rows(signatures, device), plain.k)


@every_set
@pytest.mark.parametrize("hinted", [False, True])
def test_use_hint_around_every_boundary(device, plain, hinted):
    edges = (np.arange(2 * plain.highs + 1)[:, None] * plain.gamma2 + np.arange(-2, 3)).ravel() % Q
    w, hints = np.zeros((len(edges), plain.k, 256), np.int64), np.zeros((len(edges), plain.k, 256), bool)
    for i, edge in enumerate(edges):
        w[i], hints[i, i % plain.k, i % 256] = edge, hinted
    z = np.zeros((plain.columns, 256), np.int64)

    w1, ok = recovered(plain, w, [plain.encode(bytes(plain.digest_bytes), z, one) for one in hints], device)

    high, low = plain.decompose(w)
    expected = (high + hints * np.where(low > 0, 1, -1)) % plain.highs
    assert ok.all() and byte_rows(w1) == [pack(one, plain.w1_bits) for one in expected]


@pytest.mark.parametrize("plain", list(reference.SETS.values())[:2], ids=["88", "32"])
def test_high_bits_of_every_residue(device, plain):
    w = np.resize(np.arange(Q), (-(-Q // (256 * plain.k)), plain.k, 256))
    w_hat = torch.from_numpy(w // 4096).int(), torch.from_numpy(w % 4096).int()
    # The reference's transform would take too long, so this one is the op's, which is tested above.
    high, low = (rows_of_fields(half, device) for half in w_hat)
    t1_hat = (ops.transform_fields(high, 13, 0, 1).long() * 4096 + ops.transform_fields(low, 13, 0, 1)) % Q
    signature = plain.encode(
        bytes(plain.digest_bytes), np.zeros((plain.columns, 256), int), np.zeros((plain.k, 256), int)
    )
    a, c_hat = tensor(np.zeros((1, plain.k * plain.columns * 256)), device), tensor(np.ones((1, 256)), device)

    w1, _ = ops.dsa_recover(a, t1_hat.int(), c_hat, rows([signature], device), plain.k)

    found = ops.unpack_bits(w1, 256 * plain.k, plain.w1_bits).cpu().numpy()
    assert np.array_equal(found.reshape(w.shape), plain.decompose(w)[0])


def rows_of_fields(values, device):
    return ops.pack_bits(values.flatten(1).short().to(device), values[0].numel(), 13)


@every_set
def test_every_place_of_z_is_checked_on_both_sides(device, plain):
    bound, hints = plain.gamma1 - plain.beta, np.zeros((plain.k, 256), int)
    signatures, allowed = [], []
    for place in range(0, 256 * plain.columns, 15):
        for value in (bound - 1, 1 - bound, bound, -bound, plain.gamma1, 1 - plain.gamma1):
            z = np.where(np.arange(256 * plain.columns) == place, value, 0)
            signatures.append(plain.encode(bytes(plain.digest_bytes), z, hints))
            allowed.append([abs(value) < bound])
    assert recovered(plain, hints[None], signatures, device)[1].tolist() == allowed


@every_set
def test_hints_have_one_encoding(device, plain):
    z, size = np.zeros((plain.columns, 256), int), plain.omega + plain.k
    signatures = []
    for count in (0, 9, plain.omega):
        hints = np.zeros(256 * plain.k, int)
        hints[np.argsort(seeded_ints(count, 0, 1 << 30, len(hints)))[:count]] = 1
        honest = plain.encode(bytes(plain.digest_bytes), z, hints.reshape(-1, 256))
        for at in range(len(honest) - size, len(honest)):
            for value in {0, 255, honest[at - 1], (honest[at] + 1) % 256, (honest[at] - 1) % 256}:
                signatures.append(honest[:at] + bytes([value]) + honest[at + 1 :])
    decoded = [plain.decode_hints(signature[-size:]) for signature in signatures]

    w1, ok = recovered(plain, np.ones((1, plain.k, 256), int), signatures, device)

    assert ok.flatten().tolist() == [hints is not None for hints in decoded]
    assert byte_rows(w1[ok[:, 0]]) == [pack(hints, plain.w1_bits) for hints in decoded if hints is not None]


@every_set
def test_recover_with_extreme_operands_at_any_address(device, plain):
    matrices = extremes("a", 0, Q - 1, plain.k, plain.columns + 1)
    responses = extremes("z", 1 - plain.gamma1, plain.gamma1, plain.columns)
    hints, c_hat = np.zeros((plain.k, 256), int), np.full((1, 256), Q - 1)
    cases = list(itertools.product(matrices, responses))
    sums = [(both * np.concatenate([ntt(z), c_hat])).sum(axis=1) for both, z in cases]
    signatures = rows([plain.encode(bytes(plain.digest_bytes), z, hints) for _, z in cases], device)
    operands = [one[:, :-1] for one in matrices], [one[:, -1] for one in matrices], c_hat

    w1, _ = ops.dsa_recover(*(tensor(one, device) for one in operands), misaligned(signatures, 1, 5), plain.k)

    assert byte_rows(w1) == [pack(plain.decompose(ntt(one, INVERSE))[0], plain.w1_bits) for one in sums]


def signed(name, sk, count, device, A_hat=None):
    """The signatures of the op and of the reference, and every reason for which an attempt failed."""
    plain, scheme = reference.SETS[name], find(name)
    mu, rnd = (seeded(label, count, size, device=device) for label, size in (("mu", 64), ("rnd", 32)))
    key = list(scheme.prepare_secret_key(rows([sk], device)))
    if A_hat is not None:
        key[2] = tensor([A_hat], device)
    expected, reasons = [], []
    for pair in zip(byte_rows(mu), byte_rows(rnd), strict=True):
        for failed, signature in plain.attempts(sk, *pair, A_hat):
            reasons.append(failed)
            if signature:
                expected.append(signature)
                break
    signatures, done = scheme.sign(key, mu, rnd)
    assert done.all() and byte_rows(signatures) == expected
    return reasons


@pytest.mark.parametrize("name", reference.SETS)
def test_signing_with_secrets_as_large_as_their_fields(device, name):
    plain = reference.SETS[name]
    sk = plain.keygen(bytes(32))[1]
    secrets = len(sk) - 128 - 416 * plain.k
    for fields in (bytes(secrets), b"\xff" * secrets):
        reasons = signed(name, sk[:128] + fields + sk[128 + secrets :], 3, device)
        assert {"r0"} in reasons or {"z"} in reasons


def test_an_attempt_that_fails_only_for_c_times_t0(device):
    """It takes ML-DSA-44, and a t0 with one polynomial as large as can be. The others are 0, to spare the hints."""
    plain = reference.SETS["ml-dsa-44"]
    t0 = np.zeros((4, 256), int)
    t0[2] = np.where(seeded_ints("t0", 0, 2, 256), 4096, -4095)
    sk = plain.keygen(bytes(32))[1][: -416 * 4] + pack(4096 - t0, 13)
    assert {"ct0"} in signed("ml-dsa-44", sk, 100, device)


@pytest.mark.parametrize("name", reference.SETS)
def test_signing_with_an_extreme_matrix(device, name):
    plain = reference.SETS[name]
    for value in (0, Q - 1):
        assert signed(name, plain.keygen(bytes(32))[1], 3, device, np.full((plain.k, plain.columns, 256), value))
