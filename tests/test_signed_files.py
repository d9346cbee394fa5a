"""`signer=` and `trusted=` on one file: against plain references and peers, and against a recipient who forges."""

import base64
import hashlib
import io
import json
import pickle
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from checkpoints import (
    IDENTITY,
    RECIPIENT,
    STORED,
    Trickle,
    assert_same,
    decrypted,
    encrypted,
    loaded,
    saved,
    stored_state,
)
from hypothesis import given
from hypothesis import strategies as st
from reference import signing as reference
from reference.signing import MIB
from signing import SIGNER, STRANGER, TRUSTED, flipped, forged, replaced
from support import as_bytes, seeded
from test_age_peer import KEY, run

import torchkem
from torchkem import CorruptFileError, SignatureError, ops
from torchkem.checkpoint import index, loading
from torchkem.signing import verifier

SMALL = {"a": seeded("a", 70_000), "b": seeded("b", 70_000), "step": 1234, "text": "true"}
WIDE = {"first": seeded("first", 100), "wide": seeded("wide", 40, 100_001), "last": seeded("last", 2 * MIB + 3)}


def moved(state, device):
    return {
        name: value.clone().to(device) if isinstance(value, torch.Tensor) else value for name, value in state.items()
    }


def as_blob(data, device):
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(device)


def like(state, device):
    return {name: torch.full_like(value, 7) for name, value in moved(state, device).items() if torch.is_tensor(value)}


def readers(data, state, device, trusted=TRUSTED):
    """Every way to read it all."""
    options = {"identities": IDENTITY, "trusted": trusted}
    return [
        lambda: torchkem.load(io.BytesIO(data), device=device, **options),
        lambda: torchkem.load(Trickle(data, MIB), device=device, **options),
        lambda: torchkem.load(Trickle(data, MIB), into=like(state, device), **options),
        lambda: torchkem.unseal(as_blob(data, device), **options),
        lambda: torchkem.unseal(as_blob(data, device), into=like(state, device), **options),
        lambda: state | torchkem.safe_open(io.BytesIO(data), device=device, **options).get_tensors(),
        lambda: torchkem.verify(io.BytesIO(data), IDENTITY, trusted=trusted) or state,
        lambda: torchkem.verify(Trickle(data, MIB), IDENTITY, trusted=trusted) or state,
    ]


def assert_is_signed(plain):
    text, _ = reference.split(plain)
    TRUSTED._key.verify(*reference.signature_and_message(text), reference.CONTEXT)
    metadata = json.loads(text)["__metadata__"]
    assert base64.b64decode(metadata["torchkem.digests"]) == reference.digests(reference.tensors_of(plain))
    assert metadata["torchkem.signer"] == f"ml-dsa-65:{hashlib.sha256(TRUSTED._key.public_bytes_raw()).hexdigest()}"
    assert (8 + len(text)) % 16 == 0


@pytest.mark.also_simulated
def test_each_way_to_save_writes_the_format(device):
    state = moved(WIDE, device) | {"host": torch.arange(5), "empty": torch.empty(0, 3, device=device), "step": 3}
    state["transposed"] = seeded("t", 1500, 3200, device=device).view(torch.int16).T
    state["conjugate"] = torch.ones(3, dtype=torch.complex64).mul(1j).to(device).conj()
    files = [saved(state, signer=SIGNER), as_bytes(torchkem.seal(state, RECIPIENT, signer=SIGNER))]
    for staging in ("host", "device") if torch.cuda.is_available() or device == "cpu" else ():
        torchkem.async_save(state, file := io.BytesIO(), RECIPIENT, staging=staging, signer=SIGNER).result()
        files.append(file.getvalue())
    for data in files:
        assert_is_signed(decrypted(data))
        assert_same(loaded(data), state)
    assert len({reference.split(decrypted(data))[0] for data in files}) == len(files), "signing is hedged"


@pytest.mark.also_simulated
@pytest.mark.parametrize("state", [WIDE, SMALL, {}, {"a": torch.empty(0)}], ids=["wide", "small", "none", "empty"])
def test_each_way_to_read_takes_our_files_and_the_references(device, state):
    for data in saved(state, signer=SIGNER), encrypted(reference.sign(SIGNER._key, decrypted(saved(state)))):
        for read in readers(data, state, device, [STRANGER.verifying_key, TRUSTED]):
            assert_same(read(), state)


@pytest.mark.also_simulated
@pytest.mark.parametrize("length", [60_000 - 300, 60_000 + 700, 200_000])
def test_seal_joins_a_late_index_of_any_length_to_its_tensors(device, length):
    for state in (moved(SMALL, device), {"a": torch.ones(1, device=device)}):
        plain = decrypted(as_bytes(torchkem.seal(state, RECIPIENT, metadata={"a": "x" * length}, signer=SIGNER)))
        assert_is_signed(plain)
        assert_same(loaded(encrypted(plain)), state)


def test_a_background_save_signs_what_it_wrote(tmp_path, device):
    state = {"a": seeded("a", 3 * MIB, device=device)}
    saving = torchkem.async_save(state, tmp_path / "a", RECIPIENT, signer=SIGNER)
    state["a"].zero_()
    saving.result()
    assert_same(torchkem.load(tmp_path / "a", IDENTITY, trusted=TRUSTED), {"a": seeded("a", 3 * MIB)})


def without_b(plain):
    text, data = reference.split(plain)
    members = {name: entry for name, entry in json.loads(text).items() if name != "b"}
    return reference.join(json.dumps(members, separators=(",", ":")).encode(), data[:70_000])


def with_own_digests(plain):
    changed = flipped(-1)(plain)
    old, new = (base64.b64encode(reference.digests(reference.tensors_of(one))) for one in (plain, changed))
    return replaced(old, new)(changed)


FORGERIES = {
    "first byte of a tensor": flipped(-140_000),
    "last byte": flipped(-1),
    "tensors swapped": lambda plain: plain[:-140_000] + plain[-70_000:] + plain[-140_000:-70_000],
    "tensor cut off": lambda plain: plain[:-70_000],
    "tensor dropped": without_b,
    "byte added": lambda plain: plain + b"\0",
    "value": replaced(b"1234", b"1235"),
    "dtype": replaced(b'"U8"', b'"I8"'),
    "metadata": replaced(b'"run":"7"', b'"run":"8"'),
    "digests too": with_own_digests,
    "signature": flipped(8 + len(reference.START) + 100),
    "padding": lambda plain: reference.join(reference.split(plain)[0] + b" ", reference.split(plain)[1]),
    "length": flipped(7),
    "signature stripped": lambda _: decrypted(saved(SMALL)),
    "signed by a stranger": lambda _: decrypted(saved(SMALL, signer=STRANGER)),
    "stranger under our name": lambda plain: reference.sign(STRANGER._key, plain),
    "another context": lambda plain: reference.sign(SIGNER._key, plain, b"torchkem/zip/v1"),
    "nothing": lambda _: b"",
}


@pytest.mark.also_simulated
@pytest.mark.parametrize("name", FORGERIES)
def test_a_recipient_cannot_forge(device, name):
    data = forged(saved(SMALL, signer=SIGNER, metadata={"run": "7"}), FORGERIES[name])
    for read in readers(data, SMALL, device):
        with pytest.raises(SignatureError):
            read()


def test_errors_name_the_cause():
    data = saved(SMALL, signer=SIGNER)
    for words, file in [
        ("not signed. Its writer", saved(SMALL)),
        (f"not signed by a trusted key.*{STRANGER.verifying_key.fingerprint}", saved(SMALL, signer=STRANGER)),
        ("signature is wrong", forged(data, FORGERIES["value"])),
        ("does not match its digest", forged(data, flipped(-1))),
        ("is not authentic", flipped(-70_000)(data)),
        ("not an encrypted one", decrypted(data)),
    ]:
        with pytest.raises(SignatureError, match=words) as caught:
            loaded(file, trusted=TRUSTED)
        assert isinstance(caught.value, CorruptFileError) == words.startswith(("is not", "not an"))
    with pytest.raises(torchkem.WrongKeyError):
        loaded(data, torchkem.Identity.generate(), trusted=TRUSTED)


def test_nothing_is_parsed_or_allocated_before_the_signature_is_checked(monkeypatch):
    data = saved(SMALL, signer=STRANGER)
    monkeypatch.setattr(index, "decode", lambda _: pytest.fail("the index was parsed"))
    monkeypatch.setattr(loading, "destination", lambda *_: pytest.fail("a tensor was allocated"))
    for read in readers(data, SMALL, "cpu"):
        with pytest.raises(SignatureError):
            read()


@pytest.mark.also_simulated
@pytest.mark.parametrize("kind", ["dense", "strided", "host", "parameter", "inference", "damaged", "interrupted"])
def test_nothing_unverified_is_left_in_a_callers_tensor(device, kind, monkeypatch):
    state = {name: torch.ones(3, MIB, dtype=torch.uint8).view(torch.half) for name in "abc"}
    data = forged(saved(state, signer=SIGNER), lambda plain: plain[: -5 * MIB] + b"\xee" * 5 * MIB)
    with torch.inference_mode(kind == "inference"):
        into = {name: torch.full([3, MIB], 7, dtype=torch.uint8, device=device).view(torch.half) for name in state}
    if kind == "strided":
        into["b"] = into["b"].view(-1, 3).T
    if kind == "parameter":
        into["b"] = torch.nn.Parameter(into["b"])
    if kind == "host":
        into["b"] = into["b"].cpu()
    if kind == "damaged":  # so that the cipher stops the read before any digest is compared
        data = flipped(-100_000)(data)
    if kind == "interrupted":
        monkeypatch.setattr(verifier.Verifier, "_compare", lambda *_: exec("raise KeyboardInterrupt"))
    with pytest.raises(KeyboardInterrupt if kind == "interrupted" else SignatureError):
        loaded(data, into=into, trusted=TRUSTED)
    assert set(b"".join(as_bytes(tensor.detach()) for tensor in into.values())) <= {0, 1, 7}


@pytest.mark.also_simulated
def test_reading_one_tensor_or_slice_checks_only_its_pieces(device, monkeypatch):
    data = saved(WIDE, signer=SIGNER)
    start = decrypted(data).index(as_bytes(WIDE["wide"][0, :100]))
    file = torchkem.safe_open(
        io.BytesIO(forged(data, flipped(start + 2 * MIB))), IDENTITY, device=device, trusted=TRUSTED
    )
    hashed, original = [], ops.blake3_pieces
    monkeypatch.setattr(ops, "blake3_pieces", lambda rows: hashed.extend(one.nbytes for one in rows) or original(rows))

    assert_same(
        [file.get_tensor("first"), file.get_slice("wide")[11:13, 5:9]], [WIDE["first"], WIDE["wide"][11:13, 5:9]]
    )
    assert hashed == [100, MIB]
    assert_same(file.get_slice("wide")[32:], WIDE["wide"][32:])
    for selection in (..., 21, (31, 0), (slice(None), 0)):
        with pytest.raises(SignatureError):
            file.get_slice("wide")[selection]
    assert_same(file.get_tensor("last"), WIDE["last"])


@pytest.fixture(scope="module")
def wide():
    return saved(WIDE, signer=SIGNER)


@given(st.slices(40), st.slices(100_001), st.booleans())
def test_any_slice(wide, device, rows, columns, long):
    rows, columns = (slice(one.start, one.stop, abs(one.step or 1)) for one in (rows, columns))
    with pytest.MonkeyPatch.context() as patch:
        if long:  # as if it were too long for scratch
            patch.setattr(verifier, "_SCRATCH_BYTES", 2 * MIB)
        part = torchkem.safe_open(io.BytesIO(wide), IDENTITY, device=device, trusted=TRUSTED).get_slice("wide")
        assert_same([part[rows], part[rows, columns]], [WIDE["wide"][rows], WIDE["wide"][rows, columns]])


def test_a_strided_tensor_of_many_windows_is_filled_from_a_pipe(device):
    state = {"a": seeded("a", 4099).repeat(2, 17_000 if device == "cuda" else 2200)}
    into = {"a": torch.zeros(state["a"].shape[::-1], dtype=torch.uint8, device=device).T}
    torchkem.load(Trickle(saved(state, signer=SIGNER), MIB), IDENTITY, into=into, trusted=TRUSTED)
    assert_same(into, state)


def test_a_file_that_is_rewritten_while_it_is_open_or_pickled(tmp_path):
    (path := tmp_path / "a").write_bytes(data := saved(SMALL, signer=SIGNER))
    file = torchkem.safe_open(path, IDENTITY, trusted=TRUSTED)
    assert_same(file.get_tensor("b"), SMALL["b"])
    with open(path, "r+b") as same:
        same.write(forged(data, flipped(-1)))
    for handle in (file, pickle.loads(pickle.dumps(file))):
        with pytest.raises(SignatureError):
            handle.get_tensor("b")


def test_metadata_hides_the_signature_and_cannot_bring_one_along(tmp_path):
    (tmp_path / "plain").write_bytes(decrypted(data := saved(SMALL, signer=STRANGER, metadata={"run": "7"})))
    assert torchkem.safe_open(io.BytesIO(data), IDENTITY).metadata() == {"run": "7"}
    theirs = safetensors.safe_open(tmp_path / "plain", "pt").metadata()
    del theirs["torchkem"]
    assert b"torchkem.sign" not in decrypted(saved(SMALL, metadata=theirs))
    assert_is_signed(decrypted(saved(SMALL, metadata=theirs, signer=SIGNER)))


def test_digests_that_would_not_fit_the_index_are_refused_before_a_byte_is_written(monkeypatch):
    monkeypatch.setattr(index, "MAX_INDEX_BYTES", 4000)
    with pytest.raises(ValueError, match="with its digests"):
        torchkem.save(SMALL, file := io.BytesIO(), RECIPIENT, signer=SIGNER)
    assert not file.getvalue()


def test_wrong_arguments_never_turn_a_check_off():
    data = saved(SMALL)
    for trusted in ([], (), iter([]), "", False, 0, SIGNER, [SIGNER], RECIPIENT, str(TRUSTED), [None]):
        with pytest.raises((TypeError, ValueError), match=r"VerifyingKey|verifying_key"):
            loaded(data, trusted=trusted)
    for signer in (TRUSTED, IDENTITY, [SIGNER], "", False):
        with pytest.raises(TypeError, match="one SigningKey"):
            saved(SMALL, signer=signer)


def test_it_stays_signed_through_rekey(tmp_path):
    torchkem.save(SMALL, tmp_path / "a", RECIPIENT, signer=SIGNER)
    torchkem.rekey(tmp_path / "a", IDENTITY, (new := torchkem.Identity.generate("ml-kem-768")).recipient)
    assert_same(torchkem.load(tmp_path / "a", new, trusted=TRUSTED), SMALL)


def test_age_and_safetensors_open_it_and_it_outlasts_them():
    plain = run("age", "-d", "-i", KEY, data=saved(WIDE, signer=SIGNER))
    assert_same(sorted(safetensors.torch.load(plain).items()), sorted(WIDE.items()))
    assert_same(loaded(run("age", "-r", RECIPIENT, data=plain), trusted=TRUSTED), WIDE)


def test_openssl_accepts_the_signature_and_the_reverse(tmp_path, monkeypatch):
    if not shutil.which("openssl") or b"ML-DSA" not in run("openssl", "list", "-key-managers"):
        pytest.skip("needs OpenSSL 3.5 or newer")
    monkeypatch.chdir(tmp_path)
    text, data = reference.split(decrypted(saved(SMALL, signer=SIGNER)))
    signature, message = reference.signature_and_message(text)
    Path("signature").write_bytes(signature), Path("message").write_bytes(message), TRUSTED.save("public")
    common = ["-in", "message", "-pkeyopt", f"context-string:{reference.CONTEXT.decode()}"]
    assert b"Success" in run(
        "openssl", "pkeyutl", "-verify", "-pubin", "-inkey", "public", "-sigfile", "signature", *common
    )

    theirs = run("openssl", "pkeyutl", "-sign", "-inkey", STORED / "ml-dsa-65.key", *common)
    plain = reference.join(reference.START + base64.b64encode(theirs) + message, data)
    assert_same(loaded(encrypted(plain), trusted=TRUSTED), SMALL)


def test_the_stored_sample(device):
    for trusted in (None, torchkem.VerifyingKey.load(STORED / "ml-dsa-65.pub")):
        assert_same(torchkem.load(STORED / "v1-signed.age", IDENTITY, device=device, trusted=trusted), stored_state())


def test_gpu_tensors_are_hashed_there_and_only_digests_come_to_the_host(simulated_gpu):
    blob = torchkem.seal(moved(WIDE, "cuda"), RECIPIENT, signer=SIGNER)
    assert simulated_gpu.launches == ["blake3_pieces", "seal_chunks", "seal_chunks"]
    torchkem.unseal(blob, IDENTITY, trusted=TRUSTED)
    assert simulated_gpu.launches[3:] == ["open_chunks", "open_chunks", "blake3_pieces"]
