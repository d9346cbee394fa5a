"""`load_key`, and `torchkem keygen --format pem`."""

import base64
import datetime
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pem_files as files
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, saved
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mlkem, rsa, x25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from pem_files import PASSWORD, load, octets, pem, private, sequence, tlv
from support import SHARED, as_bytes, row

import torchkem
from torchkem import InvalidKeyError, key_files
from torchkem.cli import main

PUBLIC_KEY_DIGESTS = {
    "ml-kem-512": "ffc9fa5738172cfddb0eb9d2431a06ecc555406f656f61a4ba238d98ae0c8a33",
    "ml-kem-768": "3bffa634e9932d4b3f4ddec363a051b45a406fb8baee7f2f9966fbaae719dec4",
    "ml-kem-1024": "39f05462eb92922eb6d297db633440a9c0b25fb1749c2b0413821309847bab30",
    "x-wing": "c9a3565ffde4f72b51661be391ee13e46378d7f06dd5c8bf5af9d2cfb5b8336b",
}
NAME = "ml-kem-512"
SEED, EK, DK = files.sample(NAME)
DER = files.private_forms(NAME)["seed"]
PEM, PUBLIC_PEM = pem(DER), pem(files.public(NAME, EK), "PUBLIC KEY")
LOCKED = files.protected_forms(DER)["sha256"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_is_sample(key, name=NAME, secret=True):
    assert key.kem.name == name
    assert hashlib.sha256(as_bytes(key.public_key)).hexdigest() == PUBLIC_KEY_DIGESTS[name]
    assert as_bytes(key.secret_key) == files.sample(name)[2] if secret else key.secret_key is None


def refusal(data, password=None):
    with pytest.raises(InvalidKeyError) as caught:
        load(data, password)
    return str(caught.value)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


@pytest.mark.parametrize("name", PUBLIC_KEY_DIGESTS)
def test_every_form_as_der_and_pem(name):
    for der in files.private_forms(name).values():
        assert_is_sample(load(der), name)
        assert_is_sample(load(pem(der)), name)
    der = files.public(name, files.sample(name)[1])
    assert_is_sample(load(der), name, secret=False)
    assert_is_sample(load(pem(der, "PUBLIC KEY")), name, secret=False)


def test_a_bare_seed_that_starts_like_another_form():
    for start in (b"\x80\x3e", b"\x04\x3e", b"\x30\x3e"):
        seed = start + SEED[2:]
        assert torch.equal(load(private(NAME, seed)).secret_key, torchkem.get(NAME).keygen(coins=row(seed)).secret_key)


@pytest.mark.parametrize("protection", files.protected_forms(DER))
def test_passphrases(protection):
    der = files.protected_forms(DER)[protection]
    assert_is_sample(load(der, PASSWORD))
    assert_is_sample(load(pem(der, "ENCRYPTED PRIVATE KEY"), PASSWORD.encode()))
    assert "Pass it as password=" in refusal(der)
    assert "line break" in refusal(der, PASSWORD + "\n")


def test_a_wrong_passphrase_says_so_also_when_the_padding_fits():
    assert {refusal(LOCKED, "x" * size) for size in range(3)} == {"the passphrase is wrong, or the key is damaged."}
    key = hashlib.pbkdf2_hmac("sha1", b"", files.SALT, 1, 32)
    assert "passphrase is wrong" in refusal(files.protected(bytes(86), files.pbkdf2(1), key), "")


def test_a_passphrase_that_is_not_needed_is_ignored():
    assert_is_sample(load(PEM, PASSWORD))


TEXT = PEM.decode()
AS_SAVED = {
    "CRLF": PEM.replace(b"\n", b"\r\n"),
    "UTF-8 with a mark": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "text around": "0 clé\n\n".encode() + PEM + b"\nseed:\n    00:01\n",
    "indented": b"  " + PEM.replace(b"\n", b" \n\n  "),
    "one line": PEM.replace(b"\n", b" "),
    "lower case": PEM.replace(b"PRIVATE KEY", b"private key"),
    "with its public key and a certificate": PUBLIC_PEM + pem(b"x", "CERTIFICATE") + PEM,
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_files_as_people_save_them(way):
    Path("key.pem").write_bytes(AS_SAVED[way])
    assert_is_sample(torchkem.load_key("key.pem"))


def test_paths_pipes_and_wrong_arguments():
    Path("key.pem").write_bytes(PEM)
    with torch.device("meta"):
        assert_is_sample(torchkem.load_key(Path("key.pem")))
    assert_is_sample(torchkem.load_key(Trickle(PEM, 7)))
    Path("key.pem").write_bytes(b"")
    for arguments, error, words in [
        (["key.pem"], InvalidKeyError, "key.pem: the file is empty"),
        (["missing.pem"], FileNotFoundError, "missing.pem"),
        ([TEXT], InvalidKeyError, "key's text where a file's path"),
        ([IDENTITY.secret_text()], InvalidKeyError, "key's text where a file's path"),
        ([IDENTITY.secret_text().replace("-1", "-", 1)], InvalidKeyError, "key's text where a file's path"),
        ([PEM], TypeError, "got bytes"),
        (["key.pem", 1234], TypeError, "password must be"),
    ]:
        with pytest.raises(error, match=words) as caught:
            torchkem.load_key(*arguments)
        assert TEXT.splitlines()[1] not in str(caught.value)


def test_the_repr_shows_shapes_only():
    assert repr(load(PEM)) == str(load(PEM)) == "Key(kem='ml-kem-512', public_key=uint8 [800], secret_key=uint8 [1632])"
    assert repr(load(PUBLIC_PEM)).endswith("secret_key=None)")


BAD_EK = b"\xff\xff" + EK[2:]
BAD_KEYS = [
    (private(NAME, sequence(octets(flipped(SEED, 0)), octets(DK))), r"does not match the one that its seed gives\.$"),
    (private(NAME, sequence(octets(SEED), octets(flipped(DK, -1)))), "z differs"),
    (private(NAME, octets(flipped(DK, -40))), "hash inside does not match"),
    (private(NAME, octets(flipped(DK, 0))), "trial decapsulation fails"),
    (private(NAME, flipped(DK, 0)), "trial decapsulation fails"),
    (private(NAME, octets(DK[:768] + BAD_EK + hashlib.sha3_256(BAD_EK).digest() + DK[-32:])), "not below q"),
    (private(NAME, octets(DK + flipped(EK, -1))), "public key beside the private one"),
    (private(NAME, SEED, tlv(0x81, b"\0", flipped(EK, -1)), version=1), "public key beside the private one"),
    (private(NAME, tlv(0x80, SEED[:32])), "seed has 32 bytes"),
    (private("ml-kem-768", octets(DK)), "expanded key has 1632 bytes"),
    (private("x-wing", SEED), "seed has 64 bytes"),
    (private(NAME, SEED, version=2), "version"),
    (private(NAME, tlv(0x82, SEED)), "malformed"),
    (files.public(NAME, BAD_EK), "not below q"),
    (files.public("x-wing", b"\xff" * 1216), "not below q"),
    (files.public("ml-kem-768", EK), "public key has 800 bytes"),
    (sequence(files.algorithm(files.OIDS[NAME]), tlv(3, b"\1", EK[:-1], b"\0")), "whole number of bytes"),
    (sequence(files.algorithm(files.OIDS[NAME], tlv(5)), tlv(3, b"\0", EK)), "has parameters"),
    (sequence(files.algorithm("2a03"), tlv(3, b"\0", EK)), "a key of algorithm 1.2.3,"),
    (sequence(files.algorithm("2a" + "ff" * 9000 + "01"), tlv(3, b"\0")), "malformed|neither a PEM"),
    (LOCKED.replace(bytes.fromhex(files.AES[32]), bytes.fromhex("60864801650304012e")), "AES-CBC.*openssl pkcs8"),
    (files.protected(DER, files.pbkdf2(9, files.integer(16))), "key length"),
    (files.protected(DER, files.scrypt(24, 8, 1)), "power of two"),
    (files.protected(DER, files.scrypt(1 << 16, 1, 1)), "power of two"),
    (pem(DER[:-1]), "cut short"),
    (pem(DER + b"\0"), "malformed"),
    (DER[:-1], "whole key in DER"),
    (PEM[:-30], "cut short"),
    (PEM.replace(b"\n", b"\n!", 1), "base64 is invalid"),
    (PEM.replace(b"\n", b"\\n"), "spelled out"),
    (PEM + PEM, "2 private keys"),
    (PUBLIC_PEM + PUBLIC_PEM, "2 public keys"),
    (base64.encodebytes(DER), "no -----BEGIN line"),
    (pem(b"x", "X509 CRL"), "no block labelled"),
    (IDENTITY._file_text().encode(), "age key.*Identity.load"),
    (str(RECIPIENT).encode("utf-16"), "age key.*Recipient.load"),
    (saved({}), "encrypted file"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    (b"\r\n", "empty"),
]


@pytest.mark.parametrize(("data", "words"), BAD_KEYS, ids=[words for _, words in BAD_KEYS])
def test_bad_files_are_refused_with_the_reason(data, words):
    assert re.search(words, refusal(data, PASSWORD))


def test_keys_of_other_algorithms_and_certificates_are_named():
    signer = ed25519.Ed25519PrivateKey.generate()
    others = {
        "an RSA key": rsa.generate_private_key(65537, 1024),
        r"an elliptic-curve \(EC\) key": ec.generate_private_key(ec.SECP256R1()),
        "an X25519": x25519.X25519PrivateKey.generate(),
        "an Ed25519": signer,
    }
    name, day = x509.Name([]), datetime.datetime(2030, 1, 1)
    certificate = x509.CertificateBuilder(name, name, signer.public_key(), 1, day, day).sign(signer, None)
    for encoding in (Encoding.PEM, Encoding.DER):
        assert "this is a certificate" in refusal(certificate.public_bytes(encoding))
        for words, key in others.items():
            forms = [
                key.private_bytes(encoding, PrivateFormat.PKCS8, NoEncryption()),
                key.private_bytes(encoding, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"a")),
                key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo),
            ]
            if "25519" not in words:
                forms.append(key.private_bytes(encoding, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
            assert all(re.search(words, refusal(form, "a")) for form in forms)
    assert "SSH key" in refusal(signer.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))


@pytest.mark.skipif(not (SHARED / "keyfiles").exists(), reason="../shared/keyfiles is absent")
def test_the_files_that_other_programs_wrote():
    reasons = {"both-mismatch": "seed", "both-wrong-z": "z differs", "wrong-hash": "hash", "wrong-s": "trial"}
    paths = [*SHARED.glob("keyfiles/*.pem"), *SHARED.glob("keyfiles/*.der")]
    assert len(paths) > 40
    for path in paths:
        if path.name.startswith("bad."):
            assert next(say for end, say in reasons.items() if path.stem.endswith(end)) in refusal(path.read_bytes())
        else:
            key = torchkem.load_key(path, PASSWORD if "aes" in path.name else None)
            assert_is_sample(key, path.name.split(".")[0], secret="public" not in path.name)


def assert_is_pair(key, theirs):
    secret, ciphertext = theirs.public_key().encapsulate()
    assert as_bytes(key.public_key) == theirs.public_key().public_bytes_raw()
    assert as_bytes(key.kem.decaps(key.secret_key, row(ciphertext))) == secret


@pytest.mark.parametrize("kind", [mlkem.MLKEM768PrivateKey, mlkem.MLKEM1024PrivateKey])
@pytest.mark.parametrize("encoding", [Encoding.PEM, Encoding.DER])
def test_what_cryptography_writes(kind, encoding):
    theirs, password = kind.generate(), "pässword"
    for protection in (NoEncryption(), serialization.BestAvailableEncryption(password.encode())):
        assert_is_pair(load(theirs.private_bytes(encoding, PrivateFormat.PKCS8, protection), password), theirs)
    public = load(theirs.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo))
    assert as_bytes(public.public_key) == theirs.public_key().public_bytes_raw()


def keygen(capsys, flags):
    main(["keygen", *flags.split()])
    return capsys.readouterr()


@pytest.mark.parametrize("name", ["ml-kem-768", "ML-KEM-1024"])
def test_cryptography_reads_a_new_key(capsys, name):
    public = keygen(capsys, f"--scheme {name} --format pem -o key.pem").out
    theirs = serialization.load_pem_private_key(Path("key.pem").read_bytes(), None)

    assert_is_pair(torchkem.load_key("key.pem"), theirs)
    assert Path("key.pem").read_bytes() == theirs.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    assert public.encode() == theirs.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    assert keygen(capsys, "--format pem -y key.pem").out == public
    assert os.stat("key.pem").st_mode & 0o777 == 0o600


def test_new_keys_on_standard_output_differ_and_default_to_x_wing(capsys):
    first, second = keygen(capsys, "--format PEM"), keygen(capsys, "--format pem")
    key = load(first.out.encode())
    assert base64.b64decode("".join(first.out.splitlines()[1:-1])) == private("x-wing", as_bytes(key.secret_key))
    assert torch.equal(load(first.err.encode()).public_key, key.public_key)
    assert first.out != second.out


def test_the_public_key_of_an_age_key_file(capsys):
    IDENTITY.save("key.txt")
    assert keygen(capsys, "-y key.txt").out == f"{RECIPIENT}\n"


@pytest.mark.parametrize("data", [PEM, AS_SAVED["UTF-16"], PUBLIC_PEM, DER, LOCKED, files.public(NAME, EK)], ids=len)
def test_no_command_overwrites_a_key_file(data):
    Path("key").write_bytes(data)
    for command in ("keygen --format pem -o key", f"encrypt -r {RECIPIENT} -o key {__file__}"):
        with pytest.raises(SystemExit, match="never overwritten"):
            main(command.split())
    assert Path("key").read_bytes() == data


def test_a_scheme_with_no_pem_format():
    with pytest.raises(SystemExit, match=r"saber keys have no PEM format\. Choose from ml-kem-512"):
        main(["keygen", "--format", "pem", "--scheme", "saber", "-o", "key"])
    assert not os.listdir()


def openssl(command):
    return subprocess.run(["openssl", *command.split()], check=True, capture_output=True).stdout


@pytest.mark.parametrize("name", ["ml-kem-512", "ml-kem-768", "ml-kem-1024"])
def test_both_ways_with_openssl(capsys, name):
    if not shutil.which("openssl") or b"ML-KEM" not in openssl("list -key-managers"):
        pytest.skip("needs OpenSSL 3.5 or newer")
    public = keygen(capsys, f"--scheme {name} --format pem -o ours.pem").out
    assert openssl("pkey -in ours.pem -pubout").decode() == public

    openssl(f"genpkey -algorithm {name.upper()} -out theirs.pem")
    openssl("pkeyutl -encap -inkey theirs.pem -out ciphertext -secret secret")
    layouts = ["seed-priv", "seed-only", "priv-only", "oqskeypair", "bare-seed", "bare-priv"]
    commands = [f"pkey -provparam ml-kem.output_formats={layout}" for layout in layouts]
    commands += ["pkey -text", "pkey -outform DER", "pkey -aes128", "pkcs8 -topk8 -scrypt -outform DER"]
    for command in commands:
        key = load(openssl(f"{command} -in theirs.pem -passout pass:{PASSWORD}"), PASSWORD)
        secret = key.kem.decaps(key.secret_key, row(Path("ciphertext").read_bytes()))
        assert as_bytes(secret) == Path("secret").read_bytes()
    assert "AES-CBC" in refusal(openssl("pkey -in theirs.pem -des3 -passout pass:1234"), "1234")


@pytest.mark.parametrize(("name", "get"), [("ML-KEM-512", torchkem.get), ("ML_DSA_44", torchkem.dsa.get)])
def test_public_pem_takes_any_spelling_and_only_a_whole_key(name, get):
    public_key, _ = get(name).keygen()
    assert torch.equal(load(key_files.public_pem(name, public_key).encode()).public_key, public_key)
    with pytest.raises(ValueError, match=f"has {len(public_key)} bytes, got 5"):
        key_files.public_pem(name, public_key[:5])
