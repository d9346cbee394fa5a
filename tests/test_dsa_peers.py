"""ML-DSA keys, key files and signatures, to and from `cryptography` and OpenSSL."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pem_files
import pytest
import torch
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import mldsa
from pem_files import load, octets, private, sequence, tlv
from reference import ml_dsa as reference
from support import as_bytes, byte_rows, row, rows, seeded

import torchkem
from torchkem import InvalidKeyError
from torchkem.hpke import pack

pytestmark = pytest.mark.parametrize("name", reference.SETS)
SEED = bytes(range(32))
MESSAGES = [as_bytes(seeded("message", size)) for size in (0, 1, 64, 69, 70, 1000)]


def their_key(name):
    return getattr(mldsa, f"MLDSA{name[-2:]}PrivateKey").from_seed_bytes(SEED)


def openssl(*arguments, data=None):
    return subprocess.run(["openssl", *arguments], input=data, capture_output=True, check=True).stdout


@pytest.fixture
def _with_openssl(tmp_path, monkeypatch):
    if not shutil.which("openssl") or b"ML-DSA" not in openssl("list", "-key-managers"):
        pytest.skip("needs OpenSSL 3.5 or newer")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("context", [b"", bytes(range(255))], ids=["plain", "longest context"])
def test_both_ways_with_cryptography(name, device, context):
    dsa, theirs = torchkem.dsa.get(name), their_key(name)
    public_key, secret_key = dsa.keygen(coins=row(SEED, device))
    messages, lengths = pack(MESSAGES, device)

    assert as_bytes(public_key) == theirs.public_key().public_bytes_raw()
    for message, signature in zip(MESSAGES, byte_rows(dsa.sign(secret_key, messages, lengths, context)), strict=True):
        theirs.public_key().verify(signature, message, context)
    signatures = rows([theirs.sign(message, context) for message in MESSAGES], device)
    assert dsa.verify(public_key, messages, signatures, lengths, context).all()

    mu = seeded("mu", 64, device=device)
    theirs.public_key().verify_mu(as_bytes(dsa.sign_mu(secret_key, mu)), as_bytes(mu))
    assert dsa.verify_mu(public_key, mu, row(theirs.sign_mu(as_bytes(mu)), device))


@pytest.mark.usefixtures("_with_openssl")
@pytest.mark.parametrize("form", ["seed-only", "priv-only", "seed-priv"])
def test_openssl_gives_the_same_signature_with_a_key_in_each_form(name, device, form):
    options = "-algorithm", name, "-provparam", f"ml-dsa.output_formats={form}"
    Path("key.pem").write_bytes(openssl("genpkey", *options))
    Path("message").write_bytes(MESSAGES[-1])
    dsa, public_key, secret_key = torchkem.load_key("key.pem")
    common = "-rawin", "-in", "message", "-inkey", "key.pem", "-pkeyopt", "hexcontext-string:00ff"

    theirs = openssl("pkeyutl", "-sign", *common, "-pkeyopt", f"hextest-entropy:{SEED.hex()}")

    arguments = secret_key.to(device), row(MESSAGES[-1], device), None, b"\x00\xff"
    assert dsa.name == name and as_bytes(dsa.sign(*arguments, coins=row(SEED, device))) == theirs
    assert torch.equal(load(openssl("pkey", "-pubout", "-in", "key.pem")).public_key, public_key)
    Path("hedged").write_bytes(as_bytes(dsa.sign(*arguments)))
    assert b"Success" in openssl("pkeyutl", "-verify", *common, "-sigfile", "hedged")


def test_key_files_as_users_have_them(name):
    pk, sk = reference.SETS[name].keygen(SEED)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = their_key(name).private_bytes(pem, pkcs8, serialization.BestAvailableEncryption(b"word"))
    forms = [private(name, inner) for inner in (tlv(0x80, SEED), octets(sk), sequence(octets(SEED), octets(sk)))]
    for data in (*forms, locked, *(b"\xef\xbb\xbf\r\n" + pem_files.pem(one).replace(b"\n", b"\r\n") for one in forms)):
        key = load(data, "word")
        assert (key.dsa.name, as_bytes(key.public_key), as_bytes(key.secret_key)) == (name, pk, sk)
    assert repr(key) == f"DsaKey(dsa='{name}', public_key=uint8 [{len(pk)}], secret_key=uint8 [{len(sk)}])"

    key = load(their_key(name).public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    assert (as_bytes(key.public_key), key.secret_key) == (pk, None)


def test_damaged_keys_are_refused(name):
    plain = reference.SETS[name]
    sk = plain.keygen(SEED)[1]

    def flipped(place):
        return sk[:place] + bytes([sk[place] ^ 1]) + sk[place + 1 :]

    # These keys are consistent, so only the range of their secrets is wrong.
    places = np.arange(256 * (plain.columns + plain.k)).reshape(-1, 256)
    beyond = [plain.key_pair(SEED, SEED, (places == at) * (-plain.eta - 1))[1] for at in (0, places.max())]
    for inner, words in [
        *((octets(one), "out of range, or do not give") for one in (*beyond, *map(flipped, (0, 64, 128, len(sk) - 1)))),
        *((sequence(octets(SEED), octets(flipped(at))), "that its seed gives.$") for at in (32, 200, len(sk) - 1)),
        (octets(sk[:-1]), f"expanded key has {len(sk) - 1} bytes"),
        (tlv(0x80, SEED[1:]), "seed has 31 bytes"),
    ]:
        with pytest.raises(InvalidKeyError, match=words):
            load(private(name, inner))


def test_it_is_no_key_for_files(name):
    with pytest.raises(InvalidKeyError, match="an ML-DSA signing key"):
        torchkem.Identity.load(io.BytesIO(private(name, tlv(0x80, SEED))))
