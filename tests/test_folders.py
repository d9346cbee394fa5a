"""`encrypt` and `decrypt` on a folder, and `verify`."""

import io
import os
import pickle
import pty
import signal
import sys
import termios
import threading
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, decrypted, run
from folders import ENCRYPTED, OTHER, READABLE, command, failure, flip, model_folder, tree_of
from support import jit

import torchkem
from torchkem.folders import copying
from torchkem.folders.contents import kind_of
from torchkem.storage import place_of
from torchkem.storage.local import LocalPath


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key"), OTHER.save("other")
    model_folder("plain")


def test_tensor_files_are_encrypted_under_their_names_and_the_rest_is_listed(capsys):
    command("encrypt -i key -o new/encrypted/ plain/")
    before, after = tree_of("plain"), tree_of("new/encrypted")

    assert after.keys() == before.keys()
    assert {name for name in after if after[name] != before[name]} == set(ENCRYPTED)
    assert all(decrypted(after[name]) == before[name] for name in ENCRYPTED)
    assert not any(path.is_symlink() for path in Path("new").rglob("*"))
    assert Path("new/encrypted/token").stat().st_mode & 0o777 == 0o600
    listed = [f"left readable: {name!a} ({len(before[name])} bytes)".replace("'", "") for name in sorted(READABLE)]
    assert capsys.readouterr().err.splitlines() == listed

    command("decrypt -i key -o opened new/encrypted")
    assert tree_of("opened") == before
    assert Path("opened").stat().st_mode & 0o777 == 0o700


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(name, data=b"x"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("first", b""), archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: written(lambda file: torch.save({}, file)), "tensors"),
        (lambda: written(lambda file: torch.save(1, file, _use_new_zipfile_serialization=False)), "tensors"),
        (lambda: written(lambda file: jit().save(jit().script(torch.nn.Linear(300, 300)), file)), "tensors"),
        (lambda: written(lambda file: np.save(file, [1])), "tensors"),
        (lambda: written(lambda file: np.savez_compressed(file, a=[1])), "tensors"),
        (lambda: pickle.dumps({"a": torch.ones(1)}), "tensors"),
        (lambda: zipped("again/data.pkl"), "tensors"),
        (lambda: b"GGUF\3\0\0\0", "tensors"),
        (lambda: b"\x89HDF\r\n\x1a\n", "tensors"),
        (lambda: b"\x08\x07\x12\x07pytorch", "tensors"),
        (lambda: zipped("notes.txt"), "readable"),
        (lambda: pickle.dumps({"vocabulary": ["torch"]}), "readable"),
        (lambda: b"\n\x0e\n\x05<unk>\x15\0\0\0\0", "readable"),
        (lambda: b"12345678{", "readable"),
        (lambda: b"H\0\0\0\0\0\0\0{\x0e\xa5\x01", "readable"),  # TensorBoard's: a length, and its checksum
        (lambda: b"", "readable"),
        (lambda: f"# a comment\r\n{IDENTITY.secret_text().lower()}".encode("utf-16"), "secret"),
    ],
)
def test_a_file_is_known_by_its_content(make, kind):
    Path("file.bin").write_bytes(make())
    assert kind_of(place_of("file.bin")) == kind


def test_what_is_encrypted_already_is_copied_and_named(capsys):
    torchkem.save(torch.ones(1), "plain/theirs", OTHER.recipient)
    command("encrypt -i key -o encrypted plain")
    assert "encrypted already: theirs" in capsys.readouterr().err
    assert Path("encrypted/theirs").read_bytes() == Path("plain/theirs").read_bytes()


@pytest.mark.parametrize(
    ("prepare", "line", "words"),
    [
        (None, "encrypt -i key plain", "Give -o NEW_FOLDER"),
        (None, "encrypt -i key -o plain plain", "must lie outside"),
        (None, "encrypt -i key -o plain/sub/new plain", "must lie outside"),
        (None, "encrypt -i key -o encrypted plain", "never replaces anything"),
        (None, "encrypt -i key -o key plain", "never replaces anything"),
        (None, "encrypt -i key -o new plain/empty", "no plain tensor file"),
        (None, "decrypt -i key -o new plain", "no file to decrypt"),
        (None, "decrypt -i other -o new encrypted", "no identity given"),
        (None, "verify -i other encrypted", "no identity given"),
        (None, "verify -i key plain", "is not encrypted"),
        (None, "verify -i key encrypted/empty", "holds no encrypted file"),
        (None, "verify -i key missing", "No such file"),
        (lambda: flip("encrypted/sub/optimizer.pt", -99), "decrypt -i key -o new encrypted", "sub/optimizer.pt: "),
        (lambda: IDENTITY.save("plain/sub/key"), "encrypt -i key -o new plain", "sub/key holds a secret key"),
        (lambda: os.symlink("gone", "plain/dead"), "encrypt -i key -o new plain", "dead is neither"),
        (lambda: os.symlink("..", "plain/sub/loop"), "encrypt -i key -o new plain", "loop is neither"),
        (lambda: os.mkfifo("plain/pipe"), "encrypt -i key -o new plain", "pipe is neither"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(prepare, line, words):
    command("encrypt -i key -o encrypted plain")
    prepare and prepare()
    before = sorted(map(str, Path().rglob("*")))
    assert words in failure(line)
    assert sorted(map(str, Path().rglob("*"))) == before


SIGNALLED = """
from torchkem import cli
from torchkem.storage import local
def rename(path, target, original=local._rename):
    original(path, target)
    os.kill(os.getpid(), int(sys.argv[1]))  # once for each file, as an impatient user would
local._rename = rename
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
cli.main(sys.argv[2:])
"""


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_output_and_but_for_sigkill_no_plaintext(number):
    command("encrypt -i key -o encrypted plain")
    os.mkdir("here")
    assert run(SIGNALLED, int(number), "decrypt", "-i", "key", "-o", "here/opened", "encrypted").returncode != 0
    assert [name[:10] for name in os.listdir("here")] == [".torchkem-"] * (number == signal.SIGKILL)


def test_a_file_that_lands_while_a_draft_is_removed_goes_too(monkeypatch):
    late, rmdir = ["one", "two"], os.rmdir

    def overtaken(path, **options):
        if late:
            Path(path, late.pop()).write_bytes(b"plaintext")
        rmdir(path, **options)

    os.mkdir("here")
    monkeypatch.setattr(os, "rmdir", overtaken)
    with pytest.raises(ZeroDivisionError), LocalPath("here/opened").new_directory():
        raise ZeroDivisionError
    assert late == os.listdir("here") == []


def test_inspect_asks_for_one_file_of_a_folder():
    assert "plain is a folder. Name one file in it" in failure("inspect plain")


def test_files_are_written_side_by_side_under_one_bar(monkeypatch):
    together, copy = threading.Barrier(len(ENCRYPTED), timeout=60), copying._copy
    monkeypatch.setattr(copying, "_copy", lambda one, *rest: (one.recipients and together.wait(), copy(one, *rest))[1])
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        command("encrypt -i key -o encrypted plain")
        shown = b""
        while b"left readable" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"encrypting: 100%" in shown


@pytest.mark.parametrize("offset", [0, 3, 19, 21, 22, 30, 900, 1650, 70_000, 4_500_000, -70_000, -1])
def test_verify_finds_any_flipped_bit(offset, capsys):
    command("encrypt -i key -o encrypted plain")
    assert torchkem.verify("encrypted", IDENTITY) is None
    flip("encrypted/weights", offset)
    for path in "encrypted", "encrypted/weights":
        with pytest.raises(torchkem.DecryptionError, match="encrypted/weights: "):
            torchkem.verify(path, IDENTITY)
    assert "weights" in failure("verify -i key encrypted")


@pytest.mark.parametrize("keep", [lambda _: b"", lambda data: data[:9], lambda data: bytes(4096) + data[4096:]])
def test_verify_finds_a_file_that_no_longer_looks_encrypted(keep):
    command("encrypt -i key -o encrypted plain")
    (file := Path("encrypted/model.safetensors")).write_bytes(keep(file.read_bytes()))
    with pytest.raises(torchkem.CorruptFileError, match=r"model\.safetensors"):
        torchkem.verify("encrypted", IDENTITY)


def test_urls_at_both_ends(tmp_path):
    url, fs = f"memory://{tmp_path.name}/a[1]", fsspec.filesystem("memory")
    command(f"encrypt -i key -o {url} plain"), command(f"verify -i key {url}")
    command(f"decrypt -i key -o opened {url}")
    assert tree_of("opened") == tree_of("plain")
    assert "never replaces anything" in failure(f"encrypt -i key -o {url} plain")
    assert "no identity" in failure(f"decrypt -i other -o {url}-new {url}")
    assert fs.find(f"{url}-new") == []

    fs.pipe_file(f"{url}/../outside", b"")
    assert "is neither" in failure(f"decrypt -i key -o second {url}")
    fs.pipe_file(f"{url}/.torchkem-unfinished", b""), fs.rm_file(f"{url}/../outside")
    assert "never finished" in failure(f"verify -i key {url}")


def test_identities_from_the_environment(monkeypatch, capsys):
    with pytest.raises(torchkem.InvalidKeyError, match="set TORCHKEM_IDENTITY_FILE"):
        torchkem.Identity.from_env()
    monkeypatch.setenv("TORCHKEM_IDENTITY", f"\ufeff# mine\r\n\r\n {OTHER.secret_text().lower()}\r\n")
    monkeypatch.setenv("TORCHKEM_IDENTITY_FILE", "key")
    assert [one.recipient for one in torchkem.Identity.from_env()] == [OTHER.recipient, RECIPIENT]

    monkeypatch.setenv("TORCHKEM_IDENTITY", "")
    command("encrypt -o mine plain"), command("verify mine"), command("inspect mine/model.safetensors")
    assert "tensors: 1" in capsys.readouterr().out
    command(f"encrypt -r {OTHER.recipient} -o theirs plain")
    assert "no identity given" in failure("verify theirs")
    assert "no identity given" in failure("verify -i other mine")

    for name, value in (
        ("TORCHKEM_IDENTITY_FILE", IDENTITY.secret_text()),
        ("TORCHKEM_IDENTITY", OTHER.secret_text()[:-1]),
    ):
        monkeypatch.setenv(name, value)
        assert name in (message := failure("verify mine")) and value[-20:] not in message
        monkeypatch.delenv(name)
