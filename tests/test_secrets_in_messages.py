"""A secret key in any argument of any call is refused or used, and never repeated."""

import io
import os
import re
import traceback
from pathlib import Path

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, saved
from support import row

import torchkem
from torchkem import Identity, Recipient, dcp
from torchkem.age import bech32
from torchkem.cli import main
from torchkem.key_files import new_key_pems

SECRET, OTHER = IDENTITY.secret_text(), Identity.generate("ml-kem-768").secret_text()
PEM = new_key_pems("ml-kem-768")[0]
BODY = "".join(PEM.splitlines()[1:-1])
TEXTS = {
    "key": SECRET,
    "lower case": SECRET.lower(),
    "in quotes": f'"{SECRET}"',
    "in a setting": f"KEY={SECRET}",
    "cut short": SECRET[:50],
    "mistyped": SECRET[:22] + "O" + SECRET[23:],
    "file": IDENTITY._file_text(),
    "Windows file": "\ufeff" + IDENTITY._file_text().replace("\n", "\r\n"),
    "other scheme": OTHER,
    "classic": bech32.encode("age-secret-key-", IDENTITY._key.secret).upper(),
    "PEM": PEM,
    "PEM on one line": PEM.replace("\n", "\\n"),
    "PEM's base64": BODY,
}
VALUES = [convert(text) for text in TEXTS.values() for convert in (str, str.encode, Path)]
VALUES += [SECRET.encode("utf-16"), IDENTITY._key.secret, row(IDENTITY._key.secret), [SECRET]]
PARTS = [SECRET[30:46], OTHER[60:76], TEXTS["classic"][30:46], BODY[40:56]]
PARTS += [repr(IDENTITY._key.secret)[6:30], re.sub(r"\s", "", str(row(IDENTITY._key.secret)))[12:30]]

KEM, SUITE, ONES = torchkem.get("ml-kem-512"), torchkem.hpke.Suite("ml-kem-512"), torch.ones(4, dtype=torch.uint8)
KEYS = KEM.keygen()


def opened():
    return torchkem.safe_open("a.age", IDENTITY)


# Each call with good arguments, each of which is replaced in turn.
CALLS = [
    (torchkem.get, dict(name="saber", engine="auto")),
    (KEM.engines, dict(device="cpu")),
    (KEM.keygen, dict(batch=(), device="cpu", coins=None)),
    (KEM.encaps, dict(public_key=KEYS.public_key, batch=None, coins=None)),
    (KEM.decaps, dict(secret_key=KEYS.secret_key, ciphertext=KEM.encaps(KEYS.public_key).ciphertext)),
    (KEM.decapsulator, dict(secret_key=KEYS.secret_key)),
    (torchkem.convolve, dict(a=ONES, b=ONES, q=7, ring="cyclic", engine="auto", b_bound=1)),
    (torchkem.matmul, dict(a=ONES, b=ONES, q=7, engine="auto")),
    (torchkem.hpke.Suite, dict(kem="x-wing", kdf="shake256", aead="chacha20-poly1305")),
    (SUITE.seal, dict(public_key=KEYS.public_key, records=ONES, info=b"", aad=None, lengths=None)),
    (SUITE.open, dict(secret_key=KEYS.secret_key, sealed=ONES)),
    (SUITE.request(KEYS.public_key, ONES).contexts.export, dict(context=b"", size=8)),
    (torchkem.hpke.pack, dict(messages=[b""], device="cpu")),
    (torchkem.hpke.ReplyWriter, dict(suite=SUITE, capacity=1, device="cpu", label=b"")),
    (torchkem.hpke.ReplyWriter(SUITE, 1).seal, dict(chunks=ONES, lengths=None, rows=None, last=False)),
    (Identity.generate, dict(scheme="x-wing")),
    (Identity.external, dict(recipient=RECIPIENT, decapsulate=bytes)),
    (Identity.parse, dict(text=SECRET)),
    (Recipient.parse, dict(text=str(RECIPIENT))),
    *((load, dict(path="key")) for load in (Identity.load, Identity.load_all)),
    *((load, dict(path="public")) for load in (Recipient.load, Recipient.load_all)),
    (IDENTITY.save, dict(path="new key")),
    (torchkem.load_key, dict(path="key.pem", password=None)),
    (torchkem.save, dict(state=1, file="b.age", recipients=RECIPIENT, metadata=None, storage_options=None)),
    (
        lambda file, staging: torchkem.async_save(1, file, RECIPIENT, staging=staging).result(),
        dict(file="b", staging="host"),
    ),
    (lambda file, to: torchkem.open(file, "wb", recipients=to).close(), dict(file="b.age", to=RECIPIENT)),
    (torchkem.open, dict(file="a.age", mode="rb", identities=IDENTITY)),
    (lambda key: torchkem.load("a.age", IDENTITY, into={"w": ONES, key: ONES if key else 0}), dict(key=None)),
    (lambda name: torchkem.load(f"memory://{name}" if isinstance(name, str) else "a.age", IDENTITY), dict(name=None)),
    (torchkem.seal, dict(state=1, recipients=RECIPIENT)),
    (lambda key: torchkem.seal({key: object()} if key else 1, RECIPIENT), dict(key=None)),
    (lambda key: torchkem.seal({"a": {key: object()}} if key else 1, RECIPIENT), dict(key=None)),
    (lambda key: torchkem.seal(1, RECIPIENT, metadata={key: 1} if key else {}), dict(key=None)),
    (torchkem.load, dict(file="a.age", identities=IDENTITY, device="cpu", into=None, storage_options=None)),
    (torchkem.unseal, dict(blob=row(saved(1)), identities=IDENTITY)),
    (torchkem.safe_open, dict(file="a.age", identities=IDENTITY, device="cpu", framework="pt", backend="mmap")),
    (lambda name: opened().get_tensor(name), dict(name="w")),
    (lambda directory, to: dcp.Writer(directory, to).prepare_local_plan(None), dict(directory="d", to=RECIPIENT)),
    (lambda directory: dcp.Reader(directory, IDENTITY) if directory else None, dict(directory=None)),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key")
    Path("public").write_text(f"{RECIPIENT}\n")
    Path("key.pem").write_text(PEM)
    Path("a.age").write_bytes(saved({"w": ONES}))
    yield
    assert not leaks(" ".join(map(str, tmp_path.rglob("*"))))


def leaks(text):
    text = re.sub(r"\s|\\x00", "", text).lower()
    return any(re.sub(r"\s", "", part).lower() in text for part in PARTS)


def report(error):
    """Also the errors that it was raised from, which a debugger or an error tracker shows."""
    return "".join(traceback.format_exception_only(error)) + (report(error.__context__) if error.__context__ else "")


@pytest.mark.parametrize(("call", "arguments"), CALLS, ids=[f"{call.__name__}({', '.join(a)})" for call, a in CALLS])
def test_the_library(call, arguments):
    call(**arguments)
    for name in arguments:
        for number, value in enumerate(VALUES):
            try:
                call(**arguments | {name: value})
            except Exception as error:
                assert not leaks(report(error)), (name, number)


COMMANDS = """
{}
decrypt -i {} a.age
decrypt --identity={} a.age
decrypt -i key a.age {}
decrypt -i key -o out {}
decrypt -i key -o {} a.age
encrypt -r {} -o out key
encrypt -R {} -o out key
inspect {}
inspect --storage-options {} a.age
keygen -o {}
keygen -y {}
keygen --format pem -y {}
keygen --format {}
keygen --scheme {}
info {}
""".strip().splitlines()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command(command, capsys):
    for text in TEXTS.values():
        for arguments in ([word.format(text) for word in command.split()], command.format(text).split()):
            with pytest.raises(SystemExit) as caught:
                main(arguments)
            assert "holds a secret key" in caught.value.code
            assert not leaks(caught.value.code + "".join(capsys.readouterr()))


def test_the_search_finds_a_repeated_key():
    assert all(leaks(f"No such file: {value!r}") for value in VALUES)


@pytest.mark.parametrize(
    "name", ["age-secret-key-1.txt", "age-plugin-torchkem-prod-2026", f"age-secret-key-1{'0f' * 30}", "private key\n"]
)
def test_a_file_may_be_named_after_a_key(name):
    IDENTITY.save(path := os.path.abspath(name))
    assert Identity.load(path).recipient == Identity.load(os.fsencode(path)).recipient == RECIPIENT


def test_inspect_hides_a_key_in_a_file(capsys):
    torchkem.save({SECRET: ONES}, file := io.BytesIO(), RECIPIENT, metadata={"key": PEM})
    Path("b.age").write_bytes(file.getvalue())
    main(["inspect", "-i", "key", "b.age"])
    assert not leaks(output := capsys.readouterr().out)
    assert output.count("<a secret key>") == 2
