"""Bad input gets an error that says what was wanted and what came."""

import pickle
import re

import numpy as np
import pytest
import torch
from support import seeded_keys

import torchkem

KEM = torchkem.get("ml-kem-768")
PK, SK = seeded_keys(KEM, 4)
CT, _ = KEM.encaps(PK)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.uint8)


MISTAKES = [
    (lambda: torchkem.get("kyber768"), ValueError, "no scheme 'kyber768'; choose from ml-kem-512, ml-kem-768"),
    (lambda: torchkem.get(768), TypeError, "must be a str"),
    (
        lambda: torchkem.get("ml-kem-768", engine="cublas"),
        ValueError,
        "no engine 'cublas'; choose from auto, tensor_core, ntt",
    ),
    (lambda: torchkem.get("ml-kem-768", engine="ntt").keygen(), ValueError, "The CPU has only engine 'auto'"),
    (lambda: torchkem.get("ml-kem-768", engine="ntt").encaps(PK), ValueError, "The CPU has only engine 'auto'"),
    (lambda: torchkem.get("ml-kem-768", engine="ntt").decaps(SK, CT), ValueError, "The CPU has only engine 'auto'"),
    (lambda: KEM.keygen(-1), ValueError, "batch must not be negative, got [-1]"),
    (lambda: KEM.keygen(2.0), TypeError, "batch must be an int or a tuple of ints, got float"),
    (lambda: KEM.keygen(True), TypeError, "got bool"),
    (lambda: KEM.keygen(device="meta"), ValueError, "must be cpu or cuda, got meta"),
    (lambda: KEM.keygen(coins=zeros(32)), ValueError, "keygen: coins must be uint8 [batch, 64], got uint8 [32]"),
    (lambda: KEM.keygen(4, coins=zeros(64)), ValueError, "Coins never broadcast"),
    (lambda: KEM.keygen(device="cpu", coins=zeros(64).to("meta")), ValueError, "coins must be on cpu"),
    (lambda: KEM.encaps(PK, coins=zeros(32)), ValueError, "Coins never broadcast"),
    (lambda: KEM.encaps(PK, coins=zeros(1, 32)), ValueError, "Coins never broadcast"),
    (lambda: KEM.encaps(PK[0], 4, coins=zeros(1, 32)), ValueError, "coins must have the batch shape [4], got [1]"),
    (lambda: KEM.encaps(PK, zeros(4, 32)), TypeError, "Is it `coins=`?"),
    (lambda: KEM.encaps(PK, 8), ValueError, "keys of batch shape [4] must broadcast to [8]"),
    (lambda: KEM.encaps(PK, ()), ValueError, "keys of batch shape [4] must broadcast to []"),
    (lambda: KEM.encaps(PK.float()), TypeError, "public_key must be uint8 [batch, 1184], got float32 [4, 1184]"),
    (lambda: KEM.encaps(bytes(1184)), TypeError, "got bytes.\nWrap it with torch.frombuffer"),
    (lambda: KEM.encaps(PK.numpy()), TypeError, "got ndarray"),
    (lambda: KEM.encaps(PK.to_sparse()), TypeError, "sparse"),
    (lambda: KEM.encaps(PK[0, 0]), ValueError, "got uint8 []"),
    (lambda: KEM.encaps(SK), ValueError, "That is the length of a secret key"),
    (lambda: KEM.decaps(zeros(64), CT), ValueError, "expand it with keygen(coins=seed)"),
    (lambda: KEM.decaps(SK, CT[:3]), ValueError, "of the keys, [4], and of the ciphertexts, [3], must broadcast"),
    (lambda: KEM.decaps(SK, CT.to("meta")), ValueError, "ciphertext must be on cpu, like the key, got meta"),
    (lambda: KEM.decapsulator(PK), ValueError, "decapsulator: secret_key must be uint8 [batch, 2400]"),
    (lambda: KEM.decapsulator(SK)(CT.int()), TypeError, "ciphertext must be uint8"),
    (lambda: KEM.is_valid_public_key(PK[:, 1:]), ValueError, "got uint8 [4, 1183]"),
]


@pytest.mark.parametrize(("call", "error", "words"), MISTAKES, ids=[words[:40] for *_, words in MISTAKES])
def test_mistake(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()


def test_a_length_from_another_parameter_set_is_named():
    with pytest.raises(ValueError) as caught:
        KEM.decaps(SK[0], zeros(64, 1568))
    assert str(caught.value) == (
        "ML-KEM-768 decaps: ciphertext must be uint8 [batch, 1088], got uint8 [64, 1568].\n"
        "That is the length of an ML-KEM-1024 ciphertext; check that both sides use the same parameter set."
    )


@pytest.mark.also_simulated
def test_invalid_keys_are_named_by_row_and_can_be_dropped(device):
    public_key = seeded_keys(KEM, 600, device=device).public_key
    public_key[[3, 599], :2] = 0xFF

    for call in (KEM.encaps, KEM.encapsulator):
        with pytest.raises(torchkem.InvalidKeyError, match="public_key is invalid in rows 3, 599: a coefficient"):
            call(public_key)
    with pytest.raises(torchkem.InvalidKeyError, match=re.escape("rows (0, 3), (2, 199):")):
        KEM.encaps(public_key.view(3, 200, -1))
    with pytest.raises(torchkem.InvalidKeyError, match="public_key is invalid: "):
        KEM.encaps(public_key[3], 0)

    assert len(KEM.encaps(public_key[KEM.is_valid_public_key(public_key)]).ciphertext) == 598
    assert len(KEM.encaps(public_key, check_keys=False).ciphertext) == 600


@pytest.mark.also_simulated
def test_a_damaged_secret_key_is_refused_unless_unchecked(device):
    secret_key, ciphertext = SK.to(device, copy=True), CT.to(device)
    secret_key[2, -33] ^= 1
    for call in (lambda: KEM.decaps(secret_key, ciphertext), lambda: KEM.decapsulator(secret_key)):
        with pytest.raises(torchkem.InvalidKeyError, match="secret_key is invalid in row 2: the hash"):
            call()
    assert issubclass(torchkem.InvalidKeyError, ValueError)
    assert KEM.decaps(secret_key, ciphertext, check_keys=False).shape == (4, 32)


def test_a_build_without_nvcc_says_so(monkeypatch):
    monkeypatch.setattr(torchkem.ops, "HAS_CUDA", False)
    assert KEM.engines("cuda") == []
    with pytest.raises(RuntimeError, match="built without CUDA"):
        KEM.keygen(device="cuda")


def test_names_sizes_and_engines(monkeypatch):
    monkeypatch.setattr(torchkem.ops, "HAS_CUDA", True)
    ntru = pickle.loads(pickle.dumps(torchkem.get("NTRU_HRSS701", engine="cublas")))

    assert repr(ntru) == "torchkem.get('ntru-hrss-701', engine='cublas')"
    assert [torchkem.get(name).name for name in torchkem.schemes()] == torchkem.schemes()
    assert (KEM.status, ntru.status) == ("standard", "research")
    assert KEM.engines("cpu") == ntru.engines("cpu") == ["auto"]
    assert KEM.engines("cuda:1") == ["auto", "tensor_core", "ntt"]
    assert ntru.engines(torch.device("cuda")) == ["auto", "tensor_core", "cublas", "dp2a", "int32"]


@pytest.mark.parametrize("batch", [np.int64(3), [3], torch.Size([3]), torch.tensor(3)], ids=repr)
def test_a_batch_is_any_kind_of_integer(batch):
    assert KEM.keygen(batch).public_key.shape == (3, 1184)


def test_an_op_that_runs_out_of_memory_raises_what_torch_would(device):
    rows = torch.zeros(1, 1, dtype=torch.uint8, device=device).expand(1 << 24, 1)
    with pytest.raises(RuntimeError) as expected:
        rows.new_empty(1 << 48)
    with pytest.raises(expected.type, match=r"(?i)(can't|tried to) allocate"):
        torchkem.ops.shake128(rows, size=1 << 24)
