"""What age writes besides post-quantum files, and the verdict that each malformed file must get."""

import hashlib
import io
import pickle
import subprocess
import zlib

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, loaded, saved
from hypothesis import given
from hypothesis import strategies as st
from reference import age
from support import SHARED, row, seeded
from test_age_peer import KEY, run

import torchkem
from torchkem import CorruptFileError, Identity, InvalidKeyError, WrongKeyError
from torchkem.age import armor, bech32

VECTORS = sorted(path for path in (SHARED / "vectors/age").glob("*") if not path.suffix)
CLASSIC = Identity.parse(bech32.encode("age-secret-key-", age.CLASSIC_SECRET))
EVERY_KIND = [IDENTITY, CLASSIC, Identity.from_passphrase(age.PASSPHRASE)]


def verdict(data, identities):
    """The plaintext or the error's type, which a file and a pipe must agree on."""
    found = []
    for file in (io.BytesIO(data), Trickle(data, 1 << 20)):
        try:
            with torchkem.open(file, identities=identities) as plain:
                found.append(plain.read())
        except torchkem.DecryptionError as error:
            found.append(type(error))
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.name)
def test_the_conformance_set(path):
    head, _, data = path.read_bytes().partition(b"\n\n")
    pairs = [line.split(": ", 1) for line in head.decode().splitlines()]
    makers, fields = {"identity": Identity.parse, "passphrase": Identity.from_passphrase}, dict(pairs)
    identities = [makers[key](value) for key, value in pairs if key in makers] or EVERY_KIND

    found = verdict(zlib.decompress(data) if "compressed" in fields else data, identities)

    if fields["expect"] == "success":
        assert hashlib.sha256(found).hexdigest() == fields["payload"]
    else:
        assert found is (WrongKeyError if fields["expect"] == "no match" else CorruptFileError)


def replacing(old, new):
    return lambda text: text.replace(old, new, 1)


CLASSIC_FILE, LOCKED_FILE = age.encrypt_to(age.x25519_stanza, b"age"), age.encrypt_to(age.scrypt_stanza, b"age")
STANZAS = {
    "a classic key": (age.x25519_stanza, bytes, b"age"),
    "beside other kinds": (age.x25519_stanza, lambda text: b"-> grease\n\n" + text, b"age"),
    "x25519 in lower case": (age.x25519_stanza, replacing(b"X25519", b"x25519"), WrongKeyError),
    "a second argument": (age.x25519_stanza, replacing(b"\n", b" 1234\n"), CorruptFileError),
    "a long file key": (lambda key: age.x25519_stanza(key + b"long"), bytes, CorruptFileError),
    "a passphrase": (age.scrypt_stanza, bytes, b"age"),
    "a passphrase beside a key": (lambda key: age.scrypt_stanza(key) + age.x25519_stanza(key), bytes, CorruptFileError),
    "a passphrase after a key": (lambda key: age.x25519_stanza(key) + age.scrypt_stanza(key), bytes, CorruptFileError),
    **{
        f"a work factor of '{factor}'": (
            age.scrypt_stanza,
            replacing(b" 4\n", f"{factor}\n".encode()),
            CorruptFileError,
        )
        for factor in ["", " +4", " 4a", " 4 4", " 4 4 4", " 21", " 23", " 99"]
    },
}


@pytest.mark.parametrize("case", STANZAS)
def test_stanzas_under_a_good_mac(case):
    stanza, edit, expected = STANZAS[case]
    assert verdict(age.encrypt_to(lambda key: edit(stanza(key)), b"age"), EVERY_KIND) == expected


def test_the_limit_on_the_work_factor_is_named():
    with pytest.raises(CorruptFileError, match="work factor is 21, over the limit of 20"):
        loaded(LOCKED_FILE.replace(b" 4\n", b" 21\n", 1), EVERY_KIND)


ARMORED = age.armored(age.encrypt(RECIPIENT._key.data, [bytes(41)]))
BEGIN, FIRST, *_, LAST, END = ARMORED.splitlines(keepends=True)
ARMOR_EDITS = {
    "none": bytes,
    "some CRLF": lambda text: text.replace(b"\n", b"\r\n", 3),
    "CR alone": lambda text: text.replace(b"\n", b"\r"),
    "blank lines around": lambda text: b"\n \r\n" + text + b"\n\t\n",
    "text before": lambda text: b"garbage\n" + text,
    "text after": lambda text: text + b"garbage\n",
    "twice": lambda text: text * 2,
    "too many blank lines after": lambda text: text + b"\n" * 2000,
    "too many blank lines before": lambda text: b"\n" * 2000 + text,
    "PEM headers": replacing(BEGIN, BEGIN + b"Version: 1\n\n"),
    "an indented line": replacing(FIRST, b" " + FIRST),
    "a star in the last line": replacing(LAST, b"*" + LAST[1:]),
    "no padding": replacing(b"=", b""),
    "padding too early": replacing(FIRST, FIRST[:-3] + b"==\n"),
    "a blank last line": replacing(END, b"\n" + END),
    "no END": replacing(END, b""),
    "a spaced END": replacing(b"-----END", b"----- END"),
    "END on the last line": replacing(LAST, LAST.strip()),
}


@pytest.mark.parametrize("edit", ARMOR_EDITS)
def test_armor_gets_the_verdict_of_the_age_command(edit):
    data = ARMOR_EDITS[edit](ARMORED)
    assert (data != ARMORED) == (edit != "none")
    try:
        expected = run("age", "-d", "-i", KEY, data=data)
    except subprocess.CalledProcessError:
        expected = CorruptFileError
    assert verdict(data, IDENTITY) == expected


def test_armor_as_windows_saves_it():
    text = ARMORED.decode().replace("\n", "\r\n")
    assert verdict(text.encode("utf-8-sig"), IDENTITY) == bytes(41)
    with pytest.raises(CorruptFileError, match="saved as UTF-16"):
        loaded(text.encode("utf-16"))


@given(st.integers(1, 2), st.sampled_from([-49, -48, -2, -1, 0, 1, 47, 48]), st.sampled_from([b"\n", b"\r\n"]))
def test_armor_that_ends_near_a_block(blocks, beyond, newline):
    size = blocks * armor._BLOCK_BYTES + beyond
    overhead = len(age.encrypt(RECIPIENT._key.data, age.split(bytes(size - 2000)))) - (size - 2000)
    plain = seeded("armor", size - overhead).numpy().tobytes()
    assert len(data := age.encrypt(RECIPIENT._key.data, age.split(plain))) == size
    assert verdict(age.armored(data).replace(b"\n", newline, 20_000), IDENTITY) == plain


@pytest.mark.also_simulated
def test_every_reader_takes_armor(tmp_path, device):
    state = {name: seeded(name, 700_001) for name in "abc"}
    (path := tmp_path / "model.safetensors").write_bytes(text := age.armored(saved(state)))

    assert_same(torchkem.load(path, IDENTITY, device=device), state)
    assert_same(torchkem.unseal(row(text).to(device), IDENTITY), state)
    with torchkem.safe_open(path, IDENTITY, device=device) as file:
        assert_same({name: file.get_tensor(name) for name in "cab"}, {name: state[name] for name in "cab"})
    with pytest.raises(CorruptFileError, match="armor is cut short"):
        loaded(text[:-1000])


def test_protect_reads_armor(tmp_path):
    torch.save({"a": torch.ones(3)}, plain := io.BytesIO())
    (tmp_path / "a.pt").write_bytes(text := run("age", "-a", "-r", RECIPIENT, data=plain.getvalue()))
    with torchkem.protect(tmp_path, identities=IDENTITY):
        for file in (tmp_path / "a.pt", io.BytesIO(text)):
            assert torch.load(file)["a"].tolist() == [1, 1, 1]


def test_rekey_moves_a_folder_of_older_files_to_a_post_quantum_key(tmp_path):
    run("age-keygen", "-o", tmp_path / "old.key")
    public = run("age-keygen", "-y", tmp_path / "old.key").decode().strip()
    (folder := tmp_path / "model").mkdir()
    run("age", "-r", public, "-o", folder / "classic", data=b"age")
    run("age", "-r", public, "-a", "-o", folder / "armored", data=b"age")
    (folder / "locked").write_bytes(LOCKED_FILE)
    (alone := tmp_path / "alone").write_bytes(age.armored(LOCKED_FILE))
    old = [Identity.load(tmp_path / "old.key"), Identity.from_passphrase(age.PASSPHRASE.decode())]

    torchkem.rekey(folder, old, RECIPIENT)
    torchkem.rekey(alone, old, RECIPIENT)

    for path in (alone, *folder.iterdir()):
        assert run("age", "-d", "-i", KEY, path) == b"age"
        assert verdict(path.read_bytes(), old) is WrongKeyError


@pytest.mark.parametrize(
    ("identity", "data"), [(CLASSIC, CLASSIC_FILE), (EVERY_KIND[2], LOCKED_FILE)], ids=["X25519", "scrypt"]
)
def test_nothing_is_encrypted_to_a_classic_identity_and_it_hides_its_secret(identity, data):
    with pytest.raises(InvalidKeyError, match=r"not post-quantum.*age-keygen -pq"):
        saved(0, identity.recipient)
    assert repr(identity) == f"<Identity {identity.scheme}>"
    assert verdict(data, pickle.loads(pickle.dumps(identity))) == b"age"


def test_a_classic_key_saves_as_age_reads_it(tmp_path):
    CLASSIC.save(tmp_path / "key")
    assert run("age", "-d", "-i", tmp_path / "key", data=CLASSIC_FILE) == b"age"


def test_the_missing_kind_of_identity_is_named():
    for data, words in [(LOCKED_FILE, r"passphrase.*Identity\.from_passphrase"), (CLASSIC_FILE, "classic X25519")]:
        with pytest.raises(WrongKeyError, match=words):
            loaded(data)
    with pytest.raises(InvalidKeyError, match="empty"):
        Identity.from_passphrase("")
    with pytest.raises(TypeError, match="str or bytes"):
        Identity.from_passphrase(None)
