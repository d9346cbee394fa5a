"""Whole ML-DSA calls on 32-byte messages, with their randomness. A suite's docstring is its heading."""

from collections.abc import Callable, Iterator

import torch
from cryptography.hazmat.primitives.asymmetric import mldsa

import torchkem
from benchmarks import targets
from benchmarks.measure import Result, kernel_times, microseconds, millions_per_second, scratch_gib, seconds, threads

SETS = {
    "ml-dsa-44": mldsa.MLDSA44PrivateKey,
    "ml-dsa-65": mldsa.MLDSA65PrivateKey,
    "ml-dsa-87": mldsa.MLDSA87PrivateKey,
}
_PEER_CALLS = 300


def public_calls(name: str, rows: int, device: str) -> dict[str, Callable[[], object]]:
    dsa = torchkem.dsa.get(name)
    public_key, secret_key = dsa.keygen(rows, device=device)
    messages = torch.randint(256, (rows, 32), dtype=torch.uint8, device=device)
    sign, verify = dsa.signer(secret_key[0]), dsa.verifier(public_key[0])
    signatures, of_one_key = dsa.sign(secret_key, messages), sign(messages)
    assert dsa.verify(public_key, messages, signatures).all() and verify(messages, of_one_key).all()
    return {
        "keygen": lambda: dsa.keygen(rows, device=device),
        "sign": lambda: dsa.sign(secret_key, messages),
        "verify": lambda: dsa.verify(public_key, messages, signatures),
        "prepared sign": lambda: sign(messages),
        "prepared verify": lambda: verify(messages, of_one_key),
    }


def on_gpu(names: list[str]) -> Iterator[Result]:
    """ML-DSA on the GPU, 131,072 rows: a key per row, or one prepared key. For scratch and one row, lower is better."""
    for name in SETS:
        calls = public_calls(name, targets.DSA_BATCH, "cuda")
        for call, run in calls.items():
            target, estimate = targets.DSA_RATES.get((name, call), (None, None))
            peer = f"cuPQC about {estimate}, an estimate" if estimate else ""
            yield Result(f"{name} {call}", millions_per_second(run, targets.DSA_BATCH), "M/s", target, peer)
        yield Result(f"{name} scratch", max(map(scratch_gib, calls.values())), "GiB", targets.SCRATCH_GIB)
    for call, run in public_calls("ml-dsa-65", 1, "cuda").items():
        yield Result(f"ml-dsa-65 {call}, one row", microseconds(run, "cuda"), "us")


def stages(names: list[str]) -> Iterator[Result]:
    """Each kernel's time per row, in ML-DSA-65's calls on the GPU."""
    for call, run in public_calls("ml-dsa-65", targets.DSA_BATCH, "cuda").items():
        yield from kernel_times(f"ml-dsa-65 {call}", run, targets.DSA_BATCH)


def peer_calls(name: str) -> dict[str, Callable[[], object]]:
    key, message = SETS[name].generate(), bytes(32)
    verify, signature = key.public_key().verify, key.sign(message)
    calls = {
        "keygen": SETS[name].generate,
        "sign": lambda: key.sign(message),
        "verify": lambda: verify(signature, message),
    }
    return {call: lambda one=run: [one() for _ in range(_PEER_CALLS)] for call, run in calls.items()}


def on_one_core(names: list[str]) -> Iterator[Result]:
    """ML-DSA on one CPU core, 4,096 rows. `cryptography` runs here too, and always reuses one key."""
    rows = 4096
    for name in SETS:
        peer = peer_calls(name)
        with threads(1):
            for call, run in public_calls(name, rows, "cpu").items():
                ours = rows / seconds(run, "cpu") / 1e3
                theirs = _PEER_CALLS / seconds(peer[call.removeprefix("prepared ")], "cpu") / 1e3
                target = None if call == "keygen" else targets.DSA_CPU_GAIN * theirs
                yield Result(f"{name} {call}", ours, "k/s", target, f"cryptography {theirs:.3g} ({ours / theirs:.1f}x)")
