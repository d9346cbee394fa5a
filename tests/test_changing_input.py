"""Input that someone else changes while it is read gives its true plaintext or a failure, and never anything else."""

import threading
from contextlib import contextmanager, nullcontext

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT
from reference import age
from reference.age import CHUNK
from support import as_bytes, row, seeded, seeded_keys

import torchkem
from torchkem import ops

KEY = seeded("key", 32)


@contextmanager
def flipping(place):
    """Another thread keeps flipping a bit in these bytes, on a stream of its own."""
    stop = threading.Event()

    def flip():
        with torch.cuda.stream(torch.cuda.Stream()) if place.is_cuda else nullcontext():
            while not stop.is_set():
                place.bitwise_xor_(1)

    torch.get_device_module(place.device).synchronize()
    (thread := threading.Thread(target=flip)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        torch.get_device_module(place.device).synchronize()


@pytest.mark.parametrize("place", [-200_000, -20, -1])
def test_a_blob(device, place):
    plain = seeded("plain", 240_000, device=device)
    blob = torchkem.seal(plain, RECIPIENT)
    with flipping(blob[place]):
        for _ in range(100):
            try:
                opened = torchkem.unseal(blob, IDENTITY)
            except torchkem.CorruptFileError:
                continue
            assert torch.equal(opened, plain)


@pytest.mark.parametrize("place", [5, 1000, -20])
@pytest.mark.parametrize("aead", ["chacha20-poly1305", "aes-256-gcm"])
def test_records(device, place, aead):
    suite, records = torchkem.hpke.Suite("ml-kem-512", aead=aead), seeded("records", 2, 300_001, device=device)
    public_key, secret_key = seeded_keys(suite.kem, device=device)
    sealed = suite.seal(public_key, records)
    with flipping(sealed[0, place]):
        for _ in range(60):
            opened, ok = suite.open(secret_key, sealed)
            assert ok[1]
            assert torch.equal(opened, records * ok[:, None])


@pytest.mark.kernels
@pytest.mark.parametrize("size", [100, 5000, CHUNK])
def test_a_chunk_that_its_own_plaintext_overwrites(size):
    # The one change that needs no race: each byte of plaintext lands on ciphertext that comes after its own.
    plain, memory = seeded("plain", size), torch.zeros(2 * size, dtype=torch.uint8)
    sealed, opened = memory[: size + 16], memory[size // 2 :][:size]
    sealed.copy_(row(age.seal_chunks(as_bytes(KEY), [as_bytes(plain)])))
    assert ops.open_chunks(KEY, 0, True, [opened], 0, sealed).all()
    assert torch.equal(opened, plain)


@pytest.mark.parametrize("name", ["ml-kem-768", "x-wing"])
@pytest.mark.also_simulated
def test_a_kem_ciphertext_that_changes_between_decryption_and_its_check(device, name, monkeypatch):
    suite, records = torchkem.hpke.Suite(name), seeded("records", 3, 16, device=device)
    public_key, secret_key = seeded_keys(suite.kem, device=device)
    sealed, (ciphertext, secret) = suite.seal(public_key, records), suite.kem.encaps(public_key, 3)
    decrypt = ops.ntt_decrypt_product

    def then_change(tensor):
        monkeypatch.setattr(ops, "ntt_decrypt_product", lambda *operands: (decrypt(*operands), tensor.add_(1))[0])

    then_change(sealed[:, 0])
    assert torch.equal(suite.open(secret_key, sealed).records, records)
    if device == "cpu":
        then_change(ciphertext[:, 0])
        assert torch.equal(suite.kem.decaps(secret_key, ciphertext), secret)
