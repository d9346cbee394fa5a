"""Batched HPKE against the draft's vectors, `cryptography` and a plain reference."""

import functools
import hashlib
import itertools
import pickle
import re

import pytest
import torch
from cryptography.hazmat.primitives import hpke as peer
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519
from hypothesis import given
from hypothesis import strategies as st
from reference import hpke as reference
from support import all_distinct, as_bytes, byte_rows, misaligned, row, rows, seeded, seeded_keys, shared_json

import torchkem
from torchkem.hpke import Suite

KEMS, KDFS = ["ml-kem-512", "ml-kem-768", "ml-kem-1024", "x-wing"], ["hkdf-sha256", "shake256"]
SUITE = Suite("ml-kem-512")
PK, SK = seeded_keys(SUITE.kem)
RECORDS = seeded("records", 4, 20)
SEALED = SUITE.seal(PK, RECORDS)


def padded(strings, device, fill=b"\xa5"):
    width = max(map(len, strings))
    return rows([one.ljust(width, fill) for one in strings], device), torch.tensor([*map(len, strings)], device=device)


@pytest.mark.kernels
@pytest.mark.parametrize(("entry", "kdf"), [(4, "hkdf-sha256"), (11, "shake256")])
def test_the_drafts_vectors(device, entry, kdf):
    case = shared_json("vectors/hpke/hpke-pq.json")[entry]
    suite, info, message = Suite("x-wing", kdf), bytes.fromhex(case["info"]), case["encryptions"][0]
    sealed, record, aad = (row(text, device) for text in (case["enc"] + message["ct"], message["pt"], message["aad"]))
    suite.kem.encaps = functools.partial(suite.kem.encaps, coins=row(case["ikmE"], device))

    opened, ok = suite.open(row(case["skRm"], device), sealed, info, aad)

    assert ok
    assert torch.equal(opened, record)
    assert torch.equal(suite.seal(row(case["pkRm"], device), record, info, aad), sealed)


@pytest.mark.kernels
@pytest.mark.parametrize(("name", "kdf"), list(itertools.product(KEMS, KDFS)))
@pytest.mark.parametrize("info_bytes", [0, 67, 68, 300])  # 67 is the most that one SHAKE256 block holds
def test_rows_are_what_the_reference_makes(device, name, kdf, info_bytes):
    suite, info = Suite(name, kdf), as_bytes(seeded("info", info_bytes))
    public_key, secret_key = seeded_keys(suite.kem, 3, device=device)
    records, aad, lengths = seeded("r", 3, 70, device=device), seeded("a", 3, 9, device=device), [0, 33, 70]

    sealed = suite.seal(public_key, records, info, aad, torch.tensor(lengths, device=device))

    enc, rest = sealed.split([suite.overhead - 16, 86], dim=-1)
    each = zip(*map(byte_rows, (suite.kem.decaps(secret_key, enc), aad, records)), lengths, strict=True)
    assert byte_rows(rest) == [reference.seal(name, kdf, s, info, a, r[:n]).ljust(86, b"\0") for s, a, r, n in each]


def peers_key(name, seed):
    if name != "x-wing":
        return getattr(mlkem, f"MLKEM{name[7:]}PrivateKey").from_seed_bytes(seed)
    halves = hashlib.shake_256(seed).digest(96)
    return peer.MLKEM768X25519PrivateKey(
        peers_key("ml-kem-768", halves[:64]), x25519.X25519PrivateKey.from_private_bytes(halves[64:])
    )


@pytest.mark.parametrize(("name", "kdf"), list(itertools.product(KEMS[1:], KDFS)))
@pytest.mark.parametrize("info", [b"", b"\xff\0 model 7"])
def test_exchanges_with_cryptography(device, name, kdf, info):
    suite, seed = Suite(name, kdf), seeded("seed", torchkem.get(name).keygen_coin_bytes)
    their_kem = peer.KEM.MLKEM768_X25519 if name == "x-wing" else getattr(peer.KEM, f"MLKEM{name[7:]}")
    theirs = peer.Suite(their_kem, getattr(peer.KDF, kdf.upper().replace("-", "_")), peer.AEAD.CHACHA20_POLY1305)
    their_key, (public_key, secret_key) = peers_key(name, as_bytes(seed)), suite.kem.keygen(coins=seed.to(device))
    messages = [as_bytes(seeded(size, size)) for size in (0, 1, 64, 1000, 2049)]

    sealed, sealed_lengths = padded([theirs.encrypt(one, their_key.public_key(), info) for one in messages], device)
    opened, ok = suite.open(secret_key, sealed, info, lengths=sealed_lengths)
    records, lengths = padded(messages, device)
    ours = byte_rows(suite.seal(public_key, records, info, lengths=lengths))

    assert ok.all()
    assert torch.equal(opened, padded(messages, device, b"\0")[0])
    assert [theirs.decrypt(one[:n], their_key, info) for one, n in zip(ours, sealed_lengths, strict=True)] == messages


def test_the_longest_info_for_shake(device):
    suite, info = Suite("ml-kem-512", "shake256"), as_bytes(seeded("info", 65535))
    enc, rest = suite.seal(PK.to(device), RECORDS[0].to(device), info).cpu().split([768, 36])
    secret = as_bytes(suite.kem.decaps(SK, enc))
    assert as_bytes(rest) == reference.seal("ml-kem-512", "shake256", secret, info, b"", as_bytes(RECORDS[0]))


def test_a_flip_in_any_byte_spoils_that_row_alone(device):
    width, aad = SEALED.shape[1], seeded("aad", 1, 3, device=device)
    message = torch.cat([SUITE.seal(PK.to(device), RECORDS[:1].to(device), aad=aad), aad], dim=1)
    flips = torch.diag(1 << torch.arange(width + 3) % 8).byte().to(device)
    sealed, aad = torch.cat([message, message ^ flips, message]).split([width, 3], dim=1)

    opened, ok = SUITE.open(SK.to(device), sealed, aad=aad)

    assert ok.tolist() == [True, *[False] * len(flips), True]
    assert torch.equal(opened.cpu(), ok.cpu()[:, None] * RECORDS[0])


@pytest.mark.parametrize("dtype", [torch.int16, torch.int64])
def test_a_wrong_length_spoils_that_row_alone(device, dtype):
    right = SUITE.overhead + 20
    lengths = torch.tensor([right, -1, 0, 768, SUITE.overhead - 1, SUITE.overhead, right - 1, right + 1, 32767, right])

    opened, ok = SUITE.open(SK.to(device), SEALED[0].to(device).expand(10, -1), lengths=lengths.to(device, dtype))

    assert ok.tolist() == (lengths == right).tolist()
    assert torch.equal(opened.cpu(), ok.cpu()[:, None] * RECORDS[0])


@pytest.mark.parametrize("width", [0, 5, 768, 783])
def test_a_batch_of_nothing_but_short_rows_fails_row_by_row(device, width):
    opened, ok = SUITE.open(SK.to(device), SEALED[:, :width].to(device))
    assert (opened.shape, ok.tolist()) == ((4, 0), [False] * 4)


def test_another_key_info_or_suite_opens_nothing():
    damaged = SK.clone()
    damaged[-40] ^= 1  # the hash of the public key
    attempts = [SUITE.open(key, SEALED) for key in (seeded_keys(SUITE.kem, label="other").secret_key, damaged)]
    attempts += [SUITE.open(SK, SEALED, b"\0"), Suite("ml-kem-512", "shake256").open(SK, SEALED)]
    assert not any(ok.any() or opened.any() for opened, ok in attempts)


@given(
    keys=st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)]),
    batch=st.sampled_from([(), (3,), (2, 3), (0, 1, 1)]),
    aad=st.sampled_from([(), (3,), (2, 1)]),
    width=st.sampled_from([0, 1, 33]),
    prepared=st.booleans(),
)
def test_everything_broadcasts_and_no_row_shares_a_secret(device, keys, batch, aad, width, prepared):
    public_key, secret_key = seeded_keys(SUITE.kem, *keys, device=device)
    if prepared:
        public_key, secret_key = SUITE.kem.encapsulator(public_key), SUITE.kem.decapsulator(secret_key)
    shape = torch.broadcast_shapes(keys, batch, aad)
    records, aad = seeded("records", *batch, width, device=device), seeded("aad", *aad, 7, device=device)

    sealed = SUITE.seal(public_key, records, aad=aad)
    opened, ok = SUITE.open(secret_key, sealed, aad=aad)

    assert (sealed.shape, ok.shape) == ((*shape, width + SUITE.overhead), shape)
    assert all_distinct(sealed[..., :768])
    assert all_distinct(sealed[..., 768:])
    assert ok.all()
    assert torch.equal(opened, records.expand(*shape, -1))


def test_inputs_may_have_any_strides_and_are_not_changed(device):
    for arrange in (misaligned, lambda tensor: tensor.T.contiguous().T):
        records, sealed = arrange(RECORDS.to(device)), arrange(SEALED.to(device))
        assert torch.equal(SUITE.open(SK.to(device), sealed).records, records)
        assert torch.equal(SUITE.open(SK, SUITE.seal(PK.to(device), records).cpu()).records, RECORDS)
        assert torch.equal(sealed.cpu(), SEALED)


def test_a_suite_is_named_loosely_and_pickles():
    assert repr(Suite()) == "torchkem.hpke.Suite('x-wing', kdf='hkdf-sha256', aead='chacha20-poly1305')"
    suite = pickle.loads(pickle.dumps(Suite(torchkem.get("ML_KEM_512"), kdf="HKDF_SHA256", aead="ChaCha20Poly1305")))
    assert repr(suite.open(SK, SEALED)) == "Opened(records=uint8 [4, 20], ok=bool [4])"
    assert [Suite(name).overhead for name in KEMS] == [784, 1104, 1584, 1136]


def huge(*shape):
    return torch.zeros((), dtype=torch.uint8).expand(shape)


ERRORS = [
    (
        lambda: Suite("saber"),
        ValueError,
        "no KEM 'saber' here; choose from ml-kem-512, ml-kem-768, ml-kem-1024, x-wing",
    ),
    (lambda: Suite(kdf="hkdf-sha384"), ValueError, "choose from hkdf-sha256, shake256"),
    (lambda: Suite(aead="aes-256-gcm"), ValueError, "choose from chacha20-poly1305"),
    (lambda: Suite(kdf=None), ValueError, "no KDF None"),
    (lambda: SUITE.seal(SK, RECORDS), ValueError, "HPKE seal with ML-KEM-512: public_key must be uint8 [batch, 800]"),
    (lambda: SUITE.seal(PK | 0xFF, RECORDS), torchkem.InvalidKeyError, "public_key is invalid"),
    (lambda: SUITE.seal(SUITE.kem.decapsulator(SK), RECORDS), TypeError, "a tensor or its encapsulator"),
    (lambda: Suite().open(SUITE.kem.decapsulator(SK), SEALED), ValueError, "got a module for ML-KEM-512"),
    (lambda: SUITE.seal(PK, b"text"), TypeError, "Wrap it with torch.frombuffer"),
    (lambda: SUITE.seal(PK, RECORDS.float()), TypeError, "records must be uint8 [batch, bytes], got float32 [4, 20]"),
    (lambda: SUITE.seal(PK, RECORDS[0, 0]), ValueError, "got uint8 []"),
    (lambda: SUITE.seal(PK, RECORDS.to("meta")), ValueError, "records must be on cpu, like the key"),
    (lambda: SUITE.seal(PK, RECORDS, "text"), TypeError, "info must be bytes, got str"),
    (lambda: Suite("ml-kem-512", "shake256").seal(PK, RECORDS, bytes(65536)), ValueError, "at most 65535 bytes"),
    (lambda: SUITE.open(SK, SEALED, aad=b"text"), TypeError, "aad must be uint8"),
    (lambda: SUITE.open(SK, SEALED, aad=RECORDS[:3]), ValueError, "sealed, [4], and of aad, [3], must broadcast"),
    (lambda: SUITE.open(SK.expand(3, -1), SEALED), ValueError, "the keys, [3], and of sealed, [4], must broadcast"),
    (lambda: SUITE.open(SK, SEALED, lengths=[1, 2, 3, 4]), TypeError, "lengths must be an integer tensor"),
    (lambda: SUITE.open(SK, SEALED, lengths=torch.ones(4)), TypeError, "got float32 [4]"),
    (lambda: SUITE.open(SK, SEALED, lengths=RECORDS[:, :1]), ValueError, "each row of [4], got uint8 [4, 1]"),
    (lambda: SUITE.seal(PK, RECORDS, lengths=torch.tensor([0, 20, 21, 5])), ValueError, "got 21 in row 2"),
    (lambda: SUITE.seal(PK, RECORDS, lengths=torch.tensor(-1)), ValueError, "must lie in [0, 20]"),
    (lambda: SUITE.seal(PK, huge(2**24 - 783)), ValueError, "at most 16776432 bytes"),
    (lambda: SUITE.open(SK, huge(2**24 + 1, 800)), ValueError, "at most 16777216 rows"),
]


@pytest.mark.parametrize(("call", "kind", "words"), ERRORS, ids=[words for *_, words in ERRORS])
def test_errors(call, kind, words):
    with pytest.raises(kind, match=re.escape(words)):
        call()


def test_the_longest_row_opens():
    record = torch.arange(2**24 - SUITE.overhead).byte()
    assert torch.equal(SUITE.open(SK, SUITE.seal(PK, record)).records, record)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "kdf"), list(itertools.product(KEMS[1::2], KDFS)))
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_open_and_an_unchecked_seal_never_wait(name, kdf):
    suite, records = Suite(name, kdf), RECORDS.cuda()
    public_key, secret_key = suite.kem.keygen(device="cuda")
    decapsulate, lengths = suite.kem.decapsulator(secret_key), suite.overhead + torch.tensor([20, -1, 19, 20]).cuda()

    torch.cuda.set_sync_debug_mode("error")
    try:
        sealed = suite.seal(public_key, records, b"info", check_keys=False)
        results = [suite.open(key, sealed, b"info", lengths=lengths) for key in (secret_key, decapsulate)]
    finally:
        torch.cuda.set_sync_debug_mode("default")

    assert [ok.tolist() for _, ok in results] == [[True, False, False, True]] * 2
