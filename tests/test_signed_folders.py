"""The command's --sign and --trust, on files and on folders."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path

import dcp_support
import numpy as np
import pytest
import safetensors.torch
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED, Trickle, assert_same, decrypted, encrypted, loaded
from folders import ENCRYPTED, OTHER, READABLE, command, failure, flip, model_folder, tree_of
from reference import signing as reference
from signing import SIGNER, STRANGER, TRUSTED, flipped, forge, replaced
from support import seeded

import torchkem
from torchkem import SignatureError
from torchkem.dcp import Writer
from torchkem.folders import signatures
from torchkem.storage.remote import Url

SIGN, TRUST = "encrypt -R public --sign signer", "-i key --trust trusted"
STATE = {"a": seeded("a", 5 * reference.MIB + 1), "b": seeded("b", 12).view(torch.float32)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key"), SIGNER.save("signer"), TRUSTED.save("trusted"), STRANGER.save("stranger")
    Path("public").write_text(f"{RECIPIENT}\n")


def small_folder(name, seed=0):
    (root := Path(name, "sub")).mkdir(parents=True)
    for file in ("one.safetensors", "two.safetensors"):
        safetensors.torch.save_file({"w": seeded((file, seed), 100)}, f"{name}/{file}")
    np.save(root / "array.npy", np.arange(3))
    Path(name, "config.json").write_text('{"layers": 2}')


@pytest.mark.parametrize("metadata", [None, {"é": "\x1b"}])
def test_a_safetensors_file_is_signed_with_its_data_unchanged(metadata, capsys):
    safetensors.torch.save_file(STATE, "plain", metadata)
    command(f"{SIGN} -o a.age plain")
    command(f"decrypt {TRUST} -o opened a.age")
    text, data = reference.split(Path("opened").read_bytes())
    TRUSTED._key.verify(*reference.signature_and_message(text), reference.CONTEXT)
    assert "torchkem" not in json.loads(text)["__metadata__"], "an early release reads only what a tree names"
    assert data == reference.split(Path("plain").read_bytes())[1]
    assert_same(sorted(safetensors.torch.load_file("opened").items()), sorted(STATE.items()))
    with torchkem.safe_open("a.age", IDENTITY, trusted=TRUSTED) as file:
        assert file.metadata() == (metadata or {"format": "pt"})

    command("encrypt -R public --sign stranger -o b.age opened")  # the new signature replaces the old
    assert "not signed by a trusted key" in failure(f"verify {TRUST} b.age")
    STRANGER.verifying_key.save("more")
    command(f"verify {TRUST} --trust more b.age")
    command("inspect -i key a.age"), command(f"inspect {TRUST} a.age")
    found = [line for line in capsys.readouterr().out.splitlines() if TRUSTED.fingerprint in line]
    assert ["NOT CHECKED" in line for line in found] == [True, False]
    assert "trusted key" in failure(f"inspect {TRUST} b.age")


def test_a_torch_file_is_signed_and_stays_a_zip(device):
    torch.save(STATE, "plain")
    os.mkdir("out")
    command(f"{SIGN} -o out/a.pt plain")
    command(f"decrypt {TRUST} -o opened out/a.pt")
    assert zipfile.ZipFile("opened").testzip() is None
    assert_same([torch.load("opened"), torch.load("opened", mmap=True)], [STATE, STATE])
    with torchkem.protect("out", identities=IDENTITY, trusted=TRUSTED, device=device):
        assert_same(torch.load("out/a.pt"), STATE)
    with pytest.raises(ValueError, match="can seek"):
        torchkem.verify(Trickle(Path("out/a.pt").read_bytes()), IDENTITY, trusted=TRUSTED)


def test_what_cannot_hold_a_signature_is_refused():
    whole = safetensors.torch.save({"a": torch.ones(3)})
    np.savez(arrays := io.BytesIO(), a=np.ones(3))
    for data in (b"", b"text", whole[:-1], whole + b"\0", whole[:20], arrays.getvalue()):
        Path("plain").write_bytes(data)
        assert "can hold a signature" in failure(f"{SIGN} -o a.age plain")
    assert not Path("a.age").exists()


def test_a_pipe_is_signed_through_a_temporary_file_that_is_encrypted(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("spool", "w+b"))  # noqa: SIM115
    with signatures.signed(Trickle(safetensors.torch.save(STATE), 10**6), SIGNER, pytest.fail) as windows:
        plain = b"".join(window.numpy().tobytes() for window in windows)
    assert_same(sorted(loaded(encrypted(plain), trusted=TRUSTED).items()), sorted(STATE.items()))
    assert Path("spool").read_bytes().startswith(b"age-encryption.org/v1\n")


def test_decrypt_holds_back_each_piece_until_it_is_checked():
    torchkem.save(STATE["a"].repeat(5), "a.age", RECIPIENT, signer=SIGNER)
    plain = decrypted(Path("a.age").read_bytes())
    forge("a.age", flipped(-2))
    line = [sys.executable, "-m", "torchkem", "decrypt", *TRUST.split()]
    run = subprocess.run(line, input=Path("a.age").read_bytes(), capture_output=True)
    assert run.returncode == 1 and b"does not match its digest" in run.stderr
    assert plain.startswith(run.stdout) and reference.MIB < len(run.stdout) < len(plain) - reference.MIB
    assert "digest" in failure(f"decrypt {TRUST} -o opened a.age")
    assert not Path("opened").exists()


def test_a_signed_folder_outlasts_rekey_and_decrypting_and_encrypting_again():
    model_folder("model")
    command(f"{SIGN} -o out model")
    assert tree_of("out").keys() == tree_of("model").keys() | {"torchkem.sig"}
    assert all(tree_of("out")[name] == tree_of("model")[name] for name in READABLE)
    assert TRUSTED.fingerprint.encode() not in Path("out/torchkem.sig").read_bytes()
    for name in ENCRYPTED:
        torchkem.verify(f"out/{name}", IDENTITY, trusted=TRUSTED)

    torchkem.rekey("out", IDENTITY, OTHER.recipient)
    torchkem.verify("out", OTHER, trusted=TRUSTED)
    torchkem.rekey("out", OTHER, RECIPIENT, "again")
    command(f"decrypt {TRUST} -o opened again")
    command("encrypt -R public -o closed opened")
    command(f"verify {TRUST} closed")
    command("encrypt -R public --sign stranger -o theirs opened")
    torchkem.verify("theirs", IDENTITY, trusted=STRANGER.verifying_key)


def from_another_save(name):
    small_folder("other", seed=1)
    command(f"{SIGN} -o other.enc other")
    shutil.copy(f"other.enc/{name}", f"out/{name}")


def encrypt_config():
    Path("out/config.json").write_bytes(encrypted(Path("out/config.json").read_bytes()))


def swap_names():
    for old, new in [("one", "x"), ("two", "one"), ("x", "two")]:
        os.rename(f"out/{old}.safetensors", f"out/{new}.safetensors")


CHANGES = {
    "config": (lambda: flip("out/config.json", -2), "config.json is not the file"),
    "config encrypted": (encrypt_config, "config.json is not the file"),
    "tensor": (lambda: forge("out/one.safetensors", flipped(-1)), "one.safetensors is not the file"),
    "array": (lambda: forge("out/sub/array.npy", flipped(-1)), "array.npy is not the file"),
    "ciphertext": (lambda: flip("out/one.safetensors", -1), "one.safetensors: the file is cut short"),
    "names swapped": (swap_names, "one.safetensors is not the file.*1 more"),
    "config missing": (lambda: os.remove("out/config.json"), "config.json is missing"),
    "tensors missing": (lambda: os.remove("out/two.safetensors"), "two.safetensors is missing"),
    "list missing": (lambda: os.remove("out/torchkem.sig"), "no torchkem.sig"),
    "code added": (lambda: Path("out/sub/model\x1b.py").touch(), r"model\\x1b.py is not in the signed list"),
    "draft added": (lambda: Path("out/.torchkem-a.py").touch(), "a.py is not in the signed list"),
    "copy added": (lambda: shutil.copy("out/one.safetensors", "out/3.safetensors"), "3.safetensors is not in"),
    "plain tensors added": (lambda: shutil.copy("model/one.safetensors", "out/3.bin"), "3.bin is "),
    "shard added": (lambda: Path(f"out/dcp-rank0-{'0' * 32}.age").touch(), "no dcp-index"),
    "other save's file": (lambda: from_another_save("two.safetensors"), "two.safetensors is not the file"),
    "other save's list": (lambda: from_another_save("torchkem.sig"), "is not the file"),
    "list edited": (lambda: forge("out/torchkem.sig", replaced(b"config", b"konfig")), "signature is wrong"),
    "checkpoint as list": (lambda: torchkem.save(1, "out/torchkem.sig", RECIPIENT, signer=SIGNER), "not signed"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_any_change_to_a_folder_is_found(name, capsys):
    small_folder("model")
    command(f"{SIGN} -o out model")
    assert "signed only in the folder's list: sub/array.npy" in capsys.readouterr().err
    command(f"verify {TRUST} out")
    change, words = CHANGES[name]
    change()
    with pytest.raises(SignatureError, match=words):
        torchkem.verify("out", IDENTITY, trusted=TRUSTED)
    failure(f"decrypt {TRUST} -o opened out")
    assert not Path("opened").exists()


def test_a_folder_at_a_url(tmp_path):
    small_folder("model")
    command(f"{SIGN} -o memory://{tmp_path.name} model")
    command(f"verify {TRUST} memory://{tmp_path.name}")
    command(f"{SIGN} -i key -o back memory://{tmp_path.name}")
    torchkem.verify("back", IDENTITY, trusted=TRUSTED)


def test_a_folder_of_another_signer_or_of_none():
    small_folder("model")
    command("encrypt -R public --sign stranger -o theirs model"), command("encrypt -R public -o unsigned model")
    assert "torchkem.sig: the file is not signed by a trusted key" in failure(f"verify {TRUST} theirs")
    assert "no torchkem.sig" in failure(f"verify {TRUST} unsigned")


def test_a_folder_that_a_job_has_encrypted_gets_a_list():
    def save(name, value, signer=SIGNER):
        dcp_support.save({"w": torch.full([3], value)}, Writer(name, RECIPIENT, signer=signer))

    save("job/run", 1)
    torchkem.save(1, "job/model.age", RECIPIENT)
    Path("job/config.json").write_text("{}")
    assert "needs -i" in failure(f"{SIGN} -o out job")
    command("encrypt -i key --sign signer -o out job")
    torchkem.rekey("out", IDENTITY, RECIPIENT)
    command(f"verify {TRUST} out")

    (stray := Path(f"out/run/dcp-rank1-{'0' * 32}.age")).touch()
    assert "no part of the distributed checkpoint" in failure(f"verify {TRUST} out")
    stray.unlink()
    forge(next(Path("out/run").glob("dcp-rank0*")), flipped(-1))
    assert "digest" in failure(f"verify {TRUST} out")
    save("out/run", 2)
    assert "dcp-index.age is not the file" in failure(f"verify {TRUST} out")
    save("job/run", 1, signer=None)
    assert "dcp.Writer(signer=)" in failure("encrypt -i key --sign signer -o new job")


def test_trust_never_goes_unused(capsys):
    torchkem.save(1, "a.age", RECIPIENT)
    Path("empty").touch()
    assert "empty" in failure("verify -i key --trust empty a.age")
    with pytest.raises(SystemExit, match="2"):
        command("inspect --trust trusted a.age")
    assert "give a key file" in capsys.readouterr().err


def test_the_stored_sample():
    torchkem.verify(STORED / "v1-signed-folder", IDENTITY, trusted=TRUSTED)
    with torchkem.protect(STORED / "v1-signed-folder", identities=IDENTITY, trusted=TRUSTED):
        for name in ("model.safetensors", "model.pt"):
            assert_same(torch.load(STORED / "v1-signed-folder" / name), {"weight": seeded("weight", 2, 8)})


def test_a_forged_folder_never_reaches_a_url(monkeypatch):
    small_folder("model")
    command(f"{SIGN} -o out model")
    command(f"decrypt {TRUST} -o memory://{uuid.uuid4()} out")
    forge("out/one.safetensors", flipped(-1))
    monkeypatch.setattr(Url, "writing", lambda *_: pytest.fail("a file was written"))
    assert "one.safetensors is not the file" in failure(f"decrypt {TRUST} -o memory://{uuid.uuid4()} out")
