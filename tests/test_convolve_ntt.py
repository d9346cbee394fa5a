"""The "ntt" engine is exact up to its bound, and refuses what lies past it."""

import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from polynomials import any_bits, check_convolve, check_matrix
from support import ROOT, misaligned, seeded_ints

import torchkem
from torchkem.rings import PolynomialRing

cuda = pytest.mark.cuda
every_ring = pytest.mark.parametrize("ring", PolynomialRing.KINDS)
DTYPES = st.sampled_from([torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.uint64, torch.int64])

# CTRU-Prime's n, modulus and bound: its products mod q, and that mod q2 with any bytes for a key.
CTRU_PRIME = [(653, 4621, 3), (761, 4591, 2), (1277, 7879, 2), (653, 2048, 8), (761, 1024, 10), (1277, 1024, 10)]


def extremes(n, q, bound):
    """Pairs whose terms all have the largest size, and signs that make them add up in one coefficient or in all."""
    signs = [np.ones(n, np.int64), 1 - 2 * (np.arange(n) % 2)]
    wide = [value * sign for value in (q // 2, (q + 1) // 2, q - 1) for sign in signs]
    small = [value * sign for value in (bound, -bound) for sign in signs]
    return map(np.array, zip(*itertools.product(wide, small), strict=True))


@cuda
@every_ring
@given(
    n=st.integers(1, 2048) | st.integers(1, 70) | st.sampled_from([255, 256, 257, 512, 513, 1025, 1792, 1793]),
    q=st.integers(2, 65536) | st.sampled_from([2, 3, 251, 256, 257, 3329, 8192, 65536]),
    dtypes=st.tuples(DTYPES, DTYPES),
    rows=st.sampled_from([(1, 1), (3, 3), (1, 9), (3, 1)]),
)
@example(n=1, q=8191, dtypes=(torch.uint64, torch.int64), rows=(3, 3))
@example(n=2048, q=16381, dtypes=(torch.int16, torch.int8), rows=(1, 9))
@pytest.mark.kernels
def test_against_python_integers(ring, n, q, dtypes, rows):
    a, b = (any_bits(label, dtype, count, n) for label, dtype, count in zip("ab", dtypes, rows, strict=True))
    bound = PolynomialRing(n, q).ntt_bound()
    if bound >= q // 2:
        check_convolve(a, b, q, ring, "ntt", "cuda")
    bound = min(bound, torch.iinfo(b.dtype).max)
    b = torch.from_numpy(seeded_ints("b", -bound * b.dtype.is_signed, bound + 1, *b.shape)).to(b.dtype)
    check_convolve(a, b, q, ring, "ntt", "cuda", bound)


@cuda
@every_ring
@pytest.mark.parametrize(("n", "q"), [(1, 65536), (256, 1022), (512, 65528), (1277, 7879), (1500, 211), (2048, 16382)])
def test_exact_at_the_largest_sums(ring, n, q):
    bound = PolynomialRing(n, q).ntt_bound()
    check_convolve(*extremes(n, q, bound), q, ring, "ntt", "cuda", bound)


@cuda
def test_a_bound_past_half_of_q_costs_nothing():
    # 2048 * 90 * 127 would not fit, but b is centred mod q too.
    check_convolve(*extremes(2048, 181, 127), 181, "cyclic", "ntt", "cuda", 127)
    check_convolve(*extremes(2048, 181, 90), 181, "cyclic", "ntt", "cuda")


@cuda
@pytest.mark.parametrize(("n", "q", "bound"), CTRU_PRIME)
def test_the_products_of_ctru_prime_at_their_worst_and_in_every_key_mode(n, q, bound):
    ring = PolynomialRing(n, q, "ntt", "prime")
    a, b = extremes(n, q, bound)
    check_matrix(ring, a[:, None, None], b[:, None], ring.bits_for(bound), "cuda")
    for a_rows, b_rows in [(1, 5), (2, 6), (6, 3)]:
        a, b = seeded_ints("a", 0, q, a_rows, 1, 1, n), seeded_ints("b", -bound, bound + 1, b_rows, 1, n)
        check_matrix(ring, a, b, ring.bits_for(bound), "cuda")


@cuda
@every_ring
@pytest.mark.parametrize(("height", "depth", "transposed"), [(3, 3, True), (2, 4, False), (4, 1, False)])
@pytest.mark.kernels
def test_matrix_by_vector(ring, height, depth, transposed):
    for n in (100, 600):
        a, b = seeded_ints("a", -(2**15), 2**15, 1, height, depth, n), seeded_ints("b", -3, 4, 3, depth, n)
        check_matrix(PolynomialRing(n, 4591, "ntt", ring), a, b, 4, "cuda", transposed)


@cuda
def test_any_strides_and_no_rows():
    a, b = (torch.from_numpy(seeded_ints(label, -9, 10, 5, 300)).to("cuda", torch.int16) for label in "ab")
    check_convolve(misaligned(a), b.T.contiguous().T, 4591, "prime", "ntt", "cuda", 9)
    check_convolve(a[:0], b[0], 4591, "prime", "ntt", "cuda", 9)


@cuda
def test_a_compiled_graph_serves_several_lengths():
    def product(a, b):
        return torchkem.convolve(a, b, 251, ring="negacyclic", engine="ntt")

    compiled = torch.compile(product, fullgraph=True, backend="aot_eager")
    for n in (20, 300, 1024):
        a, b = (any_bits(label, torch.int16, 2, n).to("cuda") for label in "ab")
        assert torch.equal(compiled(a, b), product(a, b))


@cuda
@pytest.mark.parametrize(("n", "q", "bound"), CTRU_PRIME[:3])
def test_it_agrees_with_tensor_cores_on_large_batches(n, q, bound):
    generator = torch.Generator("cuda").manual_seed(0)
    a = torch.randint(q, (50_001, n), dtype=torch.int16, device="cuda", generator=generator)
    b = torch.randint(-bound, bound + 1, a.shape, dtype=torch.int8, device="cuda", generator=generator)
    products = [torchkem.convolve(a, b, q, ring="prime", engine=one, b_bound=bound) for one in ("ntt", "tensor_core")]
    assert torch.equal(*products)


@cuda
@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(
    ("n", "q", "b_bound", "words"),
    [
        (1277, 7879, 4, "is exact only up to |b| = 3.\nPass a b_bound of at most 3 if b is that small, or use"),
        (1277, 7879, None, "for n = 1277 and q = 7879"),
        (2048, 182, None, "up to |b| = 90"),
        (2048, 65536, 1, "up to |b| = 0.\nUse engine 'auto'"),
    ],
)
def test_a_product_that_might_not_fit_is_refused(rows, n, q, b_bound, words):
    zeros = torch.zeros(rows, n, dtype=torch.int32, device="cuda")
    with pytest.raises(ValueError, match=re.escape(words)):
        torchkem.convolve(zeros, zeros, q, ring="prime", engine="ntt", b_bound=b_bound)


@pytest.mark.parametrize(("ring", "b_bits"), [("prime", 5), ("cyclic", 3), ("prime", 16)])
def test_a_ring_refuses_it_too(ring, b_bits):
    zeros = torch.zeros(1, 1277, dtype=torch.int16)
    with pytest.raises(ValueError, match="at most 3"):
        PolynomialRing(1277, 7879, "ntt", ring).multiply(zeros, zeros, b_bits)


def test_the_bounds_in_the_manual_are_true():
    table = re.findall(r"(?m)^\| (\d+) \| (\d+) \| (\w+)", (ROOT / "docs/products.md").read_text())
    assert len(table) > 5
    for n, q, stated in table:
        bound = PolynomialRing(int(n), int(q)).ntt_bound()
        assert stated == ("any" if bound >= int(q) // 2 else str(bound))
