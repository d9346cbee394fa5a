"""Matrix products alone. A suite's docstring is its heading."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.measure import Result, millions_per_second
from benchmarks.products import auto_against_engines
from torchkem.ops.matrices import pitch
from torchkem.rings.matrices import MatrixRing

SIZES = (256, 640, 976, 1344)
BATCHES = (16, 1024, 16_384)
LINES = 8
MOST_WIDE_BYTES = 8 << 30

# Of "dp2a" over "int32", for FrodoKEM-976 with one matrix, which stays in cache.
DP2A_CASE, DP2A_GAIN = (976, 16_384, "shared"), 1.5


def matmul(names: list[str]) -> Iterator[Result]:
    """8 x n small by n x n wide, mod 2^16, as in FrodoKEM. The wide matrix is shared as named, if 8 GiB hold it."""
    for n in SIZES:
        for rows in BATCHES:
            modes = {"shared": 1, "per 16 rows": rows // 16, "per row": rows}
            for mode, keys in modes.items():
                if (keys > 1 or mode == "shared") and 2 * keys * n * pitch(n) <= MOST_WIDE_BYTES:
                    yield from _engine_against_engine(n, rows, mode, keys)


def _engine_against_engine(n: int, rows: int, mode: str, keys: int) -> Iterator[Result]:
    wide = torch.randint(-(1 << 15), 1 << 15, (keys, n, pitch(n)), dtype=torch.int16, device="cuda")
    small = torch.randint(-12, 13, (rows, LINES, pitch(n)), dtype=torch.int8, device="cuda")
    rates = {
        engine: millions_per_second(partial(MatrixRing(1 << 16, engine).multiply, small, wide), rows)
        for engine in ("auto", *MatrixRing.ENGINES)
    }
    yield auto_against_engines(f"n = {n}, {rows} rows, {mode}, auto", rates)
    for engine in MatrixRing.ENGINES:
        rate = rates[engine]
        target = DP2A_GAIN * rates["int32"] if engine == "dp2a" and (n, rows, mode) == DP2A_CASE else None
        gain = "" if engine == "int32" else f"{rate / rates['int32']:.2f}x int32"
        yield Result(f"n = {n}, {rows} rows, {mode}, {engine}", rate, "M/s", target, gain)
