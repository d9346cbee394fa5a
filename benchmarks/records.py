"""Batched HPKE. A suite's docstring is its heading."""

import statistics
from collections.abc import Callable, Iterator

import torch
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import torchkem
from benchmarks import targets
from benchmarks.measure import Result, microseconds, millions_per_second, scratch_gib, seconds, threads

RECORD_BYTES = 1024
CHACHA, AES = "chacha20-poly1305", ("aes-128-gcm", "aes-256-gcm")
PEER_KEYS = {
    "ml-kem-768": (hpke.KEM.MLKEM768, MLKEM768PrivateKey.generate),
    "x-wing": (
        hpke.KEM.MLKEM768_X25519,
        lambda: hpke.MLKEM768X25519PrivateKey(MLKEM768PrivateKey.generate(), X25519PrivateKey.generate()),
    ),
}


def calls(name: str, kdf: str, rows: int, device: str, aead: str = CHACHA) -> dict[str, Callable[[], object]]:
    suite = torchkem.hpke.Suite(name, kdf, aead)
    public_key, secret_key = suite.kem.keygen(device=device)
    encapsulate, decapsulate = suite.kem.encapsulator(public_key), suite.kem.decapsulator(secret_key)
    records = torch.randint(256, (rows, RECORD_BYTES), dtype=torch.uint8, device=device)
    sealed = suite.seal(public_key, records)
    return {
        "seal, prepared key": lambda: suite.seal(encapsulate, records),
        "open, prepared key": lambda: suite.open(decapsulate, sealed),
        "open, key as a tensor": lambda: suite.open(secret_key, sealed),
    }


def peer_calls(name: str) -> dict[str, Callable[[], object]]:
    """`cryptography`'s, for one record and a reused key object."""
    kem, generate = PEER_KEYS[name]
    peer, key = hpke.Suite(kem, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305), generate()
    public_key, record = key.public_key(), bytes(RECORD_BYTES)
    sealed = peer.encrypt(record, public_key)
    return {"seal": lambda: peer.encrypt(record, public_key), "open": lambda: peer.decrypt(sealed, key)}


def on_gpu(names: list[str]) -> Iterator[Result]:
    """HPKE on the GPU, 65,536 rows of 1 KiB to one key."""
    rows = 65_536
    suites = {
        (name, kdf, CHACHA): target
        for name, target in targets.HPKE_OPEN_TARGETS.items()
        for kdf in ("hkdf-sha256", "shake256")
    }
    suites["ml-kem-768", "hkdf-sha256", "aes-128-gcm"] = None
    suites |= {
        ("ml-kem-768", kdf, "aes-256-gcm"): targets.HPKE_AES_OPEN_TARGET for kdf in ("hkdf-sha256", "hkdf-sha384")
    }
    for (name, kdf, aead), target in suites.items():
        for call, run in calls(name, kdf, rows, "cuda", aead).items():
            wanted = target if call.startswith("open") else None
            yield Result(f"{name}, {kdf}, {aead}: {call}", millions_per_second(run, rows), "M/s", wanted)


def replies_on_gpu(names: list[str]) -> Iterator[Result]:
    """Replies on the GPU, with ML-KEM-768. A step seals 4 bytes for 256 of 1,024 live rows. Lower is better."""
    for aead in (CHACHA, *AES):
        yield from _replies(torchkem.hpke.Suite("ml-kem-768", aead=aead))


def _replies(suite: torchkem.hpke.Suite) -> Iterator[Result]:
    public_key, secret_key = suite.kem.keygen(device="cuda")
    records = torch.randint(256, (65_536, RECORD_BYTES), dtype=torch.uint8, device="cuda")
    sealed, rows = suite.seal(public_key, records), torch.randperm(1024, device="cuda")[:256]
    writer, few = suite.accept(secret_key, sealed[:1024]).contexts.reply()[0], suite.accept(secret_key, sealed[:256])
    tokens, lengths, last = records[:256, :4].contiguous(), torch.full_like(rows, 4), torch.zeros_like(rows).bool()

    def step() -> torchkem.hpke.Chunks:
        return writer.seal(tokens, lengths, rows=rows, last=last)

    assert step().lengths.all()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    target = targets.REPLY_STEP_MICROSECONDS
    yield Result(f"{suite.aead}: a step", microseconds(step, "cuda"), "us", target)
    yield Result(f"{suite.aead}: a step in a CUDA graph", microseconds(graph.replay, "cuda"), "us", target)
    yield Result(f"{suite.aead}: 256 rows join", microseconds(lambda: writer.join(few.contexts, rows), "cuda"), "us")

    def serve() -> object:
        opened, _, contexts = suite.accept(secret_key, sealed)
        return contexts.reply()[0].seal(opened)

    yield Result(f"{suite.aead}: accept and answer 65,536 rows of 1 KiB", seconds(serve, "cuda") * 1e3, "ms")
    yield Result(f"{suite.aead}: the scratch of that", scratch_gib(serve), "GiB", targets.SCRATCH_GIB)


def on_one_core(names: list[str]) -> Iterator[Result]:
    """HPKE on one CPU core, 65,536 rows of 1 KiB to one ML-KEM-768 key. The peer runs here too, in a loop."""
    rows, peer_rows = 65_536, 4096
    peer = peer_calls("ml-kem-768")
    with_aes = {aead: calls("ml-kem-768", "hkdf-sha256", rows, "cpu", aead) for aead in AES}
    with threads(1):
        for call, run in calls("ml-kem-768", "hkdf-sha256", rows, "cpu").items():
            verb = call.partition(",")[0]
            rate = rows / seconds(run, "cpu") / 1e3
            theirs = peer_rows / seconds(lambda one=peer[verb]: [one() for _ in range(peer_rows)], "cpu") / 1e3
            target = targets.HPKE_CPU_GAIN * theirs if verb == "open" else None
            yield Result(call, rate, "k/s", target, f"cryptography {theirs:.3g} ({rate / theirs:.1f}x)")
            for aead, others in with_aes.items():
                # In turns, since a shared core's speed drifts by more than the ciphers differ.
                gains = [seconds(run, "cpu", 1) / seconds(others[call], "cpu", 1) for _ in range(9)]
                yield Result(f"{call}: {aead} over {CHACHA}", statistics.median(gains), "x", 1)
