"""Keys as platforms hold them: in a KMS, beside a recovery key."""

import io
import pickle
import re

import pem_files
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, loaded, saved
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import mlkem
from support import as_bytes, row
from test_age_peer import KEY, run
from test_package import python

import torchkem
from torchkem import Identity, InvalidKeyError, Recipient, WrongKeyError

PEER = mlkem.MLKEM768PrivateKey.from_seed_bytes(bytes(range(64)))
PEM, DER = (
    PEER.public_key().public_bytes(one, s.PublicFormat.SubjectPublicKeyInfo) for one in (s.Encoding.PEM, s.Encoding.DER)
)
IN_KMS = Recipient("ml-kem-768", PEER.public_key().public_bytes_raw())


def kms(ciphertext):
    if len(ciphertext) == 1120:
        return as_bytes(torchkem.get("x-wing").decaps(row(IDENTITY._key.secret), row(ciphertext)))
    return PEER.decapsulate(ciphertext)


def counted(recipient, calls, **options):
    return Identity.external(recipient, lambda ciphertext: calls.append(ciphertext) or kms(ciphertext), **options)


def down(_):
    raise ConnectionError("the KMS is down")


@pytest.mark.parametrize("recipient", [RECIPIENT, IN_KMS], ids=lambda one: one.scheme)
def test_an_external_identity(recipient):
    remote, calls = pickle.loads(pickle.dumps(Identity.external(recipient, kms))), []
    data = saved([1], [Identity.generate(recipient.scheme).recipient, recipient, recipient])

    assert loaded(data, remote) == loaded(data, counted(recipient, calls)) == [1]
    assert [len(ciphertext) for ciphertext in calls] == [torchkem.get(recipient.scheme).ciphertext_bytes] * 2
    with pytest.raises(TypeError, match="kept elsewhere"):
        remote.secret_text()
    for answer, error in [(bytes(32), WrongKeyError), (bytes(31), ValueError), (None, TypeError)]:
        with pytest.raises(error):
            loaded(data, Identity.external(recipient, lambda _, answer=answer: answer))


def test_a_file_mixes_the_strong_schemes_and_age_still_opens_it():
    identities = [Identity.generate("ml-kem-1024"), IDENTITY, Identity.generate("ml-kem-768")]
    recipients = [one.recipient for one in identities]
    data = saved(torch.ones(1), recipients)

    assert [loaded(data, one).item() for one in identities] == [1, 1, 1]
    assert torchkem.unseal(torchkem.seal([1], recipients), identities[2]) == [1]
    assert run("age", "-d", "-i", KEY, data=data).endswith(torch.ones(1).numpy().tobytes())
    for weaker in ("ml-kem-512", "frodokem-976-aes"):
        with pytest.raises(ValueError, match="one scheme, or any of x-wing, ml-kem-768, ml-kem-1024"):
            saved(0, [*recipients, Identity.generate(weaker).recipient])


def test_each_reader_makes_one_call_a_file(tmp_path):
    torchkem.save({"a": torch.ones(1), "b": torch.ones(1)}, path := tmp_path / "a.age", [RECIPIENT, IN_KMS])
    for read in (
        torchkem.load,
        torchkem.verify,
        lambda *both: torchkem.safe_open(*both).get_tensors(),
        lambda *both: torchkem.rekey(*both, RECIPIENT),
    ):
        read(path, counted(IN_KMS, calls := []))
        assert len(calls) == 1


def test_an_outage_falls_through_and_is_raised_if_nothing_else_fits():
    data, failing = saved([1], [IN_KMS, RECIPIENT]), Identity.external(IN_KMS, down)
    assert loaded(data, [failing, IDENTITY]) == loaded(data, [failing, counted(IN_KMS, [])]) == [1]

    with pytest.raises(ConnectionError, match="the KMS is down") as caught:
        loaded(data, [Identity.generate(), failing, Identity.external(RECIPIENT, lambda _: None)])
    assert re.search(r"(?s)no other identity opens.*TypeError", "".join(caught.value.__notes__))
    with pytest.raises(WrongKeyError):  # a file that is not for its scheme is no reason to call it
        loaded(saved(0), failing)


def test_ctrl_c_is_no_outage():
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loaded(saved(0, [IN_KMS, RECIPIENT]), [Identity.external(IN_KMS, interrupted), IDENTITY])


def test_max_calls_caps_each_file():
    other, calls = Identity.generate("ml-kem-768").recipient, []
    data, capped = saved([1], [other] * 3 + [IN_KMS, RECIPIENT]), counted(IN_KMS, calls, max_calls=3)

    with pytest.raises(WrongKeyError, match=r"4 recipients of ml-kem-768.*first 3.*max_calls"):
        loaded(data, capped)
    assert loaded(data, [capped, IDENTITY]) == loaded(data, counted(IN_KMS, calls, max_calls=4)) == [1]
    assert len(calls) == 3 + 3 + 4
    with pytest.raises(WrongKeyError, match="max_calls"):
        loaded(data, pickle.loads(pickle.dumps(Identity.external(IN_KMS, kms, max_calls=1))))
    for wrong in (0, -1, 1.0, True):
        with pytest.raises(ValueError, match="positive int"):
            Identity.external(IN_KMS, kms, max_calls=wrong)


@pytest.mark.parametrize(
    "data",
    [
        PEM,
        DER,
        PEM.lower()[:27] + PEM[27:],
        PEM.decode().replace("\n", "\r\n").encode("utf-16"),
        PEM + b"ek:\n  00:ff\n",
    ],
    ids=["PEM", "DER", "lower case", "Windows", "with OpenSSL's text"],
)
def test_a_public_key_as_a_kms_exports_it(data):
    assert Recipient.load(io.BytesIO(data)) == Recipient.parse(PEM.decode()) == IN_KMS
    with pytest.raises(InvalidKeyError, match="a public key, which cannot decrypt"):
        Identity.load(io.BytesIO(data))


def test_no_recipient_beside_a_pem_block_is_dropped():
    assert Recipient.load_all(io.BytesIO(PEM + f"# recovery\n{RECIPIENT}\n".encode() + PEM)) == [
        IN_KMS,
        RECIPIENT,
        IN_KMS,
    ]
    for other, words in [
        (b"ssh-ed25519 AAAA", "SSH"),
        (PEM[:-30], "cut short"),
        (b"'%s'" % str(RECIPIENT).encode(), "quote"),
    ]:
        with pytest.raises(InvalidKeyError, match=words):
            Recipient.load_all(io.BytesIO(PEM + other))
    with pytest.raises(InvalidKeyError, match="other text on its lines"):
        Recipient.load_all(io.BytesIO(PEM.strip() + str(RECIPIENT).encode()))


@pytest.mark.parametrize("name", ["ml-kem-768", "x-wing"])
def test_the_private_half_of_a_pem_key_opens_what_the_public_half_encrypts(name):
    data = saved([1], Recipient.load(io.BytesIO(pem_files.public(name, pem_files.sample(name)[1]))))
    for der in pem_files.private_forms(name).values():
        locked = pem_files.pem(pem_files.protected_forms(der)["sha256"], "ENCRYPTED PRIVATE KEY")
        for file in (der, pem_files.pem(der), locked):
            identity = Identity.load(io.BytesIO(file), pem_files.PASSWORD)
            assert loaded(data, pickle.loads(pickle.dumps(identity))) == [1]
        with pytest.raises(InvalidKeyError, match="a secret key, where a public one is wanted"):
            Recipient.load(io.BytesIO(der))


@pytest.mark.long
def test_the_example_with_boto3s_stubber():
    pytest.importorskip("boto3")
    state = "{'weight': tensor([0, 1, 2, 3])}"
    assert python("examples/kms.py").splitlines() == [
        f"with the KMS: {state}",
        f"in an outage, with the recovery key: {state}",
        "in an outage, without it: KeyUnavailableException",
    ]
