"""The `torchkem` command."""

import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, saved, stored_state
from folders import failure

import torchkem
from torchkem.cli import main

COMMAND = [sys.executable, "-m", "torchkem"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key")
    Path("public").write_text(f"{RECIPIENT}\n")
    Path("plain").write_bytes(b"weights")
    Path("a.age").write_bytes(saved(stored_state()))


def test_keygen_encrypt_decrypt(capsys):
    main(["keygen", "-o", "new", "--scheme", "ML-KEM-768"])
    public = capsys.readouterr().err.removeprefix("Public key: ").strip()
    main(["encrypt", "-r", public, "-o", "b.age", "plain"])
    main(["decrypt", "-i", "key", "-i", "new", "-o", "opened", "b.age"])

    assert Path("opened").read_bytes() == b"weights"
    assert Path("opened").stat().st_mode & 0o777 == Path("new").stat().st_mode & 0o777 == 0o600


def test_keygen_to_standard_output(capsys):
    main(["keygen"])
    output = capsys.readouterr()
    assert str(torchkem.Identity.parse(output.out).recipient) in output.err


def test_a_pipeline_of_real_processes():
    plain = bytes(range(256)) * 20_000
    sealed = subprocess.run([*COMMAND, "encrypt", "-R", "public"], input=plain, capture_output=True, check=True)
    opened = subprocess.run([*COMMAND, "decrypt", "-i", "key"], input=sealed.stdout, capture_output=True, check=True)
    cut = subprocess.run([*COMMAND, "decrypt", "-i", "key"], input=sealed.stdout[:-1], capture_output=True)

    assert (opened.stdout, opened.stderr, sealed.stderr) == (plain, b"", b"")
    assert (cut.returncode, cut.stderr.count(b"\n")) == (1, 1)
    assert len(cut.stdout) < len(plain)
    assert plain.startswith(cut.stdout)


def test_a_terminal_gets_a_bar_and_no_binary(monkeypatch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        patch.setattr(sys, "stdout", stream)
        main(["encrypt", "-i", "key", "-o", "b.age", "plain"])
        assert "not written to a terminal" in failure("decrypt -i key b.age")
        assert b"encrypting" in os.read(screen, 4096)
    os.close(screen)


def test_inspect(capsys):
    Path("b.age").write_bytes(saved({"evil\x1b[2J": torch.ones(2, 3)}, [RECIPIENT] * 2, metadata={"note": "a\nb"}))
    main(["inspect", "b.age"])
    main(["inspect", "-i", "key", "b.age"])
    assert capsys.readouterr().out.splitlines() == [
        "recipients: 2 of x-wing",
        "Give -i KEY_FILE to list the tensors.",
        "recipients: 2 of x-wing",
        r"metadata: note = a\nb",
        "tensors: 1, in 24 bytes",
        r"  evil\x1b[2J  F32   [2, 3]",
    ]
    main(["inspect", "-i", "key", "a.age"])
    assert "BF16  [130, 256]  tied to model.embed.weight" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("keygen -o key", "never overwritten"),
        ("keygen -o new --scheme rsa", "no scheme 'rsa'"),
        ("encrypt -R public -o key plain", "key file, which is never overwritten"),
        ("encrypt -R public -o public plain", "key file, which is never overwritten"),
        ("decrypt -i key -o key a.age", "key file, which is never overwritten"),
        ("encrypt -R public -o plain plain", "both the input and the output"),
        ("encrypt -o new plain", "nobody to encrypt to"),
        ("encrypt -r public -o new plain", "use -R"),
        ("encrypt -R key -o new plain", "key, line 3: this is a secret key"),
        ("encrypt -R public -o new missing", "missing: No such file"),
        ("encrypt -R public -o missing/new plain", "No such file"),
        ("decrypt -i public -o new a.age", "this is a public key"),
        ("decrypt -i a.age -o new key", "encrypted file, not a key"),
        ("decrypt -i key -o new plain", "not an age file"),
        ("inspect .", "Is a directory"),
    ],
)
def test_mistakes_get_one_line_and_lose_nothing(command, words):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert words in failure(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_decryption_leaves_no_output_and_keeps_an_old_one():
    data = bytearray(saved(torch.ones(3_000_000)))
    data[9_000_000] ^= 1
    Path("a.age").write_bytes(data)
    for output in ("new", "plain"):
        assert "not authentic" in failure(f"decrypt -i key -o {output} a.age")
    assert sorted(os.listdir()) == ["a.age", "key", "plain", "public"]
    assert Path("plain").read_bytes() == b"weights"


def test_a_wrong_flag_is_one_line_too(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["decrypt", "a.age"])
    assert capsys.readouterr().err.count("\n") == 1
