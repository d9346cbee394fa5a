"""Helpers that the tests share."""

import functools
import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import nist

import torchkem
from torchkem.kem.registry import find

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
HAS_JIT = hasattr(torch.jit, "trace")
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node"]
ML_KEM = [name for name in torchkem.schemes() if name.startswith("ml-kem")]
NTRU = [name for name in torchkem.schemes() if name.startswith("ntru")]
FRODO = [name for name in torchkem.schemes() if "fro" in name]

# A row of these costs a hundred times what it does elsewhere, so they get smaller batches. In tests of what all
# schemes share, the two cheapest stand for the rest.
HEAVY = FRODO
REPRESENTATIVE = [name for name in torchkem.schemes() if name not in HEAVY] + ["frodokem-640-aes", "tensorfro"]

SPONGE_BATCHES = 1025, 8193  # the fewest rows that a GPU hashes with two threads for each, and with one
PAST_FEW_POINTS = 6145  # rows; a GPU's X25519 gives fewer ten threads each


def scaled(name, usual, if_heavy):
    return if_heavy if name in HEAVY else usual


def cuda_engines(name):
    return find(name, "auto").cuda_engines


def variants(names):
    """(kem, device) for each scheme on the CPU and on each CUDA engine."""
    found = []
    for name in names:
        found.append(pytest.param(torchkem.get(name), "cpu", id=f"{name}-cpu"))
        for engine in cuda_engines(name):
            kem = torchkem.get(name, engine=engine)
            found.append(pytest.param(kem, "cuda", id=f"{name}-cuda-{engine}", marks=pytest.mark.cuda))
    return found


def rows(strings, device="cpu"):
    """uint8 [len(strings), length] from bytes or hex."""
    strings = [bytes.fromhex(string) if isinstance(string, str) else string for string in strings]
    return torch.from_numpy(np.array([list(string) for string in strings], dtype=np.uint8)).to(device)


def row(string, device="cpu"):
    return rows([string], device)[0]


def as_bytes(tensor):
    return tensor.cpu().numpy().tobytes()


def byte_rows(tensor):
    return [line.tobytes() for line in tensor.cpu().numpy()]


def seeded(label, *shape, device="cpu"):
    """Bytes that are the same in every run, on every version of torch and NumPy."""
    data = hashlib.shake_128(repr(label).encode()).digest(int(np.prod(shape)))
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy()).reshape(shape).to(device)


def seeded_ints(label, low, high, *shape):
    """A NumPy array in [low, high)."""
    return seeded(label, *shape, 4).numpy().view(np.uint32)[..., 0].astype(np.int64) % (high - low) + low


def seeded_keys(kem, *batch, device="cpu", label="keys"):
    return kem.keygen(coins=seeded(label, *batch, kem.keygen_coin_bytes, device=device))


def decaps(kem, device, secret_keys, ciphertexts):
    return byte_rows(kem.decaps(rows(secret_keys, device), rows(ciphertexts, device)))


def exchange(kem, device):
    """An honest secret key, ciphertext and shared secret."""
    public_key, secret_key = seeded_keys(kem, device=device)
    return map(as_bytes, (secret_key, *kem.encaps(public_key, coins=seeded("coins", 32, device=device))))


def first_nist_record(kem, device, keygen_draws):
    """SHA-256 of the first record of a known-answer file. Keygen draws its coins in pieces of these sizes."""
    seed = nist.Generator(bytes(range(48))).draw(48)
    generator = nist.Generator(seed)

    pk, sk = kem.keygen(coins=row(b"".join(map(generator.draw, keygen_draws)), device))
    ct, ss = kem.encaps(pk, coins=row(generator.draw(kem.encaps_coin_bytes), device))
    assert torch.equal(kem.decaps(sk, ct), ss)

    fields = {"seed": seed, "pk": as_bytes(pk), "sk": as_bytes(sk), "ct": as_bytes(ct), "ss": as_bytes(ss)}
    record = "count = 0\n" + "".join(f"{name} = {value.hex().upper()}\n" for name, value in fields.items())
    return hashlib.sha256(record.encode()).hexdigest()


def misaligned(tensor, offset=1, gap=3):
    """The same [rows, width] values, starting `offset` elements into a buffer, with gaps between the rows."""
    count, width = tensor.shape
    buffer = tensor.new_full((offset + count * (width + gap),), 0x55)
    return buffer[offset:].view(count, width + gap)[:, :width].copy_(tensor)


def all_distinct(*secrets):
    found = [line for tensor in secrets for line in byte_rows(tensor.reshape(-1, tensor.shape[-1]))]
    return len(set(found)) == len(found)


@functools.cache
def shared_json(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    with (gzip.open if path.endswith(".gz") else open)(SHARED / path, "rb") as file:
        return json.load(file)


def known_answers(name):
    return shared_json(f"vectors/{name}.json")["cases"]


def flipped(data, bit):
    return (int.from_bytes(data, "little") ^ 1 << bit).to_bytes(len(data), "little")


def jit():
    return torch.jit if HAS_JIT else pytest.skip("this torch has no torch.jit.trace")
