"""torchkem.matmul is exact on every engine, for every modulus, bound, type and way of broadcasting."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import seeded, seeded_ints

import torchkem
from torchkem.rings import matrices

every_engine = pytest.mark.parametrize(
    ("place", "engine"),
    [
        pytest.param("cpu", "auto", marks=pytest.mark.kernels),
        *(pytest.param("cuda", engine, marks=pytest.mark.cuda) for engine in matrices.MatrixRing.ENGINES),
    ],
)
MODULI = [2, 3, 251, 256, 257, 3329, 32639, 32767, 32768, 32769, 65409, 65521, 65535, 65536]
DTYPES = [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.uint64, np.int64]


def exact(a, b, q):
    """In Python's integers."""
    return np.asarray(np.matmul(a.astype(object), b.astype(object)) % q).astype(np.int32)


def agrees(a, b, q, place, engine, b_bound=None, expected=None):
    operands = (torch.from_numpy(np.ascontiguousarray(x)).to(place) for x in (a, b))
    product = torchkem.matmul(*operands, q, engine=engine, b_bound=b_bound)
    expected = exact(a, b, q) if expected is None else expected
    return product.dtype == torch.int32 and product.is_contiguous() and np.array_equal(product.cpu().numpy(), expected)


def any_values(label, dtype, *shape):
    """With the type's least and greatest among them."""
    values = seeded(label, *shape, np.dtype(dtype).itemsize).numpy().view(dtype)[..., 0]
    values.flat[::5], values.flat[::7] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


@every_engine
@given(
    seed=st.integers(),
    q=st.integers(2, 65536) | st.sampled_from(MODULI),
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 200), st.integers(1, 60)),
    dtypes=st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES)),
    bound=st.none() | st.sampled_from([0, 1, 127, 128, 129, 70000]),
)
def test_agrees_with_python_integers(place, engine, seed, q, sizes, dtypes, bound):
    m, k, n = sizes
    a, b = any_values((seed, "a"), dtypes[0], m, k), any_values((seed, "b"), dtypes[1], k, n)
    if bound is not None:
        b = seeded_ints(seed, -bound, bound + 1, k, n)
    assert agrees(a, b, q, place, engine, bound)


@every_engine
@pytest.mark.parametrize("q", [251, 65535, 65536])
def test_every_type_at_its_limits(place, engine, q):
    for dtype in DTYPES:
        assert agrees(any_values("a", dtype, 3, 40), any_values("b", dtype, 40, 2), q, place, engine)


@every_engine
@pytest.mark.parametrize("q", MODULI)
def test_equal_terms_at_the_greatest_depth(place, engine, q):
    # Random terms mostly cancel. These lie at the ends of each limb's range, and do not.
    lefts = np.array([q - 1, q // 2, (q - 1) // 2, 255, 32639, 32640, 32767, 32768, 65280, 65407, 65408]) % q
    for rights, bound in [([-127, 127], 127), ([-128, 128], 128), ([*lefts, -32896, -32897, -128, 127], None)]:
        a, b = np.repeat(lefts[:, None], 2048, 1), np.repeat([rights], 2048, 0)
        assert agrees(a, b, q, place, engine, bound, expected=2048 * np.outer(lefts, rights) % q)


@every_engine
@pytest.mark.parametrize("sizes", [(2048, 3, 2), (2, 2047, 3), (3, 2, 2048), (130, 300, 131), (5000, 1, 1)], ids=str)
def test_each_size_at_its_limit(place, engine, sizes):
    m, k, n = sizes
    a, b = seeded_ints("a", 0, 65521, m, k), seeded_ints("b", 0, 65521, k, n)
    assert agrees(a, b, 65521, place, engine, expected=a @ b % 65521)


@every_engine
@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((9,), (2, 9, 3)),
        ((2, 4, 9), (9,)),
        ((70, 9), (35, 9, 3)),
        ((35, 4, 9), (9, 3)),
        ((5, 70, 9), (5, 9, 3)),
        ((3, 1, 4, 9), (3, 17, 9, 3)),
        ((3, 17, 4, 9), (3, 1, 9, 3)),
        ((2, 1, 3, 1, 70, 9), (4, 3, 1, 9, 2)),
        ((0, 4, 9), (9, 3)),
        ((4, 0), (2, 0, 3)),
        ((4, 9), (9, 0)),
    ],
    ids=str,
)
def test_shapes_broadcast_as_in_torch(place, engine, monkeypatch, left, right, in_pieces):
    if in_pieces:
        monkeypatch.setattr(torchkem.products.matrices, "_BLOCK_ENTRIES", {place: 64 * 64})
        monkeypatch.setattr(matrices, "_CUBLAS_SCRATCH_BYTES", 10_000)
    assert agrees(seeded_ints("a", -5000, 5000, *left), seeded_ints("b", -5000, 5000, *right), 3329, place, engine)


@every_engine
def test_any_strides_and_inputs_unchanged(place, engine):
    a, b = (torch.from_numpy(seeded_ints(x, -999, 999, 3, 64, 64)).to(place, torch.int16) for x in "ab")
    before = a.clone(), b.clone()
    for left, right in [
        (a.mT, b.mT),
        (a[:, 1::2, 1:], b[:, 1:, ::3]),
        (a[0].expand(3, -1, -1), b),
        (a, b[0].expand(3, -1, -1)),
        (a[0].expand(2, 3, -1, -1), b[0].expand(3, -1, -1)),
        (a[:, :1].expand(-1, 5, -1), b[..., :1].expand(-1, -1, 5)),
    ]:
        for q in (4096, 4099):
            expected = left.cpu().long() @ right.cpu().long() % q
            assert torch.equal(torchkem.matmul(left, right, q, engine=engine).cpu().long(), expected)
    assert all(map(torch.equal, (a, b), before))


@every_engine
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_tf32_change_nothing(place, engine, dtype):
    a, b = seeded_ints("a", 0, 65521, 40, 1000), seeded_ints("b", 0, 65521, 1000, 24)
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(place, dtype):
            assert agrees(a, b, 65521, place, engine, expected=a @ b % 65521)
    finally:
        torch.set_float32_matmul_precision(precision)


def test_compiles_as_one_graph_for_any_batch(device):
    compiled = torch.compile(
        lambda a, b: torchkem.matmul(a, b, 3329), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for batch in range(2, 12):
        a, b = seeded("a", batch, 4, 9, device=device), seeded("b", 9, device=device)
        assert torch.equal(compiled(a, b).cpu(), a.cpu().int() @ b.cpu().int() % 3329)


@pytest.mark.cuda
@pytest.mark.parametrize("engine", matrices.MatrixRing.ENGINES)
@pytest.mark.parametrize("q", [65521, 65536])
def test_every_size_at_its_limit_at_once(engine, q):
    a, b = (torch.from_numpy(seeded_ints(x, 0, q, 2048, 2048)).to("cuda") for x in "ab")
    expected = (a.double() @ b.double()).long() % q  # sums stay below 2^53
    assert torch.equal(torchkem.matmul(a, b, q, engine=engine).long(), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("engine", matrices.MatrixRing.ENGINES)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((200, 2048, 2048), (200, 2048, 1)),
        ((1, 2048), (200, 2048, 2048)),
        ((200, 2048, 1), (1, 2048)),
        ((2_500_000, 1, 1),) * 2,
    ],
    ids=str,
)
def test_scratch_stays_under_2_gib(engine, left, right):
    a, b = (torch.randint(100, shape, dtype=torch.int8, device="cuda") for shape in (left, right))
    torch.cuda.reset_peak_memory_stats()

    product = torchkem.matmul(a, b, 65521, engine=engine)

    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2 << 30
    last = [x[-1] if x.dim() == 3 else x for x in (a, b)]
    assert torch.equal(product[-1].cpu().long(), last[0].cpu().long() @ last[1].cpu().long() % 65521)


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


MISTAKES = [
    (dict(a=[[1]]), TypeError, "a must be an integer tensor, got list"),
    (dict(b=ints(3, 4).float()), TypeError, "b must be an integer tensor, got float32 [3, 4]"),
    (dict(b=ints(3, 4).bool()), TypeError, "got bool"),
    (dict(a=ints(2, 3).to_sparse()), TypeError, "sparse"),
    (dict(a=ints()), ValueError, "at least one dimension, got int32 []"),
    (dict(b=ints(4)), ValueError, "as many columns as b has rows, got int32 [2, 3] and int32 [4]"),
    (dict(a=ints(2, 2, 3), b=ints(3, 3, 4)), ValueError, "must broadcast, got int32 [2, 2, 3] and int32 [3, 3, 4]"),
    (dict(a=ints(2049), b=ints(2049)), ValueError, "at most 2048 rows"),
    (dict(b=ints(3, 2049)), ValueError, "2048 columns"),
    (dict(b=ints(3, 4).to("meta")), ValueError, "on one device, got cpu and meta"),
    (dict(a=ints(3).to("meta"), b=ints(3).to("meta")), ValueError, "must be cpu or cuda, got meta"),
    (dict(q=1), ValueError, "q must be from 2 to 65536, got 1"),
    (dict(q=65537), ValueError, "got 65537"),
    (dict(q=17.0), TypeError, "q must be an int, got float"),
    (dict(b_bound=-1), ValueError, "b_bound must not be negative"),
    (dict(b_bound=1.5), TypeError, "b_bound must be an int"),
    (dict(engine="ntt"), ValueError, "no engine 'ntt'; choose from auto, tensor_core, cublas, dp2a, int32"),
    (dict(engine="dp2a"), ValueError, "The CPU has only engine 'auto'"),
]


@pytest.mark.parametrize(("change", "error", "words"), MISTAKES, ids=[words[:40] for *_, words in MISTAKES])
def test_mistake(change, error, words):
    with pytest.raises(error, match=re.escape(words)):
        torchkem.matmul(**dict(a=ints(2, 3), b=ints(3, 4), q=17) | change)
