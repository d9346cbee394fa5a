"""What signing and verifying cost. A suite's docstring is its heading."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial

import torch
from blake3 import blake3

import torchkem
from benchmarks import targets
from benchmarks.checkpoints import MIB, STORAGE, weights
from benchmarks.measure import REPEATS, Result, microseconds, seconds, threads
from benchmarks.storage import State, gigabytes, llama
from torchkem import ops

_TURNS = 3 * REPEATS


def loads(state: State, device: str, target: float | None = None) -> Iterator[Result]:
    """The calls take turns, so that any other load on the machine falls on all."""
    identity, key, size = torchkem.Identity.generate(), torchkem.SigningKey.generate(), gigabytes(state)
    with tempfile.TemporaryDirectory(dir=STORAGE) as folder:
        torchkem.save(state, f"{folder}/unsigned", identity.recipient)
        torchkem.save(state, f"{folder}/signed", identity.recipient, signer=key)
        calls = [
            partial(torchkem.load, f"{folder}/unsigned", identity, device=device),
            partial(torchkem.load, f"{folder}/signed", identity, device=device, trusted=key.verifying_key),
        ]
        turns = [[seconds(call, device, repeats=1) for call in calls] for _ in range(_TURNS)]
    plain, verified = (size / statistics.median(times) for times in zip(*turns, strict=True))
    peer = f"unverified {plain:.3g} ({plain / verified:.2f}x its time)"
    yield Result(
        f"verified load, {size:.1f} GB in {len(state)} tensors", verified, "GB/s", target and plain / target, peer
    )


def on_gpu(names: list[str]) -> Iterator[Result]:
    """Signed checkpoints of CUDA tensors. Files are on memory-backed storage."""
    identity, key, size = torchkem.Identity.generate(), torchkem.SigningKey.generate(), 4096 * MIB / 1e9
    for count in targets.SEAL_RATES:
        state = weights(count, 4096 * MIB // count, "cuda")
        seal = partial(torchkem.seal, state, identity.recipient, signer=key)
        for name, call, target in [
            ("BLAKE3 of", partial(ops.blake3_pieces, list(state.values())), targets.HASH_RATE),
            ("signed seal,", seal, targets.SIGNED_SEAL_RATE),
            ("verified unseal,", partial(torchkem.unseal, seal(), identity, trusted=key.verifying_key), None),
        ]:
            yield Result(f"{name} 4 GiB in {count} tensors", size / seconds(call, "cuda"), "GB/s", target)
    yield from loads(llama(), "cuda", targets.VERIFIED_LOAD_COST)


def on_one_core(names: list[str]) -> Iterator[Result]:
    """Signed checkpoints of CPU tensors, with one thread. The peer runs here too."""
    identity, key = torchkem.Identity.generate(), torchkem.SigningKey.generate()
    with threads(1):
        for count in (4, 256):
            data = torch.randint(256, [count, MIB], dtype=torch.uint8)
            calls = partial(ops.blake3_pieces, [data]), lambda rows=data: [blake3(row).digest() for row in rows.numpy()]
            turns = [[seconds(call, "cpu") for call in calls] for _ in range(REPEATS)]
            ours, theirs = (data.nbytes / 1e9 / statistics.median(times) for times in zip(*turns, strict=True))
            yield Result(f"BLAKE3 of {count} MiB", ours, "GB/s", theirs / targets.CPU_HASH_COST, f"blake3 {theirs:.3g}")
        yield from loads(weights(32, 16 * MIB, "cpu"), "cpu")
        seal = partial(torchkem.seal, weights(1, 1024, "cpu"), identity.recipient, signer=key)
        unseal = partial(torchkem.unseal, seal(), identity, trusted=key.verifying_key)
        for name, call in [("signed seal", seal), ("verified unseal", unseal)]:
            yield Result(f"{name}, 1 KiB (lower is better)", microseconds(call, "cpu") / 1e3, "ms")
