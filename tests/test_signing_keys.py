"""SigningKey and VerifyingKey, and their files."""

import io
import pickle
import shutil
from pathlib import Path

import pem_files
import pytest
from checkpoints import IDENTITY, RECIPIENT, saved
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa
from folders import command, failure
from signing import SIGNER, STRANGER, TRUSTED
from test_age_peer import run

import torchkem
from torchkem import InvalidKeyError, SigningKey, VerifyingKey

DER, PKCS8 = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
SEED = SIGNER._key.private_bytes_raw()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def private(inner, *more):
    return pem_files.private("ml-dsa-65", inner, *more, version=len(more))


def test_new_keys_differ_and_come_back_from_files_and_pickles():
    key = SigningKey.generate()
    assert len({key.verifying_key, SigningKey.generate().verifying_key}) == 2
    key.save("secret"), key.verifying_key.save("public")
    assert Path("secret").stat().st_mode & 0o777 == 0o600
    assert Path("public").stat().st_mode & 0o444 == 0o444
    secrets = SigningKey.load("secret"), SigningKey.parse(key.secret_text()), pickle.loads(pickle.dumps(key))
    assert {one.secret_text() for one in secrets} == {key.secret_text()}
    public = key.verifying_key
    assert {VerifyingKey.load("public"), VerifyingKey.parse(str(public)), pickle.loads(pickle.dumps(public))} == {
        public
    }


def test_a_key_file_is_never_overwritten():
    SIGNER.save("secret"), TRUSTED.save("public")
    Path("der").write_bytes(SIGNER._key.private_bytes(DER, PKCS8, serialization.NoEncryption()))
    for name in ("secret", "public", "der"):
        for key in (STRANGER, STRANGER.verifying_key):
            with pytest.raises(FileExistsError):
                key.save(name)
        with pytest.raises(ValueError, match="never overwritten"):
            torchkem.save(1, name, RECIPIENT)


def test_the_secret_shows_in_no_text_or_error():
    body = SIGNER.secret_text().splitlines()[1]
    assert body not in f"{SIGNER} {SIGNER!r}" and SEED.hex() not in repr(SIGNER)
    for call in (SigningKey.load, VerifyingKey.load, VerifyingKey.parse, lambda text: saved(1, signer=text)):
        with pytest.raises((InvalidKeyError, TypeError)) as caught:
            call(SIGNER.secret_text())
        assert body not in str(caught.value)


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n# d\xe9ploiement\n\n{text}\n\n".encode("latin-1"),
        lambda text: text.replace("KEY", "key").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(spell):
    assert SigningKey.load(io.BytesIO(spell(SIGNER.secret_text()))).verifying_key == TRUSTED
    both = io.BytesIO(spell(f"{TRUSTED}# the next one\n{STRANGER.verifying_key}"))
    assert VerifyingKey.load_all(both) == [TRUSTED, STRANGER.verifying_key]


def test_a_passphrase():
    locked = SIGNER._key.private_bytes(DER, PKCS8, serialization.BestAvailableEncryption(b"right"))
    assert SigningKey.load(io.BytesIO(locked), lambda: "right").verifying_key == TRUSTED
    for passphrase, words in [(None, "Pass it as passphrase="), ("wrong", "passphrase is wrong")]:
        with pytest.raises(InvalidKeyError, match=words):
            SigningKey.load(io.BytesIO(locked), passphrase)


def test_refusals_name_the_cause():
    def der(key):
        return key.private_bytes(DER, PKCS8, serialization.NoEncryption())

    seed, octets = pem_files.tlv(0x80, SEED), pem_files.octets
    for kind, data, words in [
        (SigningKey, str(TRUSTED).encode(), "public key, which cannot sign"),
        (SigningKey, der(mldsa.MLDSA44PrivateKey.generate()), "44 or 87, not ML-DSA-65"),
        (SigningKey, der(ed25519.Ed25519PrivateKey.generate()), "Ed25519.*--scheme ml-dsa-65"),
        (SigningKey, pem_files.private_forms("ml-kem-768")["seed"], "a key for encryption"),
        (SigningKey, IDENTITY.secret_text().encode(), "an age key"),
        (SigningKey, private(octets(bytes(4032))), "only its expanded form"),
        (SigningKey, private(pem_files.sequence(octets(SEED), octets(bytes(4032)))), "does not match"),
        (SigningKey, private(seed, pem_files.tlv(0x81, bytes(1953))), "does not match"),
        (SigningKey, private(pem_files.tlv(0x80, SEED[1:])), "31 bytes"),
        (VerifyingKey, private(seed), "secret key, where a public one"),
        (VerifyingKey, f"{TRUSTED}{SIGNER.secret_text()}".encode(), "secret key, where a public one"),
        (VerifyingKey, f"{TRUSTED}{TRUSTED}".encode(), "2 keys"),
        (VerifyingKey, f"{TRUSTED}{str(TRUSTED)[:-40]}".encode(), "cut short"),
        (VerifyingKey, b"ssh-ed25519 AAAA", r"SSH key\. Make a signing key"),
        (VerifyingKey, b"", "empty"),
    ]:
        with pytest.raises(InvalidKeyError, match=words):
            kind.load(io.BytesIO(data))


def test_keygen(capsys):
    command("keygen --scheme ML-DSA-65 -o secret")
    public = capsys.readouterr().out
    assert public == str(SigningKey.load("secret").verifying_key)
    command("keygen --scheme ml-dsa-65 -y secret")
    assert capsys.readouterr().out == public
    assert "--scheme ml-dsa-65" in failure("keygen -y secret")


def test_both_ways_with_openssl():
    if not shutil.which("openssl") or b"ML-DSA" not in run("openssl", "list", "-key-managers"):
        pytest.skip("needs OpenSSL 3.5 or newer")
    assert run("openssl", "pkey", "-pubout", data=SIGNER.secret_text().encode()).decode() == str(TRUSTED)
    for form in ("seed-priv", "seed-only"):
        theirs = run("openssl", "genpkey", "-algorithm", "ML-DSA-65", "-provparam", f"ml-dsa.output_formats={form}")
        public = run("openssl", "pkey", "-pubout", "-text", data=theirs)
        assert SigningKey.load(io.BytesIO(theirs)).verifying_key == VerifyingKey.load(io.BytesIO(public))


@pytest.mark.parametrize("kind", [torchkem.SigningKey, torchkem.VerifyingKey])
def test_a_keys_text_must_be_a_str(kind):
    with pytest.raises(TypeError, match="must be a str, got bytes"):
        kind.parse(b"-----")
