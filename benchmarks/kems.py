"""Whole KEM calls, with their randomness and key checks. A suite's docstring is its heading."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey

import torchkem
from benchmarks import targets
from benchmarks.measure import Result, kernel_times, millions_per_second, scratch_gib, seconds, threads
from benchmarks.products import auto_against_engines
from benchmarks.targets import CALLS, batch_of


def public_calls(name: str, rows: int, device: str, engine: str = "auto") -> dict[str, Callable[[], object]]:
    kem = torchkem.get(name, engine=engine)
    public_key, secret_key = kem.keygen(rows, device=device)
    encapsulate, decapsulate = kem.encapsulator(public_key[0]), kem.decapsulator(secret_key[0])
    ciphertext, shared_ciphertext = kem.encaps(public_key).ciphertext, encapsulate(rows).ciphertext
    return {
        "keygen": lambda: kem.keygen(rows, device=device),
        "encaps": lambda: kem.encaps(public_key),
        "decaps": lambda: kem.decaps(secret_key, ciphertext),
        "shared_encaps": lambda: encapsulate(rows),
        "shared_decaps": lambda: decapsulate(shared_ciphertext),
    }


def on_gpu(names: list[str]) -> Iterator[Result]:
    """KEMs on the GPU, 262,144 rows (Frodo: 16,384): a key per row, or one prepared key (shared). Peers ran apart."""
    for name in names:
        calls = public_calls(name, batch_of(name), "cuda")
        peer, rates = targets.KEM_PEERS.get(name, ("", {}))
        for call, target in zip(CALLS, targets.KEM_TARGETS.get(name, [None] * len(CALLS)), strict=True):
            beside = f"{peer} {rates[call]}" if call in rates else ""
            yield Result(f"{name} {call}", millions_per_second(calls[call], batch_of(name)), "M/s", target, beside)


def by_engine(names: list[str]) -> Iterator[Result]:
    """Engine "auto" against the others, for the first scheme that has several."""
    for name in [name for name in names if len(torchkem.get(name).engines("cuda")) > 2][:1]:
        for rows in (64, batch_of(name)):
            calls = {engine: public_calls(name, rows, "cuda", engine) for engine in torchkem.get(name).engines("cuda")}
            for call in CALLS:
                rates = {engine: millions_per_second(runs[call], rows) for engine, runs in calls.items()}
                yield auto_against_engines(f"{name} {call}, {rows} rows", rates)


def scratch(names: list[str]) -> Iterator[Result]:
    """The most GPU memory that any call holds beyond its inputs and outputs, at four batches. Lower is better."""
    for name in names:
        peak = max(map(scratch_gib, public_calls(name, 4 * batch_of(name), "cuda").values()))
        yield Result(f"{name} scratch", peak, "GiB", targets.SCRATCH_GIB)


def stages(names: list[str]) -> Iterator[Result]:
    """Each kernel's time per row, in the calls on the GPU."""
    for name in names:
        for call, run in public_calls(name, batch_of(name), "cuda").items():
            yield from kernel_times(f"{name} {call}", run, batch_of(name))


def yardstick() -> dict[str, float]:
    """`cryptography`'s microseconds for ML-KEM-768, with one reused key object."""
    key = MLKEM768PrivateKey.generate()
    encapsulate = key.public_key().encapsulate
    calls = {"encaps": encapsulate, "decaps": partial(key.decapsulate, encapsulate()[1])}
    return {call: seconds(lambda one=run: [one() for _ in range(1000)], "cpu") * 1e3 for call, run in calls.items()}


def on_one_core(names: list[str]) -> Iterator[Result]:
    """One CPU core, 4,096 rows (Frodo: 32) with a key each. Targets are the designers' AVX2 code, scaled to here."""
    for name in names:
        rows, peer = batch_of(name, "cpu"), yardstick()
        calls, scale = public_calls(name, rows, "cpu"), sum(peer.values()) / targets.YARDSTICK
        for call, theirs in zip(CALLS, targets.DESIGNERS.get(name, [None] * 3), strict=False):
            with threads(1):
                rate, beside = rows / seconds(calls[call], "cpu") / 1e3, ""
            if name == "ml-kem-768" and call in peer:
                beside = f"cryptography {1e3 / peer[call]:.3g} ({rate * peer[call] / 1e3:.1f}x)"
            yield Result(f"{name} {call}", rate, "k/s", theirs and 1e3 / (theirs * scale), beside)


def on_two_threads(names: list[str]) -> Iterator[Result]:
    """Two CPU threads over one, at 16,384 rows (Frodo: 128) with a key each, beside one long op that only computes."""
    # A virtual machine's two processors may be one core, or have neighbours, and this changes from second to second.
    control = partial(torchkem.ops.sha3_256, torch.zeros(50_000, dtype=torch.uint8).expand(256, -1))
    for name in [name for name in names if name in targets.DESIGNERS]:
        calls = public_calls(name, 4 * batch_of(name, "cpu"), "cpu")
        for call in CALLS[:3]:
            times = []
            for count in (1, 2):
                with threads(count):
                    times.append([seconds(run, "cpu") for run in (calls[call], control)])
            gain, machine = (one / two for one, two in zip(*times, strict=True))
            yield Result(f"{name} {call}", gain, "x", targets.TWO_THREAD_GAIN, f"Keccak alone {machine:.2f}")
