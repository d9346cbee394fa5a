"""The public convolve is exact on every engine, for every ring, size, modulus, dtype and bound."""

import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polynomials import any_bits, every_engine
from polynomials import check_convolve as check
from reference import rings
from support import misaligned, seeded, seeded_ints

import torchkem
from torchkem.products import polynomials
from torchkem.rings import PolynomialRing

RINGS = PolynomialRing.KINDS
DTYPES = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
SIZES = st.integers(1, 2048) | st.integers(1, 70) | st.sampled_from([256, 257, 512, 513, 704, 832, 833, 1025, 1792])
MODULI = st.integers(2, 65536) | st.sampled_from([2, 3, 251, 255, 256, 257, 3329, 8192, 32768, 65521, 65535, 65536])

kernels = pytest.mark.kernels
every_ring = pytest.mark.parametrize("ring", RINGS)


@pytest.mark.parametrize(
    ("ring", "expected"), [("cyclic", [31, 31, 28]), ("negacyclic", [77, 95, 28]), ("prime", [31, 58, 46])]
)
def test_a_product_worked_by_hand(ring, expected):
    # (1 + 2x + 3x^2)(4 + 5x + 6x^2) = 4 + 13x + 28x^2 + 27x^3 + 18x^4
    assert rings.convolve([1, 2, 3], [4, 5, 6], 100, ring) == expected
    assert torchkem.convolve(torch.tensor([1, 2, 3]), torch.tensor([4, 5, 6]), 100, ring=ring).tolist() == expected


@kernels
@every_engine
@every_ring
@settings(max_examples=30)
@given(
    n=SIZES,
    q=MODULI,
    dtypes=st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES)),
    b_bound=st.sampled_from([None, None, 0, 1, 5, 63, 64, 127]),
    rows=st.sampled_from([(1, 1), (3, 3), (1, 3), (3, 1)]),
)
@example(n=1, q=2, dtypes=(torch.uint64, torch.int8), b_bound=None, rows=(3, 3))
@example(n=2048, q=65536, dtypes=(torch.int8, torch.int8), b_bound=None, rows=(1, 3))
def test_against_python_integers(engine, place, ring, n, q, dtypes, b_bound, rows):
    a, b = (any_bits(label, dtype, count, n) for label, dtype, count in zip("ab", dtypes, rows, strict=True))
    if b_bound is not None:
        b = torch.from_numpy(seeded_ints("b", -b_bound * b.dtype.is_signed, b_bound + 1, *b.shape)).to(b.dtype)
    check(a, b, q, ring, engine, place, b_bound)


@kernels
@every_engine
@every_ring
def test_every_short_length(engine, place, ring):
    for n in range(1, 35):
        check(any_bits("a", torch.int32, 2, n), any_bits("b", torch.int32, 2, n), 12289, ring, engine, place)
        check(any_bits("a", torch.int16, n), seeded_ints("b", -63, 64, 33, n), 4096, ring, engine, place, 63)


@kernels
@every_engine
@every_ring
@pytest.mark.parametrize("n", [224, 225, 256, 482, 512, 704, 827, 896, 1024, 1313, 1505])
def test_lengths_that_end_in_the_last_step_of_a_kernel(engine, place, ring, n):
    for q, bound in itertools.product((251, 8192, 65521, 65536), (None, 63)):
        b = seeded_ints("b", -(bound or 2**20), (bound or 2**20) + 1, 2, n)
        check(any_bits("a", torch.uint16, n), b, q, ring, engine, place, bound)


@kernels
@pytest.mark.parametrize("n", [64, 128, 256, 512, 704, 832, 1024, 1408, 2048])
def test_the_cpu_spoils_no_bit_that_a_power_of_two_keeps(n):
    # Each level of Toom's method costs three top bits, so every q here has its own depth or margin.
    a, b = (any_bits(label, torch.uint16, 2, n) for label in "ab")
    check(a, b, 2**16, "negacyclic", "auto", "cpu")
    whole = torchkem.convolve(a, b, 2**16, ring="negacyclic")
    for bits in range(1, 16):
        assert torch.equal(torchkem.convolve(a, b, 2**bits, ring="negacyclic"), whole % 2**bits), bits


@kernels
@every_engine
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_ends_of_every_dtype(engine, place, dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    ends = torch.tensor([low, low + 1, high // 2, high // 2 + 1, high - 1, high, 0, 1] * 8, dtype=dtype)
    small = torch.from_numpy(seeded_ints("b", -5 * dtype.is_signed, 6, 3, 64)).to(dtype)
    for q, ring in zip((3, 65535, 65536), RINGS, strict=True):
        check(ends, any_bits("b", dtype, 64), q, ring, engine, place)
        check(any_bits("a", dtype, 64), ends, q, ring, engine, place)
        check(ends, small, q, ring, engine, place, 5)


@kernels
@every_engine
@every_ring
@pytest.mark.parametrize(
    ("n", "q"), [(2048, 65535), (2047, 65536), (761, 4591), (1024, 251), (1025, 16367), (1280, 13105)]
)
def test_exact_at_the_largest_sums(engine, place, ring, n, q):
    # Random terms mostly cancel, and equal ones do not. These fill the limbs of each engine with their extremes.
    wide = np.array([q - 1, q // 2, (q - 1) // 2, 0x7F7F, 0x7F80, 0x1FBF, 0x2040])[:, None] * np.ones(n, np.int64)
    check(wide[:2, None], wide, q, ring, engine, place)
    check(wide, wide, q, ring, engine, place)
    for bound in (1, 63, 127, 128):
        check(wide[::3, None], np.array([[bound] * n, [-bound] * n]), q, ring, engine, place, bound)
    check(wide[3], np.tile(wide[3:5], (16, 1)), q, ring, engine, place)


SHAPES = [((), ()), ((), (33,)), ((33,), (1,)), ((3, 1), (3, 16)), ((2, 33), (2, 1)), ((4,), (3, 4)), ((3, 1), (1, 4))]
SHAPES += [((2, 1, 3), (2, 1, 4, 1)), ((3, 1, 1), (4, 1)), ((0,), ()), ((3, 1), (0,))]


@every_engine
@pytest.mark.parametrize(("a_batch", "b_batch"), SHAPES, ids=str)
@pytest.mark.parametrize("scratch", [None, 7000])
def test_broadcasting_and_slices(engine, place, monkeypatch, a_batch, b_batch, scratch):
    if scratch:
        monkeypatch.setitem(polynomials.SCRATCH_BYTES, place, scratch)
    a, b = (torch.from_numpy(seeded_ints(x, -999, 999, *shape, 21)) for x, shape in (("a", a_batch), ("b", b_batch)))
    check(a, b, 4591, "prime", engine, place)


@every_engine
@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int64], ids=str)
def test_any_strides_and_inputs_unchanged(engine, place, dtype):
    a, b = (torch.from_numpy(seeded_ints(label, -9, 10, 5, 128)).to(place, dtype) for label in "ab")

    def product(a, b):
        return torchkem.convolve(a, b, 8192, ring="negacyclic", engine=engine, b_bound=9)

    for layout in (misaligned, lambda x: x.T.contiguous().T, lambda x: x.repeat_interleave(2, dim=1)[:, ::2]):
        moved = layout(a), layout(b)
        assert torch.equal(product(*moved), product(a, b))
        assert all(map(torch.equal, moved, (a, b)))
    assert torch.equal(product(a[0].expand(5, -1), b[0].expand(5, -1)), product(a, b)[0].expand(5, -1))
    assert torch.equal(product(a[:, :1].expand(-1, 128), b), product(a[:, :1].repeat(1, 128), b))


@every_engine
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16], ids=str)
@pytest.mark.parametrize(("n", "q"), [(509, 2048), (512, 2048), (248, 251)])
def test_rows_may_start_anywhere_among_other_values(engine, place, dtype, n, q):
    a, b = any_bits("a", dtype, 3, 544), any_bits("b", dtype, 3, 545) >> 1 & 63
    for start, bound in itertools.product((0, 1, 8), (63, None)):
        on_cpu, there = ((a.to(at)[:, start : start + n], b.to(at)[:, :n]) for at in ("cpu", place))
        expected = torchkem.convolve(*(x.long() for x in on_cpu), q, ring="negacyclic")
        product = torchkem.convolve(*there, q, ring="negacyclic", engine=engine, b_bound=bound)
        assert torch.equal(product.cpu(), expected)


@every_engine
@pytest.mark.parametrize("setting", ["allow_tf32", "allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation"])
def test_precision_settings_and_autocast_change_nothing(engine, place, setting):
    before = getattr(torch.backends.cuda.matmul, setting)
    setattr(torch.backends.cuda.matmul, setting, True)
    try:
        with torch.autocast(place, dtype=torch.bfloat16):
            for rows in (1, 40):
                check(np.full(821, 2047), np.ones((rows, 821), np.int8), 4096, "cyclic", engine, place, 1)
    finally:
        setattr(torch.backends.cuda.matmul, setting, before)


def test_one_compiled_graph_serves_every_batch_size(device):
    def product(a, b):
        return torchkem.convolve(a, b, 251, ring="negacyclic", b_bound=1)

    compiled = torch.compile(product, fullgraph=True, backend="aot_eager")
    for rows in range(2, 14):
        a, b = seeded("a", 64, device=device), seeded("b", rows, 64, device=device) & 1
        assert torch.equal(compiled(a, b), product(a, b))


@pytest.mark.cuda
@pytest.mark.parametrize(("n", "q", "ring"), [(256, 3329, "prime"), (512, 65536, "negacyclic"), (1030, 251, "cyclic")])
def test_engines_agree_on_large_batches(n, q, ring):
    generator = torch.Generator("cuda").manual_seed(0)
    a, b = torch.randint(-5, 6, (2, 8751, 16, n), dtype=torch.int32, device="cuda", generator=generator)
    a *= 12345
    for keys, bound in itertools.product((a, a[:, :1], a[0, 0]), (5, None)):
        first, *others = (
            torchkem.convolve(keys, b, q, ring=ring, engine=engine, b_bound=bound)
            for engine in ("auto", *PolynomialRing.ENGINES)
        )
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.cuda
@pytest.mark.parametrize("engine", PolynomialRing.ENGINES)
def test_scratch_stays_under_4_gib(engine):
    a, b = torch.randint(2**40, (2, 512, 1100, 1, 1000), device="cuda").transpose(1, 2)
    torch.cuda.reset_peak_memory_stats()

    product = torchkem.convolve(a, b, 65521, ring="prime", engine=engine)

    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 4 << 30
    assert product[-1, -1, 0].tolist() == rings.convolve(a[-1, -1, 0].tolist(), b[-1, -1, 0].tolist(), 65521, "prime")


A = torch.zeros(4, 8, dtype=torch.int32)
MISTAKES = [
    ({"a": [1, 2]}, TypeError, "a must be an integer tensor, got list"),
    ({"b": A.float()}, TypeError, "b must be an integer tensor, got float32 [4, 8]"),
    ({"b": A.bool()}, TypeError, "got bool [4, 8]"),
    ({"a": A.to_sparse()}, TypeError, "sparse"),
    ({"a": A[0, 0]}, ValueError, "at least one dimension, got int32 []"),
    ({"a": A[:, :0], "b": A[:, :0]}, ValueError, "n must be from 1 to 2048, got int32 [4, 0]"),
    ({"a": A.new_zeros(2049), "b": A.new_zeros(2049)}, ValueError, "n must be from 1 to 2048, got int32 [2049]"),
    ({"b": A[:, :1]}, ValueError, "same last dimension n, got int32 [4, 8] and int32 [4, 1]"),
    ({"b": A[:3]}, ValueError, "must broadcast, got int32 [4, 8] and int32 [3, 8]"),
    ({"b": A.to("meta")}, ValueError, "on one device, got cpu and meta"),
    ({"a": A.to("meta"), "b": A.to("meta")}, ValueError, "must be cpu or cuda, got meta"),
    ({"q": 1}, ValueError, "q must be from 2 to 65536, got 1"),
    ({"q": 65537}, ValueError, "q must be from 2 to 65536, got 65537"),
    ({"q": 7.0}, TypeError, "q must be an int, got float"),
    ({"ring": "circular"}, ValueError, "no ring 'circular'; choose from cyclic, negacyclic, prime"),
    ({"engine": "fft"}, ValueError, "no engine 'fft'; choose from auto, tensor_core, cublas, dp2a, int32, ntt"),
    ({"engine": "ntt"}, ValueError, "engine 'ntt' runs on CUDA, but the device is cpu"),
    ({"engine": "dp2a"}, ValueError, "The CPU has only engine 'auto'"),
    ({"b_bound": -1}, ValueError, "b_bound must not be negative, got -1"),
    ({"b_bound": True}, TypeError, "b_bound must be an int, got bool"),
]


@pytest.mark.parametrize(("change", "error", "words"), MISTAKES, ids=[words[:40] for *_, words in MISTAKES])
def test_mistake(change, error, words):
    with pytest.raises(error, match=re.escape(words)):
        torchkem.convolve(**{"a": A, "b": A, "q": 7, "ring": "cyclic"} | change)


def test_numbers_may_be_numpys_and_a_bound_any_size():
    check(A + 3, A - 300, np.int64(7), "cyclic", "auto", "cpu", 2**70)
