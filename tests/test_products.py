"""The schemes' products are exact on every engine, in every key mode."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from polynomials import assert_polys, check_matrix, every_engine, polys
from reference import ntru
from support import seeded_ints

from torchkem import ops
from torchkem.rings import CyclicRing, PolynomialRing, cublas
from torchkem.rings.polynomial import fastest
from torchkem.rings.product import Product

pytestmark = pytest.mark.kernels

RINGS = [(509, 2048), (677, 2048), (821, 4096), (701, 8192), (832, 65536), (512, 256)]


def check(ring, a, b, b_bits, place):
    rows = max(len(a), len(b))
    pairs = zip(np.repeat(a, rows // len(a), axis=0), np.repeat(b, rows // len(b), axis=0), strict=True)
    product = ring.multiply(polys(a, place), polys(b, place), b_bits)
    assert_polys(product, [ntru.multiply(x, y) % ring.q for x, y in pairs])


def constants(values, n):
    return np.array([np.full(n, value) for value in values])


@every_engine
@pytest.mark.parametrize(("n", "q"), RINGS)
@pytest.mark.parametrize("b_bits", [2, 4, 8, 16])
def test_exact_at_the_largest_sums(engine, place, n, q, b_bits):
    # Random terms mostly cancel. Equal ones do not, and a sum of odd ones needs its lowest bit.
    top = 2 ** (b_bits - 1)
    wide = [q // 2 - 1, -q // 2, 1 - q // 2, -1, 32767, -32768, 0x7F7F, 0x3F3F, 0x1FBF, 0x80, 0x40]
    small = [top - 1, -top, 1 - top] if b_bits <= 8 else wide
    ring = CyclicRing(n, q, engine)

    a, b = zip(*itertools.product(wide, small), strict=True)
    check(ring, constants(a, n), constants(b, n), b_bits, place)
    check(ring, constants(wide[:1], n), constants(small * 11, n)[:33], b_bits, place)
    check(ring, constants(wide * 3, n), constants(small[:1], n), b_bits, place)


@every_engine
@pytest.mark.parametrize("n", [509, 677, 701, 821])
def test_every_rotation_wraps_at_n(engine, place, n):
    ring, a, powers = CyclicRing(n, 8192, engine), seeded_ints("a", 0, 8192, 1, n), np.eye(n, dtype=np.int64)
    rotations = [np.roll(a[0], i) for i in range(n)]
    assert_polys(ring.multiply_ternary(polys(a, place), polys(powers, place)), rotations)
    assert_polys(ring.multiply(polys(powers, place), polys(a, place)), rotations)


@every_engine
@given(
    n=st.integers(8, 832) | st.sampled_from([64, 65, 511, 512, 513, 704, 705]),
    log_q=st.integers(1, 16),
    b_bits=st.sampled_from([2, 8, 16]),
    keys=st.integers(1, 3),
    group=st.sampled_from([1, 2, 17, 33]),
    share_a=st.booleans(),
)
def test_any_size_modulus_and_key_mode(engine, place, n, log_q, b_bits, keys, group, share_a):
    top = 2 ** (b_bits - 1)
    a = seeded_ints("a", -(2**15), 2**15, keys if share_a else keys * group, n)
    b = seeded_ints("b", -top, top, keys * group if share_a else keys, n)
    check(CyclicRing(n, 2**log_q, engine), a, b, b_bits, place)


@every_engine
@given(
    n=st.sampled_from([5, 100, 256, 300]),
    q=st.sampled_from([251, 8192, 65521]),
    kind=st.sampled_from(PolynomialRing.KINDS),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    rows=st.sampled_from([(2, 2), (2, 4), (4, 2), (1, 32)]),
    b_bits=st.sampled_from([4, 16]),
    transposed=st.booleans(),
)
@example(n=900, q=65521, kind="prime", shape=(2, 3), rows=(1, 2), b_bits=16, transposed=True)
def test_matrix_by_vector(engine, place, n, q, kind, shape, rows, b_bits, transposed):
    top = 2 ** (b_bits - 2) - 1
    a, b = seeded_ints("a", -(2**15), 2**15, rows[0], *shape, n), seeded_ints("b", -top, top + 1, rows[1], shape[1], n)
    check_matrix(PolynomialRing(n, q, engine, kind), a, b, b_bits, place, transposed)


@every_engine
@pytest.mark.parametrize("kind", ["cyclic", "negacyclic"])
@pytest.mark.parametrize("n", [255, 256, 509])
def test_every_shape_near_a_schemes_own(engine, place, kind, n):
    # Tensor cores have kernels that assume what Saber's and NTRU's products have in common.
    for shape, b_bits in itertools.product([(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (3, 3), (4, 2)], (4, 16)):
        top = 2 ** (b_bits - 1) - 1
        a, b = seeded_ints("a", -(2**15), 2**15, 1, *shape, n), seeded_ints("b", -top, top + 1, 2, shape[1], n)
        check_matrix(PolynomialRing(n, 65536, engine, kind), a, b, b_bits, place, transposed=shape[0] == 4)


@every_engine
@pytest.mark.parametrize(("rank", "eta"), [(2, 5), (3, 4), (4, 3)])
def test_sabers_product_is_exact_at_its_largest_sums(engine, place, rank, eta):
    ring = PolynomialRing(256, 8192, engine, "negacyclic")
    a, b = zip(*itertools.product([8191, 4096, 4095, 4097], [eta, -eta, 3]), strict=True)
    a, b = constants(a, (rank, rank, 256)), constants(b, (rank, 256))
    check_matrix(ring, a, b, 4, place)
    check_matrix(ring, a[6:7], np.tile(b, (3, 1, 1)), 4, place)


@pytest.mark.parametrize(
    ("n", "q", "rows", "b_bits", "expected"),
    [
        (128, 8192, (1, 4096), 2, "dp2a"),
        (128, 8192, (64, 64), 2, "tensor_core"),
        (64, 8192, (1024, 1), 2, "int32"),
        (16, 8192, (1, 4096), 2, "tensor_core"),
        (761, 4591, (64, 64), 3, "tensor_core"),
        (1024, 2048, (1, 1 << 16), 2, "tensor_core"),
        (2048, 2048, (1, 1 << 18), 2, "tensor_core"),
        (2048, 2048, (1, 1 << 16), 2, "cublas"),
        (2048, 2048, (1, 1 << 16), 16, "tensor_core"),
        (2048, 2048, (1 << 14, 1 << 16), 2, "tensor_core"),
    ],
)
def test_auto_is_the_engine_that_the_manual_names(n, q, rows, b_bits, expected):
    a, b = (torch.empty(count, 0) for count in rows)
    assert fastest(Product(n, q, "cyclic", 1, 1, False, b_bits <= 8, False), a, b, b_bits) == expected


@every_engine
def test_inverse_mod_q(engine, place):
    ring, a = CyclicRing(701, 8192, engine), seeded_ints("a", 0, 8192, 5, 701)
    product = ring.reduce(ring.multiply(polys(a, place), ring.invert(polys(a, place))))
    assert_polys(product, [np.eye(701)[0]] * 5)


@pytest.mark.cuda
@pytest.mark.parametrize(("keys", "group"), [(1, 700), (3, 200), (9, 5), (40, 1)])
def test_cublas_slices_its_scratch(monkeypatch, keys, group):
    monkeypatch.setattr(cublas, "_SCRATCH_BYTES", 1 << 20)
    a, b = seeded_ints("a", 0, 2048, keys, 509), seeded_ints("b", 0, 2048, keys * group, 509)
    check(CyclicRing(509, 2048, "cublas"), a, b, 16, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("b_bits", [8, 16])
@pytest.mark.parametrize(
    ("n", "kind", "shape"), [(509, "cyclic", (1, 1)), *((256, "negacyclic", (h, 2)) for h in (1, 2))]
)
@pytest.mark.parametrize("keys", [3277, 16_385])
def test_engines_agree_when_a_warp_takes_several_rows(n, kind, shape, keys, b_bits):
    (height, depth), generator = shape, torch.Generator("cuda").manual_seed(0)
    a, b = (
        torch.randint(-(2**15), 2**15, (rows, count * ops.padded(n)), device="cuda", generator=generator).short()
        for rows, count in ((keys, height * depth), (16_385, depth))
    )
    b = b >> 9 if b_bits == 8 else b
    tensor_core, dp2a = (
        PolynomialRing(n, 8192, engine, kind).multiply(a, b, b_bits, height=height, depth=depth)
        for engine in ("tensor_core", "dp2a")
    )
    assert torch.equal(tensor_core, dp2a)


@pytest.mark.cuda
@pytest.mark.parametrize(("n", "rows"), [(1277, 512), (1277, 513), (2048, 9), (100, 16_385)])
@pytest.mark.parametrize("b_bits", [4, 16])
def test_tensor_cores_correct_each_constant_term_however_rows_are_dealt_to_warps(n, rows, b_bits):
    a, b = (
        torch.from_numpy(seeded_ints(x, -top, top, rows, k * n)).short() for x, top, k in (("a", 2**15, 4), ("b", 3, 2))
    )
    on_cpu, on_cuda = (
        PolynomialRing(n, 7879, engine, "prime").multiply(a.to(place), b.to(place), b_bits, height=2, depth=2)
        for engine, place in (("auto", "cpu"), ("tensor_core", "cuda"))
    )
    assert torch.equal(on_cuda.cpu(), on_cpu)
