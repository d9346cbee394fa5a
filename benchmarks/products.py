"""Products alone. A suite's docstring is its heading."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import torchkem
from benchmarks.measure import Result, millions_per_second
from benchmarks.targets import (
    AUTO_SLACK,
    BATCH,
    CONVOLUTION_PEERS,
    CONVOLUTION_TARGETS,
    CONVOLVE_TARGETS,
    MATRIX_VECTOR_TARGETS,
)
from torchkem.rings import PolynomialRing

ENGINES = PolynomialRing.ENGINES


CALLS_IN_A_GRAPH = 20

# Those of Saber, NTRU, LAC, CTRU-Prime and NewHope, and others to the ends of the range.
RINGS = {
    32: (8192, "negacyclic"),
    128: (8192, "negacyclic"),
    256: (8192, "negacyclic"),
    509: (2048, "cyclic"),
    512: (251, "negacyclic"),
    653: (4621, "prime"),
    677: (2048, "cyclic"),
    761: (4591, "prime"),
    821: (4096, "cyclic"),
    1024: (12289, "negacyclic"),
    1277: (7879, "prime"),
    1280: (2048, "cyclic"),
    2048: (2048, "cyclic"),
}


def key_modes(rows: int) -> dict[str, int]:
    """The number of keys in each."""
    return {"shared": 1, "per 16 rows": rows // 16, "per row": rows}


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int16) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device="cuda")


def ring_call(n: int, rows: int, keys: int, engine: str) -> Callable[[], Tensor]:
    """A wide polynomial by a ternary one, in padded int16 rows, as the schemes hold them."""
    (q, kind), width = RINGS[n], torchkem.ops.padded(n)
    ring = PolynomialRing(n, q, engine, kind)
    return partial(ring.multiply, integers(0, q, keys, width), integers(-1, 2, rows, width), ring.bits_for(1))


def public_call(n: int, rows: int, keys: int, engine: str) -> Callable[[], Tensor]:
    q, kind = RINGS[n]
    wide, ternary = integers(0, q, keys, 1, n), integers(-1, 2, keys, rows // keys, n, dtype=torch.int8)
    return partial(torchkem.convolve, wide, ternary, q, ring=kind, engine=engine, b_bound=1)


def convolution(names: list[str]) -> Iterator[Result]:
    """Wide by ternary, 262,144 rows, reduction included: the op alone, then torchkem.convolve from int16 and int8."""
    for (call, label), n in itertools.product([(ring_call, "op"), (public_call, "convolve")], (509, 512, 677, 1024)):
        for engine, (mode, keys) in itertools.product(ENGINES, [("shared", 1), ("per row", BATCH)]):
            rate = millions_per_second(call(n, BATCH, keys, engine), BATCH)
            target = (CONVOLUTION_TARGETS if call is ring_call else CONVOLVE_TARGETS).get((n, engine, mode))
            case = f"{label}: n = {n}, q = {RINGS[n][0]}, {engine}, {mode}"
            yield Result(case, rate, "M/s", target, CONVOLUTION_PEERS.get((n, mode), ""))


def matrix_vector(names: list[str]) -> Iterator[Result]:
    """Saber's 3 x 3 matrix by its secret vector, the op alone, 262,144 rows. The matrix is shared as named."""
    A, s = integers(0, 8192, BATCH, 9 * 256), integers(-4, 5, BATCH, 3 * 256)
    for engine, (mode, keys) in itertools.product(ENGINES, key_modes(BATCH).items()):
        call = partial(PolynomialRing(256, 8192, engine, "negacyclic").multiply, A[:keys], s, 4, height=3, depth=3)
        target = MATRIX_VECTOR_TARGETS.get((engine, mode))
        yield Result(f"{engine}, {mode}", millions_per_second(call, BATCH), "M/s", target)


def replayed(call: Callable[[], Tensor], rows: int) -> float:
    """The rate without Python's time, from a CUDA graph that repeats the call."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            call()
    return millions_per_second(graph.replay, CALLS_IN_A_GRAPH * rows)


def auto_against_engines(case: str, rates: dict[str, float]) -> Result:
    """The rate of "auto", with its share of the best engine's and all the engines' beside it."""
    named = {engine: rate for engine, rate in rates.items() if engine != "auto"}
    best, others = max(named.values()), ", ".join(f"{engine} {rate:.4g}" for engine, rate in named.items())
    return Result(case, rates["auto"], "M/s", best / AUTO_SLACK, f"{rates['auto'] / best:.2f} of the best: {others}")


def by_engine(names: list[str]) -> Iterator[Result]:
    """Engine "auto" against the others, wide by ternary. Small batches are also replayed as graphs."""
    for (n, (_, kind)), rows in itertools.product(RINGS.items(), (64, 4096, BATCH)):
        engines = ("auto", *ENGINES, "ntt") if kind == "prime" else ("auto", *ENGINES)  # CTRU-Prime has all five
        timings = {"": millions_per_second} | ({", replayed": replayed} if rows < BATCH else {})
        for (mode, keys), (how, rate) in itertools.product(key_modes(rows).items(), timings.items()):
            rates = {engine: rate(ring_call(n, rows, keys, engine), rows) for engine in engines}
            yield auto_against_engines(f"n = {n}, {rows} rows, {mode}{how}", rates)
