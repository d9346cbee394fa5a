"""Batched HPKE. A suite's docstring is its heading."""

from collections.abc import Callable, Iterator

import torch
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import torchkem
from benchmarks import targets
from benchmarks.measure import Result, millions_per_second, seconds, threads

RECORD_BYTES = 1024
PEER_KEYS = {
    "ml-kem-768": (hpke.KEM.MLKEM768, MLKEM768PrivateKey.generate),
    "x-wing": (
        hpke.KEM.MLKEM768_X25519,
        lambda: hpke.MLKEM768X25519PrivateKey(MLKEM768PrivateKey.generate(), X25519PrivateKey.generate()),
    ),
}


def calls(name: str, kdf: str, rows: int, device: str) -> dict[str, Callable[[], object]]:
    suite = torchkem.hpke.Suite(name, kdf)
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
    for name, target in targets.HPKE_OPEN_TARGETS.items():
        for kdf in ("hkdf-sha256", "shake256"):
            for call, run in calls(name, kdf, rows, "cuda").items():
                wanted = target if call.startswith("open") else None
                yield Result(f"{name}, {kdf}: {call}", millions_per_second(run, rows), "M/s", wanted)


def on_one_core(names: list[str]) -> Iterator[Result]:
    """HPKE on one CPU core, 65,536 rows of 1 KiB to one ML-KEM-768 key. The peer runs here too, in a loop."""
    rows, peer_rows = 65_536, 4096
    peer = peer_calls("ml-kem-768")
    with threads(1):
        for call, run in calls("ml-kem-768", "hkdf-sha256", rows, "cpu").items():
            verb = call.partition(",")[0]
            rate = rows / seconds(run, "cpu") / 1e3
            theirs = peer_rows / seconds(lambda one=peer[verb]: [one() for _ in range(peer_rows)], "cpu") / 1e3
            target = targets.HPKE_CPU_GAIN * theirs if verb == "open" else None
            yield Result(call, rate, "k/s", target, f"cryptography {theirs:.3g} ({rate / theirs:.1f}x)")
