"""Faults that are too rare for the other tests: many cases, many calls, many threads, and running out of memory."""

import ctypes
import gc
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from support import ROOT, as_bytes, byte_rows, cuda_engines, scaled, seeded
from test_opcheck import CALLS, CUDA_ONLY, OPS, QUERIES, case

import torchkem
from torchkem import ops

DIGESTS = json.loads(Path(__file__).with_name("digests.json").read_text())
LEVELS = ["portable", "avx2", "avx512"]
GPU_SECONDS = 1


def transcript(kem, device, first, rows):
    """Cases first ... first + rows - 1. Odd ones get junk as a second ciphertext, and even ones a flipped bit."""

    def coins(label, size):
        return ops.coins_from_seed(seeded(label, 1, 32, device=device), first, rows, size)

    seed = coins("keygen", kem.keygen_coin_bytes)
    public_key, secret_key = kem.keygen(coins=seed)
    ciphertext, sent = kem.encaps(public_key, coins=coins("encaps", kem.encaps_coin_bytes))
    number = torch.arange(first, first + rows, device=device)
    forged = ciphertext.clone()
    forged[number - first, number // 16 % kem.ciphertext_bytes] ^= (1 << number // 2 % 8).byte()
    junk = ops.shake128(coins("junk", 32), size=-(-kem.ciphertext_bytes // 8) * 8)[:, : kem.ciphertext_bytes]
    forged = torch.where(number[:, None] % 2 == 1, junk, forged)
    secrets = torch.cat([sent, kem.decaps(secret_key, ciphertext), kem.decaps(secret_key, forged)], dim=1)
    return seed, public_key, secret_key, ciphertext, forged, secrets


def digest(kem, device, cases):
    total, step = hashlib.sha256(), scaled(kem.name, 4096, 64) * (32 if device == "cuda" else 1)
    for first in range(0, cases, step):
        total.update(as_bytes(ops.shake128(*transcript(kem, device, first, min(step, cases - first)), size=16)))
    return total.hexdigest()[:32]


def test_every_scheme_has_a_digest():
    assert list(DIGESTS) == torchkem.schemes()
    assert DIGESTS["ml-kem-768"][0] == 1_000_000


@pytest.mark.slow
def test_many_cases_give_the_pinned_digest(kem, device):
    cases, expected = DIGESTS[kem.name]
    assert digest(kem, device, cases) == expected


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS[: LEVELS.index(ops.CPU_LEVEL)])
def test_and_so_do_the_lower_cpu_levels(level):
    test = f"{__file__}::test_many_cases_give_the_pinned_digest"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--slow", "-m", "not cuda", test]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | {"TORCHKEM_CPU": level}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in torchkem.schemes() if len(cuda_engines(name)) > 1])
def test_engines_agree_on_as_many_cases_as_fit_in_seconds(name):
    kems, step = [torchkem.get(name, engine=engine) for engine in cuda_engines(name)], scaled(name, 65536, 1024)
    first, end = DIGESTS[name][0], time.monotonic() + GPU_SECONDS * len(kems)
    while time.monotonic() < end:
        expected, *others = (transcript(kem, "cuda", first, step) for kem in kems)
        assert all(all(map(torch.equal, other, expected)) for other in others), f"from case {first} on"
        first += step


@pytest.mark.parametrize("first", range(0, 1_000_000, 111_100))
def test_cryptography_confirms_a_sample_of_the_million(first):
    parts = map(byte_rows, transcript(torchkem.get("ml-kem-768"), "cpu", first, 100))
    for seed, public_key, _, ciphertext, forged, secrets in zip(*parts, strict=True):
        peer = MLKEM768PrivateKey.from_seed_bytes(seed)
        assert peer.public_key().public_bytes_raw() == public_key
        assert 2 * peer.decapsulate(ciphertext) + peer.decapsulate(forged) == secrets


def mismatches(device, calls, rows):
    kem, count = torchkem.get("ml-kem-768"), 0
    for _ in range(calls):
        public_key, secret_key = kem.keygen(rows, device=device)
        ciphertext, sent = kem.encaps(public_key)
        count += (kem.decaps(secret_key, ciphertext) != sent).any(dim=1).sum()
    return int(count)


@pytest.mark.slow
@pytest.mark.cuda
def test_a_billion_round_trips():
    assert mismatches("cuda", 1000, 1_000_000) == 0


def test_digests_and_round_trips_see_one_planted_bit(monkeypatch):
    kem, select = torchkem.get("ml-kem-768"), ops.select_if_equal
    expected = digest(kem, "cpu", 100)

    def faulty(*operands):
        chosen = select(*operands)
        chosen[-1, -1] ^= 1
        return chosen

    monkeypatch.setattr(ops, "select_if_equal", faulty)
    assert digest(kem, "cpu", 100) != expected
    assert mismatches("cpu", 3, 100) == 3


def held_bytes(device):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a leak could fill the pages that earlier tests freed, unseen
    on_host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return on_host + (torch.cuda.memory_reserved() if device == "cuda" else 0)


def growth(call, device):
    for _ in range(200):
        call()
    before = held_bytes(device)
    for _ in range(10_000):
        call()
    return held_bytes(device) - before


def test_memory_stays_flat_but_for_a_planted_leak(device):
    suite, record, kept = torchkem.hpke.Suite("ml-kem-512"), seeded("record", 64, device=device), []

    def exchange():
        public_key, secret_key = suite.kem.keygen(device=device)
        return suite.open(suite.kem.decapsulator(secret_key), suite.seal(public_key, record))

    assert growth(exchange, device) < 1 << 20
    assert growth(lambda: kept.append(suite.kem.keygen(4, device=device)), device) > 1 << 20


class HeapInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


NATIVE = sorted(OPS - QUERIES - CALLS)
ON_THE_CPU = [(name, "cpu") for name in NATIVE if name not in CUDA_ONLY]


@pytest.mark.parametrize(
    ("name", "place"), [*ON_THE_CPU, *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in NATIVE)]
)
def test_no_op_leaks_even_a_few_bytes(name, place):
    # Small blocks hardly show in the total, but they keep the allocator from reusing the large ones between them.
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo.restype = HeapInfo
    op, arguments = case(name, place, rows=2)
    growths = []
    for _ in range(3):  # other threads may allocate during one
        before = mallinfo().in_use
        for _ in range(100):
            op(*arguments)
        growths.append(mallinfo().in_use - before)
    assert min(growths) < 16 * 100  # the smallest block has 32 bytes


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["x-wing", "ntru-hrss-701", "frodokem-640-aes"])
@pytest.mark.parametrize("room", [0, 8 << 20, 32 << 20, 96 << 20])  # so that different stages are the ones to fail
def test_a_call_works_again_after_running_out_of_gpu_memory(name, room):
    kem, rows = torchkem.get(name), scaled(name, 65536, 4096)
    expected = [part.cpu() for part in transcript(kem, "cuda", 0, rows)]
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()

    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            transcript(kem, "cuda", 0, rows)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    gc.collect()
    assert torch.cuda.memory_allocated() == before
    assert all(
        torch.equal(part.cpu(), one) for part, one in zip(transcript(kem, "cuda", 0, rows), expected, strict=True)
    )


if __name__ == "__main__":  # prints digests.json
    counts = {name: 1_000_000 if name == "ml-kem-768" else scaled(name, 20_000, 256) for name in torchkem.schemes()}
    lines = [f' "{name}": [{cases}, "{digest(torchkem.get(name), "cpu", cases)}"]' for name, cases in counts.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
