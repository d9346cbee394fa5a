"""Identities, recipients, their files, and the freshness of what they encrypt."""

import base64
import os
import pickle
import re

import pytest
import safetensors.torch
import torch
from checkpoints import IDENTITY, RECIPIENT, loaded, saved
from cryptography.hazmat.primitives.asymmetric import mlkem
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from reference import age, x_wing
from support import as_bytes, row

import torchkem
from torchkem import Identity, InvalidKeyError, Recipient
from torchkem.age import bech32, keys

SECRET, PUBLIC = IDENTITY.secret_text(), str(RECIPIENT)
FILE = f"# created: today, by Zoë\n# public key: {PUBLIC}\n{SECRET}\n"
FOR_STORAGE = [name for name in torchkem.schemes() if not re.match("efrodo|frodo-ii|tensorfro|ctru|newhope|lac", name)]


def test_bech32_cases_of_bip_173():
    assert bech32.encode("a", b"") == "a12uel5l"
    data = bech32.decode("abcdef", "qpzry9x8gf2tvdw0s3jn54khce6mua7lmqqqxw")
    assert data == int("".join(f"{i:05b}" for i in range(32)), 2).to_bytes(20)
    assert bech32.decode("a", "lqfn3a") is None  # Bech32m


@pytest.mark.parametrize("scheme", FOR_STORAGE)
def test_making_a_research_key_warns_and_using_one_does_not(scheme, recwarn):
    identity = Identity.generate(scheme)
    loaded(saved(0, identity.recipient), Identity.parse(identity.secret_text()))
    expected = [(UserWarning, __file__)] if re.match("ntru|.*saber|frodokem-640", scheme) else []
    assert [(one.category, one.filename) for one in recwarn] == expected
    assert all(f"{scheme} is a research scheme" in str(one.message) for one in recwarn)


@pytest.mark.parametrize("scheme", FOR_STORAGE)
@pytest.mark.filterwarnings("ignore:.* is a research scheme")
def test_every_allowed_scheme_with_several_recipients(scheme):
    first, second, outsider = (Identity.generate(scheme.upper()) for _ in range(3))
    data = saved([1], [Recipient.parse(str(first.recipient)), second.recipient])

    assert loaded(data, Identity.parse(first.secret_text())) == loaded(data, [IDENTITY, outsider, second]) == [1]
    with pytest.raises(torchkem.WrongKeyError):
        loaded(data, outsider)
    starts = ("age1pq1", "AGE-SECRET-KEY-PQ-1") if scheme == "x-wing" else ("age1torchkem1", "AGE-PLUGIN-TORCHKEM-1")
    assert all(map(str.startswith, (str(first.recipient), first.secret_text()), starts))


def test_the_format_for_other_kems_as_cryptography_reads_it():
    peer, name = mlkem.MLKEM768PrivateKey.generate(), b"\x0aml-kem-768"
    public_key = peer.public_key().public_bytes_raw()
    identity = Identity.parse(bech32.encode("age-plugin-torchkem-", name + peer.private_bytes_raw()))
    assert str(identity.recipient) == bech32.encode("age1torchkem", name + public_key)

    header, _, rest = saved(torch.ones(1), identity.recipient).partition(b"\n--- ")
    _, stanza, *lines = header.split(b"\n")
    body, nonce, chunk = base64.b64decode(b"".join(lines) + b"=="), rest[44:60], rest[60:]
    key = age.hkdf(peer.decapsulate(body[:1088]), body[:1088] + public_key, b"torchkem/ml-kem-768")
    file_key = ChaCha20Poly1305(key).decrypt(bytes(12), body[1088:], None)
    plain = ChaCha20Poly1305(age.hkdf(file_key, nonce, b"payload")).decrypt(bytes(11) + b"\1", chunk, None)

    assert stanza == b"-> torchkem/ml-kem-768"
    assert safetensors.torch.load(plain)["tensor"].tolist() == [1]


def test_other_schemes_are_refused_with_the_reason():
    for scheme in sorted({*torchkem.schemes()} - {*FOR_STORAGE}):
        with pytest.raises(ValueError, match=r"cannot encrypt files: .* for years"):
            Identity.generate(scheme)
    with pytest.raises(ValueError, match="one scheme"):
        saved(0, [RECIPIENT, Identity.generate("ml-kem-512").recipient])


def test_the_points_of_low_order_are_those_that_x25519_takes_to_zero():
    # Orders 2, 4 and 8 on the curve give four coordinates, and order 4 on the twist one more.
    assert len(keys.LOW_ORDER_POINTS) == 5
    for u in [*keys.LOW_ORDER_POINTS, x_wing.P, x_wing.P + 1, x_wing.P + 2, 2, 9]:
        for point in (u.to_bytes(32, "little"), (u + 2**255).to_bytes(32, "little")):
            assert keys.has_low_order(point) == (x_wing.x25519(b"\x55" * 32, point) == bytes(32))


def test_a_key_file_is_private_and_never_overwritten(tmp_path):
    IDENTITY.save(tmp_path / "key")
    (tmp_path / "link").symlink_to("nowhere")
    for name in ("key", "link"):
        with pytest.raises(FileExistsError):
            Identity.generate().save(tmp_path / name)
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600
    assert Identity.load(tmp_path / "key").secret_text() == SECRET


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "edit", [str, str.lower, str.upper, str.strip, lambda text: "\n\t " + text.replace("\n", " \n\n")]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_key_files_as_people_save_them(tmp_path, encoding, edit, newline):
    (tmp_path / "key").write_text(edit(FILE), encoding, newline=newline)
    (tmp_path / "public").write_text(edit(PUBLIC + "\n"), encoding, newline=newline)
    assert Identity.load(tmp_path / "key").recipient == Recipient.load(tmp_path / "public") == RECIPIENT


def test_text_read_from_such_a_file_parses():
    assert Identity.parse("\ufeff" + FILE.replace("\n", "\r\n")).recipient == RECIPIENT


def test_a_file_of_several_keys_needs_load_all(tmp_path):
    other = Identity.generate("ml-kem-512")
    (tmp_path / "keys").write_text(FILE + other.secret_text())
    with pytest.raises(InvalidKeyError, match=r"holds 2 keys\. Identity\.load_all"):
        Identity.load(tmp_path / "keys")
    assert [identity.recipient for identity in Identity.load_all(tmp_path / "keys")] == [RECIPIENT, other.recipient]


WRONG_TEXTS = [
    (Identity, PUBLIC, "line 1: this is a public key, which cannot decrypt"),
    (Recipient, FILE, "line 3: this is a secret key"),
    (Identity, bech32.encode("age-secret-key-", bytes(32)).upper(), "not post-quantum.*age-keygen -pq"),
    (Recipient, bech32.encode("age", bytes(32)), "not post-quantum.*age-keygen -pq"),
    (Recipient, bech32.encode("age1yubikey", bytes(32)), "plugin"),
    (Recipient, "ssh-ed25519 AAAA", "SSH"),
    (Identity, "age-encryption.org/v1\n-> scrypt", "encrypted file"),
    (Identity, SECRET[:-1], "checksum"),
    (Identity, SECRET[:30] + ("Q" if SECRET[30] != "Q" else "P") + SECRET[31:], "checksum"),
    (Identity, SECRET[5:], "not an age key"),
    (Identity, "# nothing\n", "holds no key"),
    (Identity, bech32.encode("age-secret-key-pq-", bytes(31)), "32 bytes, not 31"),
    (Recipient, bech32.encode("age1torchkem", b"\x06future" + bytes(9)), "Upgrade"),
    (Recipient, bech32.encode("age1pq", b"\xff" * 1216), "not a valid"),
    (Recipient, bech32.encode("age1pq", RECIPIENT._public_key[:-32] + (1).to_bytes(32, "little")), "not a valid"),
    (Recipient, "age1pq1" + "q" * 70_000, "characters long"),
]


@pytest.mark.parametrize(("kind", "text", "words"), WRONG_TEXTS, ids=[words for *_, words in WRONG_TEXTS])
def test_wrong_text_is_named_and_never_repeated(kind, text, words):
    with pytest.raises(InvalidKeyError, match=words) as caught:
        kind.parse(text)
    assert SECRET[40:60] not in str(caught.value).upper()


def test_keys_in_the_wrong_place(tmp_path):
    with pytest.raises(TypeError, match="a public key, which cannot decrypt"):
        loaded(saved(0), RECIPIENT)
    with pytest.raises(TypeError, match=r"Pass identity\.recipient"):
        saved(0, IDENTITY)
    with pytest.raises(TypeError, match=r"Recipient\.parse"):
        saved(0, PUBLIC)
    with pytest.raises(ValueError, match="at least one"):
        saved(0, [])
    with pytest.raises(InvalidKeyError, match=r"Use Identity\.parse"):
        Identity.load(SECRET)
    with pytest.raises(InvalidKeyError, match="over 16 MiB"):
        Identity.load("/dev/zero")


def test_keys_pickle_and_their_reprs_hide_the_secret():
    assert pickle.loads(pickle.dumps(IDENTITY)).secret_text() == SECRET
    assert {pickle.loads(pickle.dumps(RECIPIENT))} == {RECIPIENT}
    assert str(IDENTITY) == repr(IDENTITY) == f"<Identity of <Recipient x-wing {PUBLIC[:16]}...{PUBLIC[-8:]}>>"


def kms(ciphertext):
    return as_bytes(torchkem.get("x-wing").decaps(row(IDENTITY._secret), row(ciphertext)))


def test_an_external_identity():
    remote, asked = pickle.loads(pickle.dumps(Identity.external(RECIPIENT, kms))), []
    data = saved([1], [Identity.generate().recipient, RECIPIENT, RECIPIENT])

    assert (
        loaded(data, remote) == loaded(data, Identity.external(RECIPIENT, lambda c: asked.append(c) or kms(c))) == [1]
    )
    assert [len(ciphertext) for ciphertext in asked] == [1120, 1120]
    with pytest.raises(TypeError, match="kept elsewhere"):
        remote.secret_text()
    for decapsulate, error in [
        (lambda _: bytes(32), torchkem.WrongKeyError),
        (lambda _: bytes(31), ValueError),
        (lambda _: None, TypeError),
        (lambda _: os.stat("/no/such/service"), FileNotFoundError),
    ]:
        with pytest.raises(error):
            loaded(data, Identity.external(RECIPIENT, decapsulate))


DRAWS = {
    "seal": lambda x: torchkem.seal(x, RECIPIENT)[-16:],
    "save": lambda x: row(saved(x)[-16:]),
    "generate": lambda x: row(Identity.generate().secret_text().encode()),
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_recordings_are_refused_and_compiled_code_draws_again(draw):
    class Module(torch.nn.Module):
        def forward(self, x):
            return DRAWS[draw](x + 1)

    x = torch.ones(4)
    for record in (
        torch.jit.trace,
        torch.export.export,
        lambda f, args: torch.fx.experimental.proxy_tensor.make_fx(f)(*args),
        lambda f, args: torch.fx.experimental.proxy_tensor.make_fx(f, pre_dispatch=True)(*args),
        lambda f, args: torch.fx.symbolic_trace(lambda y: y ^ f.forward(*args)),
    ):
        with pytest.raises(RuntimeError, match="every replay would reuse one key"):
            record(Module(), (x,))
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.export.export(Module(), (x,), strict=True)

    torch._dynamo.reset()
    compiled = torch.compile(Module(), backend="aot_eager")
    assert len({(torch.manual_seed(0), as_bytes(compiled(x)))[1] for _ in range(4)}) == 4


@pytest.mark.cuda
@pytest.mark.parametrize("draw", DRAWS)
def test_cuda_graph_capture_is_refused(draw):
    x = torch.ones(4, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="reuse one key"):
        DRAWS[draw](x + 1)
