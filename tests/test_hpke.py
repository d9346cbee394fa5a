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
from hypothesis import example, given
from hypothesis import strategies as st
from reference import hpke as reference
from support import all_distinct, as_bytes, byte_rows, misaligned, row, rows, seeded, seeded_keys, shared_json

import torchkem
from torchkem.hpke import Suite, pack, schedule, unpack

KEMS = ["ml-kem-512", "ml-kem-768", "ml-kem-1024", "x-wing"]
KDFS, AEADS = ["hkdf-sha256", "hkdf-sha384", "hkdf-sha512", "shake128", "shake256"], list(reference.CIPHERS)
SUITE = Suite("ml-kem-512")
PK, SK = seeded_keys(SUITE.kem)
RECORDS = seeded("records", 4, 20)
SEALED = SUITE.seal(PK, RECORDS)


def padded(strings, device, fill=b"\xa5"):
    width = max(map(len, strings))
    return rows([one.ljust(width, fill) for one in strings], device), torch.tensor([*map(len, strings)], device=device)


def draft_case(entry):
    case, names = shared_json("vectors/hpke/hpke-pq.json")[entry], reference.IDS
    parts = zip(("kem_id", "kdf_id", "aead_id"), (KEMS, KDFS, AEADS), strict=True)
    return case, [next((name for name in among if names[name] == case[field]), None) for field, among in parts]


@pytest.mark.kernels
@pytest.mark.parametrize("entry", [0, 1, 2, 4, 11])  # all those with one of our KEMs and KDFs
def test_the_drafts_vectors(device, entry):
    case, names = draft_case(entry)
    suite, info, message = Suite(*names), bytes.fromhex(case["info"]), case["encryptions"][0]
    sealed, record, aad = (row(text, device) for text in (case["enc"] + message["ct"], message["pt"], message["aad"]))
    public_key, secret_key = suite.kem.keygen(coins=row(case["skRm"], device))
    suite.kem.encaps = functools.partial(suite.kem.encaps, coins=row(case["ikmE"], device))

    opened = suite.open(secret_key, sealed, info, aad)
    accepted, requested = suite.accept(secret_key, sealed, info, aad), suite.request(public_key, record, info, aad)

    assert as_bytes(public_key).hex() == case["pkRm"]
    assert [(as_bytes(records), bool(ok)) for records, ok, *_ in (opened, accepted)] == [(as_bytes(record), True)] * 2
    assert as_bytes(suite.seal(public_key, record, info, aad)) == as_bytes(requested.sealed) == as_bytes(sealed)
    for contexts, export in itertools.product((accepted.contexts, requested.contexts), case["exports"]):
        exported = contexts.export(bytes.fromhex(export["exporter_context"]), export["L"])
        assert as_bytes(exported).hex() == export["exported_value"]


@pytest.mark.parametrize("entry", [3, 5, 6, 7, 10])
def test_the_drafts_vectors_for_other_kems_from_their_secret_on(device, entry, monkeypatch):
    case, (_, kdf, aead) = draft_case(entry)
    monkeypatch.setitem(schedule.KEM_IDS, "other", case["kem_id"])
    arguments = f"other {kdf} {aead}", row(case["shared_secret"], device)[None], bytes.fromhex(case["info"])

    derived = [*schedule.key_and_nonce(*arguments), schedule.exporter_secret(*arguments)]

    assert [as_bytes(one).hex() for one in derived] == [case["key"], case["base_nonce"], case["exporter_secret"]]
    for export in case["exports"]:
        exported = schedule.export(arguments[0], derived[2], bytes.fromhex(export["exporter_context"]), export["L"])
        assert as_bytes(exported).hex() == export["exported_value"]


@pytest.mark.kernels
@pytest.mark.parametrize("kdf", KDFS)
def test_exports_of_any_size_are_the_references_and_zeros_for_a_row_that_failed(device, kdf):
    suite, longest = Suite("ml-kem-512", kdf), schedule.KDFS[kdf].max_export_bytes
    sealed, ours = suite.request(PK.to(device), RECORDS.view(2, 2, 20).to(device), b"info")
    secrets = byte_rows(suite.kem.decaps(SK.to(device), sealed[..., :768]).flatten(0, 1))
    sealed[1, 1, -1] ^= 1
    _, ok, theirs = suite.accept(SK.to(device), sealed, b"info")
    ok.fill_(True)  # the caller's own

    for context, size in [(b"", 0), (b"", 1), (b"a", 33), (bytes(range(256)) * 2, 129), (b"b", longest)]:
        expected = [
            reference.Context("ml-kem-512", kdf, suite.aead, one, b"info").export(context, size) for one in secrets
        ]
        assert ours.export(context, size).shape == (2, 2, size)
        assert as_bytes(ours.export(context, size)) == b"".join(expected)
        assert as_bytes(theirs.export(context, size)) == b"".join(expected[:3]) + bytes(size)
    with pytest.raises(ValueError, match=rf"size must lie in \[0, {longest}\]"):
        ours.export(b"", longest + 1)


@pytest.mark.kernels
@pytest.mark.parametrize(("name", "kdf", "aead"), list(zip(KEMS * 4, KDFS * 3, AEADS * 5, strict=False)))
@pytest.mark.parametrize("info_bytes", [0, 67, 68, 300])  # 67 is the most that one SHAKE256 block holds
def test_rows_are_what_the_reference_makes(device, name, kdf, aead, info_bytes):
    suite, info = Suite(name, kdf, aead), as_bytes(seeded("info", info_bytes))
    public_key, secret_key = seeded_keys(suite.kem, 3, device=device)
    records, aad, lengths = seeded("r", 3, 70, device=device), seeded("a", 3, 9, device=device), [0, 33, 70]

    sealed = suite.seal(public_key, records, info, aad, torch.tensor(lengths, device=device))

    enc, rest = sealed.split([suite.overhead - 16, 86], dim=-1)
    each = zip(*map(byte_rows, (suite.kem.decaps(secret_key, enc), aad, records)), lengths, strict=True)
    assert byte_rows(rest) == [
        reference.Context(name, kdf, aead, s, info).seal(a, r[:n]).ljust(86, b"\0") for s, a, r, n in each
    ]


def peers_key(name, seed):
    if name != "x-wing":
        return getattr(mlkem, f"MLKEM{name[7:]}PrivateKey").from_seed_bytes(seed)
    halves = hashlib.shake_256(seed).digest(96)
    return peer.MLKEM768X25519PrivateKey(
        peers_key("ml-kem-768", halves[:64]), x25519.X25519PrivateKey.from_private_bytes(halves[64:])
    )


@pytest.mark.parametrize(("name", "kdf", "aead"), list(itertools.product(KEMS[1:], KDFS, AEADS)))
@pytest.mark.parametrize("info", [b"", b"\xff\0 model 7"])
def test_exchanges_with_cryptography(device, name, kdf, aead, info):
    suite, seed = Suite(name, kdf, aead), seeded("seed", torchkem.get(name).keygen_coin_bytes)
    their_kem = peer.KEM.MLKEM768_X25519 if name == "x-wing" else getattr(peer.KEM, f"MLKEM{name[7:]}")
    theirs = peer.Suite(
        their_kem, *(getattr(kind, one.upper().replace("-", "_")) for kind, one in ((peer.KDF, kdf), (peer.AEAD, aead)))
    )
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
    assert as_bytes(rest) == reference.Context("ml-kem-512", "shake256", suite.aead, secret, info).seal(
        b"", as_bytes(RECORDS[0])
    )


@pytest.mark.parametrize("aead", AEADS)
def test_a_flip_in_any_byte_spoils_that_row_alone(device, aead):
    suite, width, aad = Suite("ml-kem-512", aead=aead), SEALED.shape[1], seeded("aad", 1, 3, device=device)
    message = torch.cat([suite.seal(PK.to(device), RECORDS[:1].to(device), aad=aad), aad], dim=1)
    flips = torch.diag(1 << torch.arange(width + 3) % 8).byte().to(device)
    sealed, aad = torch.cat([message, message ^ flips, message]).split([width, 3], dim=1)

    opened, ok = suite.open(SK.to(device), sealed, aad=aad)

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


@given(messages=st.lists(st.binary(max_size=9), max_size=5))
@example(messages=[])
@example(messages=[b""])
@example(messages=[b"", b"\0\0", b"a"])
def test_pack_pads_any_list_and_unpack_gives_it_back(device, messages):
    packed, lengths = pack(map(memoryview, messages), device)
    opened = SUITE.open(SK.to(device), packed, lengths=lengths)
    width = max(map(len, messages), default=0)

    assert (packed.shape, packed.device.type, lengths.dtype) == ((len(messages), width), device, torch.int64)
    assert as_bytes(packed) == b"".join(one.ljust(width, b"\0") for one in messages)
    assert unpack(packed, lengths) == messages
    assert opened.ok.tolist() == [False] * len(messages)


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
    (
        lambda: Suite(kdf="hkdf-sha1"),
        ValueError,
        "choose from hkdf-sha256, hkdf-sha384, hkdf-sha512, shake128, shake256",
    ),
    (lambda: Suite(aead="aes-192-gcm"), ValueError, "choose from chacha20-poly1305, aes-128-gcm, aes-256-gcm"),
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
    (lambda: SUITE.request(SK, RECORDS), ValueError, "HPKE request with ML-KEM-512: public_key must be"),
    (lambda: SUITE.accept(SK, SEALED).contexts.export("label", 8), TypeError, "context must be bytes, got str"),
    (lambda: SUITE.accept(SK, SEALED).contexts.export(bytes(65536), 8), ValueError, "context may be at most 65535"),
    (lambda: SUITE.accept(SK, SEALED).contexts.export(b"", 8.0), TypeError, "size must be an int, got float"),
    (lambda: pack(b"one"), TypeError, "messages must be a list of bytes, got bytes"),
    (lambda: pack([b"", "text"]), TypeError, "message 1 must be bytes, got str"),
    (lambda: pack([7]), TypeError, "message 0 must be bytes, got int"),
    (lambda: pack([bytes(2**24 + 1)]), ValueError, "message 0 may be at most 16777216 bytes"),
    (lambda: unpack(RECORDS, torch.tensor([0, -1, 0, 0])), ValueError, "the width of rows, got -1 in row 1"),
    (lambda: unpack(RECORDS, torch.tensor([1, 2])), ValueError, "each row of [4], got int64 [2]"),
]


@pytest.mark.parametrize(("call", "kind", "words"), ERRORS, ids=[words for *_, words in ERRORS])
def test_errors(call, kind, words):
    with pytest.raises(kind, match=re.escape(words)):
        call()


def test_the_longest_row_opens():
    record = torch.arange(2**24 - SUITE.overhead).byte()
    assert torch.equal(SUITE.open(SK, SUITE.seal(PK, record)).records, record)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "kdf"), list(itertools.product(KEMS[1::2], KDFS[::4])))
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
