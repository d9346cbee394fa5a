"""`rekey`, and `verify` on a distributed checkpoint."""

import io
import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dcp_support
import fsspec
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, decrypted
from folders import ENCRYPTED, OTHER, command, failure, flip, model_folder, tree_of

import torchkem
from torchkem.age import header, stanzas
from torchkem.folders import rekeying

NEW = OTHER.recipient


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It has a distributed checkpoint of two ranks, and two names for one file."""
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key"), OTHER.save("other")
    model_folder("plain"), command("encrypt -i key -o old plain")
    os.remove("old/sub/last.ckpt"), os.symlink("optimizer.pt", "old/sub/last.ckpt")
    shutil.copytree(STORED / "v1-dcp", "old/sub/dcp")


def opened(path, identities):
    with torchkem.open(path, identities=identities) as file:
        return file.read()


def assert_whole(root, identities):
    assert all(opened(f"{root}/{name}", identities) == Path("plain", name).read_bytes() for name in ENCRYPTED)
    found, expected = (dcp_support.load_all(*pair) for pair in [(f"{root}/sub/dcp", identities), (STORED / "v1-dcp",)])
    assert_same(found, expected)


def assert_rekeyed(root):
    assert_whole(root, OTHER)
    files = {name: data for name, data in tree_of(root).items() if data and data.startswith(header.INTRO)}
    assert len(files) == len(ENCRYPTED) + 3
    assert tree_of(root).keys() - files.keys() == tree_of("plain").keys() - set(ENCRYPTED) | {"sub/dcp"}
    for data in files.values():
        with pytest.raises(torchkem.WrongKeyError):
            decrypted(data)


def file_key(path, identity):
    data = Path(path).read_bytes()
    return stanzas.unwrap(header.read(lambda at, size: data[at : at + size]).stanzas, [identity])


def test_a_file_gets_a_new_file_key_and_keeps_its_mode():
    os.chmod("old/weights", 0o640)
    before = file_key("old/weights", IDENTITY)
    assert torchkem.rekey("old/weights", IDENTITY, [NEW, RECIPIENT]) is None
    assert file_key("old/weights", IDENTITY) == file_key("old/weights", OTHER) != before
    assert opened("old/weights", OTHER) == Path("plain/weights").read_bytes()
    assert os.stat("old/weights").st_mode & 0o777 == 0o640


def test_a_file_goes_elsewhere_or_through_pipes():
    before = Path("old/weights").read_bytes()
    torchkem.rekey("old/weights", IDENTITY, NEW, "copy")
    line = [sys.executable, "-m", "torchkem", "rekey", "-i", "key", "-r", str(NEW), "-o", "-"]
    piped = subprocess.run(line, input=before, capture_output=True, check=True).stdout
    assert opened("copy", OTHER) == opened(io.BytesIO(piped), OTHER) == decrypted(before)
    assert Path("old/weights").read_bytes() == before


def test_a_folder_in_place_and_elsewhere():
    before = tree_of("old")
    torchkem.rekey("old", IDENTITY, NEW, "new")
    assert tree_of("old") == before
    command(f"rekey -i key -r {NEW} old/")
    assert_rekeyed("old"), assert_rekeyed("new")
    assert os.readlink("old/sub/last.ckpt") == "optimizer.pt"


def test_a_link_that_leads_outside_is_followed():
    os.rename("old/weights", "blob"), os.symlink("../blob", "old/weights")
    torchkem.rekey("old", IDENTITY, NEW)
    assert opened("blob", OTHER) == Path("plain/weights").read_bytes()


def test_a_folder_at_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    torchkem.rekey("old", IDENTITY, RECIPIENT, url)
    torchkem.rekey(url, IDENTITY, NEW), torchkem.verify(f"{url}/sub/dcp", OTHER)
    assert not [name for name in fsspec.filesystem("memory").find(url) if ".torchkem" in name]
    torchkem.rekey(url, OTHER, NEW, "back")
    assert_rekeyed("back")


def shard(rank):
    return next(Path("old/sub/dcp").glob(f"dcp-rank{rank}*"))


def swap_a_shard():
    torchkem.rekey(io.BytesIO(shard(1).read_bytes()), IDENTITY, RECIPIENT, file := io.BytesIO())
    shard(1).write_bytes(file.getvalue())


DAMAGE = {
    "weights: .* not authentic": lambda: flip("old/weights", 5_000_000),
    "weights: no identity": lambda: torchkem.rekey("old/weights", IDENTITY, NEW),
    "shard dcp-rank1.* cut short": lambda: flip(shard(1), -1),
    "shard dcp-rank0.* missing": lambda: shard(0).unlink(),
    "shard dcp-rank1.* swapped": swap_a_shard,
    "no dcp-index.age": lambda: os.remove("old/sub/dcp/dcp-index.age"),
    "is not encrypted": lambda: shutil.copy("plain/weights", "old/added"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_verify_and_rekey_name_the_file_that_fails_and_change_nothing(words):
    DAMAGE[words]()
    before = tree_of(".")
    for call in (
        torchkem.verify,
        lambda *both: torchkem.rekey(*both, NEW),
        lambda *both: torchkem.rekey(*both, NEW, "b"),
    ):
        with pytest.raises(torchkem.DecryptionError, match=words):
            call("old", IDENTITY)
        assert tree_of(".") == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rekey -i other -r NEW old/weights", "no identity given"),
        ("rekey -i other -r NEW -o old/weights old/weights", "no identity given"),
        ("rekey -i other -r NEW old/sub/dcp", "no identity given"),
        ("rekey -i key old", "nobody to encrypt to"),
        ("rekey -i key -r NEW plain/weights", "plain safetensors file"),
        ("rekey -i key -r NEW -o key old/weights", "never overwritten"),
        ("rekey -i key -r NEW -o plain old", "never replaces anything"),
        ("rekey -i key -r NEW old/sub/dcp/dcp-index.age", "Give its directory"),
        ("decrypt -i key -o new old/sub/dcp", "torchkem.dcp.Reader"),
    ],
)
def test_mistakes_lose_nothing(line, words):
    before = tree_of(".")
    assert words in failure(line.replace("NEW", str(NEW)))
    assert tree_of(".") == before


def test_decrypt_says_that_it_left_a_distributed_checkpoint_encrypted(capsys):
    command("decrypt -i key -o opened old")
    assert "left encrypted, for torchkem.dcp.Reader: sub/dcp/dcp-index.age" in capsys.readouterr().err
    assert tree_of("opened/sub/dcp") == tree_of("old/sub/dcp")


def killed_at(step, path):
    """Whether a rekey got as far as that change to a directory, and was killed just before it."""

    def rekey():
        steps = itertools.count()

        def audit(event, arguments):
            removes = event == "os.remove" and os.path.lexists(arguments[0]) and not arguments[0].endswith(".tmp")
            if (removes or event == "os.rename") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(audit)
        torchkem.rekey(path, IDENTITY, NEW)

    (child := multiprocessing.get_context("fork").Process(target=rekey)).start()
    child.join(120)
    assert child.exitcode in (0, -signal.SIGKILL)
    return bool(child.exitcode)


@pytest.mark.long
def test_after_a_kill_at_any_step_all_is_whole_and_the_same_call_finishes():
    for step in itertools.count():
        shutil.copytree("old", "work", symlinks=True)
        if not killed_at(step, "work"):
            break
        assert_whole("work", [IDENTITY, OTHER])
        assert not any(data and (b"data_offsets" in data or b"data.pkl" in data) for data in tree_of("work").values())
        torchkem.rekey("work", IDENTITY, NEW)
        for file in Path("work").rglob(".torchkem-*.tmp"):  # as any save leaves, if it is killed just before its rename
            file.unlink()
        assert_rekeyed("work")
        shutil.rmtree("work")
    assert step > 12


def test_a_save_after_a_kill_is_not_undone_and_other_recipients_start_again():
    for step in itertools.count():
        assert killed_at(step, "old")
        if os.path.exists("old/.torchkem-rekey") and not list(Path("old/sub").glob(".torchkem-rekey-*")):
            break
    torchkem.save(torch.ones(1), "old/weights", RECIPIENT)
    third = torchkem.Identity.generate()
    with pytest.raises(torchkem.WrongKeyError):
        torchkem.rekey("old", IDENTITY, third.recipient)
    torchkem.rekey("old", IDENTITY, NEW)
    assert_same(torchkem.load("old/weights", OTHER), torch.ones(1))


@pytest.mark.parametrize("path", ["old", "old/weights"])
def test_a_save_during_a_rekey_is_not_undone(path, monkeypatch):
    def saving_meanwhile(file, identities, original=rekeying.decrypted):
        if file.key().endswith("weights"):
            torchkem.save(torch.ones(1), "old/weights", RECIPIENT)
        return original(file, identities)

    monkeypatch.setattr(rekeying, "decrypted", saving_meanwhile)
    with pytest.raises(OSError, match="was replaced while"):
        torchkem.rekey(path, IDENTITY, NEW)
    assert_same(torchkem.load("old/weights", IDENTITY), torch.ones(1))
