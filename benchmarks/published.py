"""The gains that papers report, measured again here at their sizes. A suite's docstring is its heading."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.kems import public_calls
from benchmarks.measure import Result, seconds, threads
from benchmarks.targets import batch_of
from torchkem import ops
from torchkem.rings import PolynomialRing
from torchkem.rings.matrices import MatrixRing

# Seconds for each row, given an engine or "cpu".
Cost = Callable[[str], float]


def _cost(name: str, prepare: Callable[[int, str, str], list[Callable[[], object]]]) -> Cost:
    """`name` sets the batch. `prepare(rows, device, engine)` gives the calls whose times add up."""

    def cost(engine: str) -> float:
        device, engine = ("cpu", "auto") if engine == "cpu" else ("cuda", engine)
        rows = batch_of(name, device)
        with threads(1):
            return sum(seconds(call, device) for call in prepare(rows, device, engine)) / rows

    return cost


def _random(low: int, high: int, *shape: int, device: str, dtype: torch.dtype = torch.int16) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def kem(name: str, *calls: str) -> Cost:
    return _cost(name, lambda *how: [run for call, run in public_calls(name, *how).items() if call in calls])


def convolution(n: int, q: int, kind: str, bound: int = 1, rank: int = 1, shared: bool = True) -> Cost:
    def prepare(rows: int, device: str, engine: str) -> list[Callable[[], object]]:
        ring, width = PolynomialRing(n, q, engine, kind), rank * ops.padded(n)
        a = _random(0, q, 1 if shared else rows, rank * width, device=device)
        b = _random(-bound, bound + 1, rows, width, device=device)
        return [partial(ring.multiply, a, b, ring.bits_for(bound), height=rank, depth=rank)]

    return _cost("", prepare)


def matrix_product(name: str, lines: int, n: int, q: int) -> Cost:
    def prepare(rows: int, device: str, engine: str) -> list[Callable[[], object]]:
        small = _random(-4, 5, rows * 8 // max(8, lines), lines, ops.pitch(n), device=device, dtype=torch.int8)
        return [partial(MatrixRing(q, engine).multiply, small, _random(0, 2048, 1, n, ops.pitch(n), device=device))]

    return _cost(name, prepare)


WHOLE = ("keygen", "encaps", "decaps")

# By the engine and its baseline: the case, its cost, and the published gain.
GAINS: dict[tuple[str, str, str], list[tuple[str, Cost, float]]] = {
    ("TensorCrypto", "tensor_core", "int32"): [
        ("convolution, n = 512", convolution(512, 2048, "cyclic"), 4.5),
        ("convolution, n = 1024", convolution(1024, 2048, "cyclic"), 5.8),
        ("NTRU-509 encaps", kem("ntru-hps-2048-509", "shared_encaps"), 2.02),
        ("NTRU-509 decaps", kem("ntru-hps-2048-509", "shared_decaps"), 1.56),
        ("NTRU-677 encaps", kem("ntru-hps-2048-677", "shared_encaps"), 1.98),
        ("NTRU-677 decaps", kem("ntru-hps-2048-677", "shared_decaps"), 1.90),
        ("LAC's convolution, n = 512", convolution(512, 251, "negacyclic"), 2.93),
        ("LAC's convolution, n = 1024", convolution(1024, 251, "negacyclic"), 3.10),
        # The paper gives the better of these two.
        ("Frodo-II's product", matrix_product("frodo-ii", 256, 570, 2048), 3.31),
        ("TensorFro's product", matrix_product("tensorfro", 12, 560, 2048), 3.31),
    ],
    ("DPCrypto", "dp2a", "int32"): [
        ("FrodoKEM-976's product", matrix_product("frodokem-976-aes", 8, 976, 65536), 1.83),
        ("FrodoKEM-976", kem("frodokem-976-aes", *WHOLE), 1.09),
        ("Saber's matrix by vector", convolution(256, 8192, "negacyclic", bound=4, rank=3, shared=False), 1.63),
        ("Saber", kem("saber", *WHOLE), 1.19),
    ],
    ("CTRU-Prime", "ntt", "cpu"): [("761's product", convolution(761, 4591, "prime", bound=2, shared=False), 257)],
    ("CTRU-Prime", "tensor_core", "cpu"): [("761's product", convolution(761, 4591, "prime", bound=2), 177)],
    ("CTRU-Prime", "auto", "cpu"): [
        (f"761's {call}", kem("ctru-prime-761", call), gain) for call, gain in zip(WHOLE, (80, 47, 89), strict=True)
    ],
    ("FrodoKEM and NewHope on GPUs", "auto", "cpu"): [
        (f"{name} encaps", kem(name, "encaps"), gain)
        for name, gain in {
            "frodokem-640-shake": 5.2,
            "frodokem-976-shake": 5.75,
            "frodokem-1344-shake": 6.47,
            "newhope-512": 3.33,
            "newhope-1024": 4.04,
        }.items()
    ],
}


def gains(names: list[str]) -> Iterator[Result]:
    """Our gains beside the published ones, which are from other cards. Our "cpu" is one core of our own SIMD code."""
    for (paper, engine, baseline), cases in GAINS.items():
        for case, cost, published in cases:
            yield Result(
                f"{case}: {engine} over {baseline}", cost(baseline) / cost(engine), "x", peer=f"{paper} {published}"
            )
