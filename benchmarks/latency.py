"""Small batches, where a call's time is mostly latency. A suite's docstring is its heading."""

import random
import statistics
import time
from collections.abc import Callable, Iterator

import torch

import torchkem
from benchmarks import records, targets
from benchmarks.kems import public_calls
from benchmarks.measure import Result, microseconds, threads
from benchmarks.targets import CALLS

MOST_ROWS = 1024


def on_gpu(names: list[str]) -> Iterator[Result]:
    """Eager calls on the GPU with their randomness, key check and wait: the median of 101. Lower is better."""
    yield Result("one trivial torch op", microseconds(torch.zeros(1, device="cuda").neg_, "cuda"), "us")
    for (name, rows), wanted in targets.SMALL_BATCH_MICROSECONDS.items():
        calls = public_calls(name, rows, "cuda")
        for call, target in zip(CALLS, wanted, strict=True):
            yield Result(f"{name} {call}, {rows} rows", microseconds(calls[call], "cuda"), "us", target)
    for name, target in targets.HPKE_OPEN_MICROSECONDS.items():
        run = records.calls(name, "hkdf-sha256", 256, "cuda")["open, prepared key"]
        yield Result(f"{name} HPKE open, 256 rows of 1 KiB", microseconds(run, "cuda"), "us", target)
    yield from with_random_sizes()


def with_random_sizes() -> Iterator[Result]:
    """Rows a second when each call has 1 to 1,024, against calls that all have the mean of those sizes."""
    kem, sizes = torchkem.get("ml-kem-768"), random.Random(0).choices(range(1, MOST_ROWS + 1), k=1000)
    public_key, secret_key = kem.keygen(MOST_ROWS, device="cuda")
    encapsulate, decapsulate = kem.encapsulator(public_key[0]), kem.decapsulator(secret_key[0])
    ciphertext = kem.encaps(public_key).ciphertext
    calls: dict[str, tuple[Callable[..., object], Callable[[int], list[object]]]] = {
        "keygen": (lambda rows: kem.keygen(rows, device="cuda"), lambda rows: [rows]),
        "encaps": (kem.encaps, lambda rows: [public_key[:rows]]),
        "decaps": (kem.decaps, lambda rows: [secret_key[:rows], ciphertext[:rows]]),
        "shared_encaps": (encapsulate, lambda rows: [rows]),
        "shared_decaps": (decapsulate, lambda rows: [ciphertext[:rows]]),
    }

    def rate(call: str, sizes: list[int]) -> float:
        """Over every call, so that those which are recorded count too."""
        run, arguments = calls[call][0], list(map(calls[call][1], sizes))
        start = time.perf_counter()
        for given in arguments:
            run(*given)
            torch.cuda.synchronize()
        return sum(sizes) / (time.perf_counter() - start) / 1e6

    for call in CALLS:
        varying, fixed = rate(call, sizes), rate(call, [round(statistics.mean(sizes))] * len(sizes))
        target = fixed / targets.RANDOM_SIZE_COST
        yield Result(f"ml-kem-768 {call}, random sizes", varying, "M/s", target, f"one size {fixed:.3g}")


def on_one_core(names: list[str]) -> Iterator[Result]:
    """One row on one CPU core: the median of 101. Lower is better. The peer runs here too."""
    with threads(1):
        for name in records.PEER_KEYS:
            calls = public_calls(name, 1, "cpu")
            for call in CALLS:
                yield Result(f"{name} {call}", microseconds(calls[call], "cpu"), "us")
            peer = records.peer_calls(name)
            for call, run in records.calls(name, "hkdf-sha256", 1, "cpu").items():
                verb = call.partition(",")[0]
                ours, theirs = microseconds(run, "cpu"), microseconds(peer[verb], "cpu")
                target = targets.HPKE_ONE_ROW_COST * theirs if verb == "open" else None
                yield Result(
                    f"{name} HPKE {call}",
                    ours,
                    "us",
                    target,
                    f"cryptography {theirs:.3g} ({ours / theirs:.2f}x its time)",
                )
