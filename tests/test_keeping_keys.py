"""No write replaces a key file, leaves a key open to others without a word, or leaves plaintext behind."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dcp_support
import pem_files
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, saved
from reference import age

import torchkem
from torchkem import signals
from torchkem.cli import main

SECRET, DER = IDENTITY.secret_text(), pem_files.private_forms("ml-kem-768")["seed"]
KEY_FILES = {
    "age": IDENTITY._file_text().encode(),
    "UTF-16": IDENTITY._file_text().encode("utf-16"),
    "lower case, with a mark": f"\ufeff{SECRET.lower()}\r\n".encode(),
    "with a space of no width": f"{SECRET[:2]}\u200b{SECRET[2:]}".encode(),
    "CR": f"# mine\r{SECRET}\r".encode(),
    "indented": f"{' ' * 20}{SECRET}".encode(),
    "after many comments": ("# a comment\n" * 100_000 + SECRET).encode(),
    "public": f"{RECIPIENT}\n".encode(),
    "as keygen prints it": f"Public key: {RECIPIENT}\n".encode(),
    "PEM": pem_files.pem(DER),
    "PEM in a setting": b'KEY="' + pem_files.pem(DER) + b'"',
    "DER": DER,
    "DER under a passphrase": pem_files.protected(DER, pem_files.pbkdf2(1)),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key")


@pytest.mark.parametrize("kind", KEY_FILES)
def test_nothing_replaces_a_key_file(kind):
    path = Path("dcp-index.age")
    path.write_bytes(KEY_FILES[kind])
    Path("link").symlink_to(path)

    for name in (path, str(path.absolute()), "link"):
        with pytest.raises(ValueError, match="is a key file, which is never overwritten"):
            torchkem.save(1, name, RECIPIENT)
        with pytest.raises(SystemExit, match="is a key file, which is never overwritten"):
            main(["encrypt", "-i", "key", "-o", str(name), "key"])
    with pytest.raises(ValueError, match="is a key file, which is never overwritten"):
        dcp_support.save({"step": 1}, ".")
    assert path.read_bytes() == KEY_FILES[kind]


@pytest.mark.parametrize("form", [bytes, age.armored])
def test_nor_one_under_a_passphrase(form):
    os.mkdir("keys")
    (path := Path("keys/key.age")).write_bytes(data := form(age.encrypt_to(age.scrypt_stanza, SECRET.encode())))
    with pytest.raises(ValueError, match="may be a key file, which is never overwritten"):
        torchkem.save(1, path, RECIPIENT)
    for name in (path, "keys"):  # which would lock the key inside itself
        with pytest.raises(ValueError, match="is a key file, which is never overwritten"):
            torchkem.rekey(name, torchkem.Identity.from_passphrase(age.PASSPHRASE), RECIPIENT)
    assert (os.listdir("keys"), path.read_bytes()) == (["key.age"], data)


def test_other_files_are_replaced():
    for old in (b"", b"notes about age-secret-key files", saved(SECRET), age.armored(saved(SECRET)), bytes(20 << 20)):
        Path("a.age").write_bytes(old)
        torchkem.save("new", "a.age", RECIPIENT)
        assert torchkem.load("a.age", IDENTITY) == "new"


def redirected(monkeypatch, *arguments):
    """The mode that the command's standard output is left with."""
    with open("out", "w") as file, monkeypatch.context() as patch:
        os.chmod("out", 0o664)
        patch.setattr(sys, "stdout", file)
        main(arguments)
    return os.stat("out").st_mode & 0o777


@pytest.mark.parametrize("form", ["age", "pem"])
def test_a_redirected_secret_key_is_private_and_a_public_one_is_not(form, monkeypatch, capsys):
    assert redirected(monkeypatch, "keygen", "--format", form) == 0o600
    assert "warning" not in capsys.readouterr().err
    os.rename("out", "new")
    assert redirected(monkeypatch, "keygen", "--format", form, "-y", "new") == 0o664


@pytest.mark.parametrize("fchmod", [lambda *_: None, lambda *_: os.stat("/no/such/file")], ids=["ignored", "refused"])
def test_a_file_system_without_modes_gets_a_warning(monkeypatch, capsys, fchmod):
    create = os.open
    monkeypatch.setattr(os, "fchmod", fchmod)
    monkeypatch.setattr(os, "open", lambda path, flags, *_: (create(path, flags), os.chmod(path, 0o755))[0])

    redirected(monkeypatch, "keygen")
    main(["keygen", "-o", "new"])
    assert capsys.readouterr().err.count("torchkem: warning: other users can read this key file") == 2
    with pytest.warns(UserWarning, match="other users can read") as caught:
        IDENTITY.save("newer")
    assert caught[0].filename == __file__


def test_the_command_warns_of_a_research_scheme_in_one_line(capsys):
    main(["keygen", "--scheme", "saber", "-o", "new"])
    warning, public = capsys.readouterr().err.splitlines()
    assert warning.startswith("torchkem: warning: saber is a research scheme")
    assert public.startswith("Public key: ")


# One interpreter forks a command for each signal, since starting one takes seconds.
DECRYPT_AND_SIGNAL = """
import os, resource, signal, sys, torch
from torchkem.cli import main
torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.O_TMPFILE = os.O_DIRECTORY  # what a kernel without them sees
signal.signal(signal.SIGINT, signal.default_int_handler)
data = open("a.age", "rb").read()
for number, handler in [(int(word), signal.SIG_DFL) for word in sys.argv[1:]] + [(signal.SIGHUP, signal.SIG_IGN)]:
    source, sink = os.pipe()
    if not (child := os.fork()):
        sys.stdin, _ = open(source), os.close(sink)
        if number != signal.SIGINT:
            signal.signal(number, handler)
        main(["decrypt", "-i", "key", "-o", "out/plain"])
        sys.exit()
    os.close(source)
    with open(sink, "wb") as pipe:
        pipe.write(data[:-100]), pipe.flush()
        assert os.path.getsize("out/" + os.listdir("out")[0])
        os.kill(child, number)
        if handler == signal.SIG_IGN:
            pipe.write(data[-100:])
    status = os.waitpid(child, 0)[1]
    print(os.waitstatus_to_exitcode(status), *os.listdir("out"), flush=True)
"""


@pytest.mark.long
def test_a_signal_leaves_no_plaintext_and_keeps_its_exit_status():
    Path("a.age").write_bytes(saved(torch.ones(1_200_000)))
    os.mkdir("out")
    names = "TERM HUP QUIT USR1 USR2 ALRM XCPU RTMIN INT"
    numbers = [getattr(signal, f"SIG{name}") for name in names.split()]
    command = [sys.executable, "-c", DECRYPT_AND_SIGNAL, *(str(int(number)) for number in numbers)]

    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.splitlines()

    assert lines == [*(str(-number) for number in numbers[:-1]), "130", "0 plain"]


def test_the_command_gives_the_handlers_back_and_runs_on_any_thread():
    before = list(map(signal.getsignal, signals.FATAL))
    main(["keygen", "-o", "first"])
    (thread := threading.Thread(target=main, args=(["keygen", "-o", "second"],))).start()
    thread.join()
    assert list(map(signal.getsignal, signals.FATAL)) == before
    assert sorted(os.listdir()) == ["first", "key", "second"]


def test_a_public_keys_file_is_for_others_to_read(tmp_path):
    secret, public, other = (tmp_path / name for name in ("secret", "public", "other"))
    main(["keygen", "-o", str(secret)])
    main(["keygen", "-y", str(secret), "-o", str(public)])
    other.touch()
    assert (secret.stat().st_mode & 0o777, public.stat().st_mode) == (0o600, other.stat().st_mode)
