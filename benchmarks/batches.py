"""ML-KEM-768 from one row up. A suite's docstring is its heading."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import torchkem
from benchmarks import targets
from benchmarks.kems import public_calls
from benchmarks.measure import Result, millions_per_second, seconds, threads
from examples.host_pipeline import Pipeline

KEM = torchkem.get("ml-kem-768")
SIZES = [4**power for power in range(10)]


def graph_of(call: Callable[[], object]) -> Callable[[], None]:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def with_copies(rows: int) -> dict[str, Callable[[], object]]:
    """Inputs come from pinned memory, and results go back there."""
    public_key, secret_key = (key.cpu().pin_memory() for key in KEM.keygen(rows, device="cuda"))
    ciphertext, secret = (result.pin_memory() for result in KEM.encaps(public_key))

    def encaps() -> None:
        for out, result in zip((ciphertext, secret), KEM.encaps(public_key.cuda(non_blocking=True)), strict=True):
            out.copy_(result, non_blocking=True)

    def decaps() -> None:
        secret.copy_(
            KEM.decaps(secret_key.cuda(non_blocking=True), ciphertext.cuda(non_blocking=True)), non_blocking=True
        )

    return {"encaps": encaps, "decaps": decaps}


def pipelined(names: list[str]) -> Iterator[Result]:
    """ML-KEM-768, 262,144 rows from and to pinned host memory, by examples/host_pipeline.py."""
    rows, pipeline = targets.BATCH, Pipeline()
    public_key, secret_key = (key.cpu().pin_memory() for key in KEM.keygen(rows, device="cuda"))
    ciphertext, secret = (result.cpu().pin_memory() for result in KEM.encaps(public_key.cuda()))
    for name, call, inputs, outputs in [
        ("encaps", KEM.encaps, [public_key], [ciphertext, secret]),
        ("decaps", lambda *piece: [KEM.decaps(*piece)], [secret_key, ciphertext], [secret]),
    ]:
        # Other machines may share the bus, so the bound is taken on both sides.
        runs = (copies := copies_alone(inputs, outputs)), partial(pipeline.run, call, inputs, outputs), copies
        before, rate, after = (millions_per_second(run, rows) for run in runs)
        bound = max(before, after)
        yield Result(name, rate, "M/s", targets.PCIE_SHARE * bound, f"copies alone {bound:.3g} ({rate / bound:.2f})")


def copies_alone(inputs: list[Tensor], outputs: list[Tensor]) -> Callable[[], None]:
    """Whole tensors, in both directions at once."""
    up, down = [(host.cuda(), host) for host in inputs], [(host, host.cuda()) for host in outputs]
    streams = torch.cuda.Stream(), torch.cuda.Stream()

    def copy() -> None:
        for stream, pairs in zip(streams, (up, down), strict=True):
            with torch.cuda.stream(stream):
                for to, source in pairs:
                    to.copy_(source, non_blocking=True)

    return copy


def by_size(names: list[str]) -> Iterator[Result]:
    """ML-KEM-768 by batch, a key per row: on the GPU, there with copies from and to the host, and on one CPU core."""
    for call in ("encaps", "decaps"):
        cpu_wins = {"GPU": 0, "GPU with copies": 0}
        for rows in SIZES:
            rates = {
                "GPU": millions_per_second(public_calls(KEM.name, rows, "cuda")[call], rows),
                "GPU with copies": millions_per_second(with_copies(rows)[call], rows),
            }
            if rows <= targets.CPU_BATCH:
                with threads(1):
                    on_cpu = rows / seconds(public_calls(KEM.name, rows, "cpu")[call], "cpu") / 1e6
                cpu_wins |= {place: rows for place, rate in rates.items() if on_cpu > rate}
                rates["one CPU core"] = on_cpu
            for place, rate in rates.items():
                yield Result(f"{call}, {place}, {rows} rows", rate, "M/s")
        for place, rows in cpu_wins.items():
            yield Result(f"{call}: one core beats the {place} up to", rows, "rows")


def as_graphs(names: list[str]) -> Iterator[Result]:
    """ML-KEM-768 replayed as a CUDA graph, which cannot hold a key check. For the time, lower is better."""
    rows = 1024
    public_key, secret_key = KEM.keygen(rows, device="cuda")
    ciphertext, encapsulate = KEM.encaps(public_key).ciphertext, KEM.encapsulator(public_key[0])
    calls = {
        "encaps": lambda: KEM.encaps(public_key, check_keys=False),
        "decaps": lambda: KEM.decaps(secret_key, ciphertext, check_keys=False),
    }
    for call, run in calls.items():
        rate = millions_per_second(graph_of(run), rows)
        yield Result(f"{call}, {rows} rows with a key each", rate, "M/s", targets.GRAPH_RATE, "ICICLE 10")
    time = seconds(graph_of(encapsulate), "cuda") * 1e6
    yield Result("encaps, one row, prepared key", time, "us", targets.GRAPH_MICROSECONDS, "ICICLE about 50")

    # What a replay pays for calling back to the host for a fresh seed.
    coins = torch.randint(256, (rows, KEM.encaps_coin_bytes), dtype=torch.uint8, device="cuda")
    with_coins = graph_of(lambda: KEM.encaps(public_key, coins=coins, check_keys=False))
    yield Result(f"encaps, {rows} rows, coins given", millions_per_second(with_coins, rows), "M/s")
    for case, run in {
        "encaps, one row, prepared key, coins given": lambda: encapsulate(coins=coins[0]),
        "the seed alone": lambda: torchkem.ops.entropy(coins),
    }.items():
        yield Result(case, seconds(graph_of(run), "cuda") * 1e6, "us")
