"""NewHope's stages against the plain reference, with the operands that come closest to overflow."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import newhope
from reference.bits import pack, unpack
from support import as_bytes, byte_rows, misaligned, rows, seeded, seeded_ints

from torchkem import ops

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("n", [512, 1024])]
Q = newhope.Q


def tensor(arrays, dtype, device):
    return torch.from_numpy(np.array(arrays)).to(device, dtype).flatten(1)


def extremes(label, low, high, *shape):
    """All low, all high, alternating in short, middling and long runs that a layer pairs up, and random."""
    index = np.broadcast_to(np.arange(shape[-1]), shape)
    patterns = [0 * index, 0 * index + 1, index & 1, index >> 5 & 1, 2 * index // shape[-1]]
    return [np.where(pattern, high, low) for pattern in patterns] + [seeded_ints(label, low, high + 1, *shape)]


def transformed(y):
    """The polynomial that Inv takes to y."""
    return newhope.fwd(y[..., newhope.reversal(y.shape[-1])])


def check_key_product(n, cases, device):
    a, s, e = zip(*cases, strict=True)
    s, e = tensor(s, torch.int8, device), tensor(e, torch.int8, device)
    results = ops.ntt_key_product(tensor(a, torch.int16, device), s, e, n, Q)
    assert list(zip(*map(byte_rows, results), strict=True)) == [newhope.key_product(*case) for case in cases]


def check_encrypt_product(n, cases, device):
    a, b_hat, t, e, m = zip(*cases, strict=True)
    t, e = tensor(t, torch.int8, device), tensor(e, torch.int8, device)
    results = ops.ntt_encrypt_product(tensor(a, torch.int16, device), rows(b_hat, device), t, e, rows(m, device), n, Q)
    assert byte_rows(results) == [newhope.encrypt_product(*case) for case in cases]


def check_decrypt_product(n, cases, device):
    s_hat, c = zip(*cases, strict=True)
    messages = byte_rows(ops.ntt_decrypt_product(rows(s_hat, device), rows(c, device), n, Q))
    assert messages == [newhope.decrypt(*case) for case in cases]
    return messages


@pytest.mark.parametrize("bound", [5 * Q, 65535, 49152, 8192])  # about 1, 1, 1.5 and 6 blocks for a stream
def test_uniform_sampler_reads_as_many_blocks_as_it_needs(device, n, bound):
    rho = seeded("rho", 9, 32, device=device)
    expected = [newhope.uniform(n, one, bound) for one in byte_rows(rho)]
    assert torch.equal(ops.sample_uniform(rho, 1, bound, n, Q), tensor(expected, torch.int16, device))


def test_uniform_sampler_keeps_only_words_below_its_bound(device, n):
    rho = seeded("rho", 1, 32, device=device)
    word = int(max(newhope.words(as_bytes(rho), 0, 8)))
    for bound in (word, word + 1):
        sampled = ops.sample_uniform(rho, 1, bound, n, Q)[0].cpu().numpy().view(np.uint16)
        assert list(sampled) == list(newhope.uniform(n, as_bytes(rho), bound))
        assert (word in sampled[:8]) == (bound > word)


@pytest.mark.parametrize(("first", "count"), [(0, 1), (0, 3), (254, 2)])
def test_noise_sampler(device, n, first, count):
    seed = seeded("seed", 11, 32, device=device)
    expected = [[newhope.noise(n, one, first + i) for i in range(count)] for one in byte_rows(seed)]
    assert torch.equal(ops.sample_cbd(seed, 8, first, count, n, Q), tensor(expected, torch.int8, device))


def test_key_product_with_extreme_operands(device, n):
    noise = extremes("noise", -128, 127, n)
    cases = itertools.product(extremes("a", 0, 65535, n)[1::2], noise, noise[::2])
    check_key_product(n, list(cases), device)


def test_every_uniform_word_counts_mod_q(device, n):
    s, e = -np.eye(n, dtype=np.int64)[0], seeded_ints("e", -128, 128, n)  # Fwd(s) is q - 1 everywhere
    check_key_product(n, [(a, s, e) for a in np.arange(65536).reshape(-1, n)], device)


def test_encrypt_product_with_extreme_operands(device, n):
    noise = extremes("noise", -128, 127, 3, n)
    operands = itertools.product(extremes("a", 0, 65535, n)[1:], [*noise, -np.eye(3, n, dtype=np.int64)])
    check_encrypt_product(n, [(a, pack(a, 14), x[0], x[1:], b"\xff\x0f" * 16) for a, x in operands], device)


def test_compression_of_every_value(device, n):
    # With t = 1, v is the inverse transform of b.
    t, e = np.eye(n, dtype=np.int64)[0], np.zeros((2, n), np.int64)
    values = transformed(np.arange(13 * 1024).reshape(-1, n) % Q)
    check_encrypt_product(n, [(one, pack(one, 14), t, e, bytes(32)) for one in values], device)


def test_decrypt_product_with_extreme_operands(device, n):
    fields = [*extremes("fields", 0, 16383, n)[1:], np.full(n, Q - 1), np.ones(n, np.int64)]
    operands = itertools.product(fields, fields)
    check_decrypt_product(n, [(pack(s, 14), pack(u, 14) + pack(s + u, 3)) for s, u in operands], device)


def test_a_message_bit_flips_exactly_at_the_threshold(device, n):
    # Each bit's distances add up to the threshold less 1, the threshold, or one more, on either side of q/2.
    parts, excess = n // 256, np.arange(256) % 3 - 1
    distances = newhope.THRESHOLD[n] // parts + seeded_ints("distances", -900, 900, 8, parts, 256)
    distances[:, 0] += newhope.THRESHOLD[n] + excess - distances.sum(axis=1)
    y = 6144 + distances.reshape(8, n) * (2 * seeded_ints("sides", 0, 2, 8, n) - 1)
    v = seeded_ints("v", 0, 8, 8, n)
    products = transformed(y + newhope.decompress(v))

    cases = [(pack(s, 14), pack([1] * n, 14) + pack(fields, 3)) for s, fields in zip(products, v, strict=True)]

    for message in check_decrypt_product(n, cases, device):
        assert list(unpack(message, 1)) == list(excess < 0)


@settings(max_examples=6)
@given(seed=st.integers(), count=st.integers(1, 9))
def test_any_operands(device, n, seed, count):
    a, noise = seeded_ints((seed, "a"), 0, 65536, count, n), seeded_ints(seed, -128, 128, count, 3, n)
    fields, c, m = (byte_rows(seeded((seed, size), count, size)) for size in (14 * n // 8, 17 * n // 8, 32))
    check_key_product(n, list(zip(a, noise[:, 0], noise[:, 1], strict=True)), device)
    check_encrypt_product(n, list(zip(a, fields, noise[:, 0], noise[:, 1:], m, strict=True)), device)
    check_decrypt_product(n, list(zip(fields, c, strict=True)), device)


def calls(n, device):
    def data(width, dtype=torch.uint8, count=4):
        return seeded(width, count, width, device=device).to(dtype)

    a, packed, noise = data(n, torch.int16, 2), data(14 * n // 8, count=2), data(n, torch.int8)
    return [
        (ops.sample_uniform, data(32), 1, 5 * Q),
        (ops.sample_cbd, data(32), 8, 0, 3),
        (ops.ntt_key_product, a, noise, noise),
        (ops.ntt_encrypt_product, a, packed, noise, data(2 * n, torch.int8), data(32)),
        (ops.ntt_decrypt_product, packed, data(17 * n // 8)),
    ]


def test_fake_kernels_and_alignment(device, n):
    for op, *arguments in calls(n, device):
        native = getattr(torch.ops.torchkem, op.__name__).default
        assert torch.library.opcheck(native, (*arguments, n, Q), test_utils=("test_schema", "test_faketensor"))
        moved = [misaligned(one) if isinstance(one, torch.Tensor) else one for one in arguments]
        torch.testing.assert_close(op(*moved, n, Q), op(*arguments, n, Q), rtol=0, atol=0)


def test_arguments_of_another_ring_are_refused(device, n):
    rings = (0, Q), (256, Q), (768, Q), (2048, Q), (n, 3329), (n, 8380417), (256, 7681)
    for (op, *arguments), other in itertools.product(calls(n, device), rings):
        with pytest.raises(RuntimeError, match="torchkem: "):
            op(*arguments, *other)
    seed = seeded("seed", 1, 32, device=device)
    for op, *arguments in [(ops.sample_uniform, 2, 5 * Q), (ops.sample_uniform, 1, 65536), (ops.sample_cbd, 2, 0, 1)]:
        with pytest.raises(RuntimeError, match="torchkem: "):
            op(seed, *arguments, n, Q)
