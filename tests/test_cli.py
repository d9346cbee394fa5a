"""The `torchkem` command."""

import fcntl
import io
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
from reference import age
from test_age_peer import run

import torchkem
from torchkem.age import bech32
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


@pytest.mark.long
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


def test_keys_from_standard_input(monkeypatch, capsys):
    main(["keygen", "--format", "pem", "-o", "pem"])
    public_pem = capsys.readouterr().out
    for line, name, output in [
        ("encrypt -R - -o b.age plain", "public", ""),
        ("rekey -i key -R - b.age", "public", ""),
        ("decrypt -i - b.age", "key", "weights"),
        ("keygen -y -", "key", f"{RECIPIENT}\n"),
        ("keygen -y", "key", f"{RECIPIENT}\n"),
        ("keygen --format pem -y -", "pem", public_pem),
    ]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        main(line.split())
        assert capsys.readouterr() == (output, "")


@pytest.mark.parametrize(
    ("stream", "refused", "allowed"),
    [
        (
            "stdin",
            ["decrypt -i key", "decrypt -i - a.age", "encrypt -i key -o new", "keygen -y"],
            "verify -i key a.age",
        ),
        ("stdout", ["keygen", "decrypt -i key a.age", "inspect a.age", "info"], "keygen --format pem -o new"),
    ],
)
def test_a_closed_stream_is_an_error_only_where_it_is_needed(monkeypatch, stream, refused, allowed):
    monkeypatch.setattr(sys, stream, None)
    for line in refused:
        assert f"standard {stream[3:]}put is closed" in failure(line)
    assert not Path("new").exists()
    main(allowed.split())


def test_with_standard_error_closed_no_message_joins_the_data():
    done = subprocess.run([*COMMAND, "keygen"], stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2), check=True)
    assert b"Public key" not in done.stdout
    assert torchkem.Identity.parse(done.stdout.decode()).scheme == "x-wing"


def test_a_classic_key_beside_ours_decrypts_and_is_not_encrypted_to(capsys):
    Path("old").write_text(bech32.encode("age-secret-key-", age.CLASSIC_SECRET).upper() + "\n")
    Path("both").write_text(Path("old").read_text() + Path("key").read_text())
    Path("old.age").write_bytes(age.armored(age.encrypt_to(age.x25519_stanza, b"weights")))

    for line in ["decrypt -i both old.age", "encrypt -i both -o b.age plain", "inspect b.age", "keygen -y both"]:
        main(line.split())

    output = capsys.readouterr()
    assert output.out == f"weightsrecipients: 1 of x-wing\nGive -i KEY_FILE to list the tensors.\n{RECIPIENT}\n"
    assert output.err.count("1 of the keys are left out") == 2
    assert "not post-quantum" in failure("encrypt -i old -o c.age plain")


def typing(command, *answers):
    """Runs it at a terminal of its own, and answers each prompt."""
    screen, terminal = pty.openpty()
    controlling = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY)}
    with subprocess.Popen(command, stdin=terminal, stderr=terminal, **controlling) as process:
        os.close(terminal)
        for answer in answers:
            seen = b""
            while b"assphrase" not in seen or not seen.rstrip().endswith(b":"):
                seen += os.read(screen, 4096)
            os.write(screen, answer + b"\n")
    os.close(screen)
    assert process.returncode == 0


def test_passphrases_that_age_was_given_are_asked_for_at_the_terminal():
    run("age", "--version")
    typing(["age", "-p", "-o", "key.age", "key"], age.PASSPHRASE, age.PASSPHRASE)
    Path("b.age").write_bytes(age.encrypt_to(age.scrypt_stanza, b"weights"))

    typing([*COMMAND, "rekey", "-i", "key.age", "-p", "-R", "public", "b.age"], age.PASSPHRASE, age.PASSPHRASE)

    assert run("age", "-d", "-i", "key", "b.age") == b"weights"
    detached = subprocess.run(
        [*COMMAND, "verify", "-i", "key.age"], input=b"", capture_output=True, start_new_session=True
    )
    assert b"key.age needs a passphrase, which must be typed at a terminal" in detached.stderr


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
        ("inspect .", "is a folder"),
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


@pytest.mark.parametrize("line", ["decrypt a.age", "decrypt -i -", "encrypt -R - -R - plain", "verify -i /dev/stdin"])
def test_a_wrong_flag_is_one_line_too(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert capsys.readouterr().err.count("\n") == 1
