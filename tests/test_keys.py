"""Identities, recipients, their files, and the freshness of what they encrypt."""

import base64
import io
import pickle
import re

import pem_files
import pytest
import safetensors.torch
import torch
from checkpoints import IDENTITY, RECIPIENT, loaded, saved
from cryptography.hazmat.primitives.asymmetric import mlkem
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from reference import age, x_wing
from support import HAS_JIT, as_bytes, row

import torchkem
from torchkem import Identity, InvalidKeyError, Recipient
from torchkem.age import bech32, file_key

SECRET, PUBLIC = IDENTITY.secret_text(), str(RECIPIENT)
FILE = f"# created: today, by Zoë\n# public key: {PUBLIC}\n{SECRET}\n"
CLASSIC = bech32.encode("age-secret-key-", bytes(32)).upper()
PLUGIN = bech32.encode("age-plugin-yubikey-", bytes(9)).upper()
PATHS = ["key", "key.txt", "age1.txt", "~/my keys/a", "/run/secrets/" + "a" * 50, "s3://bucket/key", "C:\\keys\\a\n"]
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
    unwrapped = ChaCha20Poly1305(key).decrypt(bytes(12), body[1088:], None)
    plain = ChaCha20Poly1305(age.hkdf(unwrapped, nonce, b"payload")).decrypt(bytes(11) + b"\1", chunk, None)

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
    assert len(file_key.LOW_ORDER_POINTS) == 5
    for u in [*file_key.LOW_ORDER_POINTS, x_wing.P, x_wing.P + 1, x_wing.P + 2, 2, 9]:
        for point in (u.to_bytes(32, "little"), (u + 2**255).to_bytes(32, "little")):
            assert file_key.has_low_order(point) == (x_wing.x25519(b"\x55" * 32, point) == bytes(32))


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32", "cp1251", "shift_jis"])
def test_any_text_in_a_comment(encoding):
    # Each has a character that str.splitlines, or half of it in UTF-16, takes for a line's end.
    for comment in [
        "\u201cprod\u201d key",
        "\u7ebf\u4e0a key",
        "\u041e\u043b\u044c\u0433\u0430 x",
        "a\u2028b\x85c\x0cd\x1ee",
    ]:
        data = f"# {comment}\r\n\u00a0{SECRET}\u200b # {comment}\r\n".encode(encoding, errors="ignore")
        assert Identity.load(io.BytesIO(data)).recipient == RECIPIENT


def test_a_recipient_appended_in_another_encoding_is_not_dropped():
    first, second = f"{PUBLIC}\n", f"{Identity.generate().recipient}\n"
    assert len(Recipient.load_all(io.BytesIO(first.encode() + second.encode("utf-16")))) == 2
    with pytest.raises(InvalidKeyError, match="line 2"):
        Recipient.load_all(io.BytesIO(first.encode("utf-16") + second.encode()))


def test_what_keygen_prints_is_a_recipient():
    assert Recipient.parse(f"Public key: {PUBLIC}\n") == Recipient.parse(f"{PUBLIC} # alice") == RECIPIENT


def test_a_file_of_identities_may_hold_keys_of_other_kinds():
    ssh = "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n-----END OPENSSH PRIVATE KEY-----"
    ed25519 = pem_files.pem(bytes.fromhex("302e020100300506032b657004220420") + bytes(32)).decode()
    future = bech32.encode("age-plugin-torchkem-", b"\x06future" + bytes(9))
    others = [PLUGIN, f"Public key: {PUBLIC}", "ssh-ed25519 AAAA", ssh, ed25519, future]
    for other in others:
        assert Identity.parse(f"{other}\n{SECRET}\n{other}").recipient == RECIPIENT
    found = Identity.load_all(io.BytesIO("\n".join([CLASSIC, *others, SECRET]).encode()))
    assert [one.secret_text() for one in found] == [CLASSIC, SECRET]


LOCKED = age.encrypt_to(age.scrypt_stanza, FILE.encode())


@pytest.mark.parametrize(
    "data",
    [LOCKED, age.armored(LOCKED), age.armored(LOCKED).decode().encode("utf-16")],
    ids=["binary", "armor", "UTF-16"],
)
def test_a_key_file_under_a_passphrase(tmp_path, data):
    (path := tmp_path / "key.age").write_bytes(data)
    for passphrase in (age.PASSPHRASE, age.PASSPHRASE.decode(), lambda: age.PASSPHRASE):
        assert Identity.load(path, passphrase).recipient == RECIPIENT
    for passphrase, words in [
        (None, "Pass it as passphrase="),
        ("x", "is wrong"),
        (age.PASSPHRASE + b"\n", "line break"),
    ]:
        with pytest.raises(InvalidKeyError, match=rf"key\.age: .*{words}"):
            Identity.load(path, passphrase=passphrase)
    with pytest.raises(InvalidKeyError, match="cut short"):
        Identity.load(io.BytesIO(data[:-40]), age.PASSPHRASE)


def test_a_passphrase_is_asked_for_only_if_it_is_needed():
    assert Identity.load(io.BytesIO(FILE.encode()), pytest.fail).recipient == RECIPIENT


def test_a_file_that_was_not_rewound_is_named():
    for read in (lambda file: torchkem.load(file, IDENTITY), Identity.load, Recipient.load, torchkem.load_key):
        (file := io.BytesIO()).write(b"anything")
        with pytest.raises((InvalidKeyError, torchkem.CorruptFileError), match=r"seek\(0\)"):
            read(file)


def test_a_path_in_the_variable_for_text_is_named(monkeypatch):
    monkeypatch.setenv("TORCHKEM_IDENTITY", "/run/secrets/key")
    with pytest.raises(InvalidKeyError, match="A path goes in TORCHKEM_IDENTITY_FILE"):
        Identity.from_env()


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
    (Recipient, CLASSIC, "this is a secret key"),
    (Identity, CLASSIC[:-1], "checksum"),
    (Identity, bech32.encode("age-secret-key-", bytes(31)), "X25519 identities have 32 bytes"),
    (Identity, PLUGIN, "belongs to an age plugin"),
    (Identity, f"{SECRET}\n{SECRET[:-1]}", "line 2: the key is mistyped"),
    (Identity, f"{SECRET}\nhello", "line 2: this is not an age key"),
    (Recipient, f"{PUBLIC}\n{bech32.encode('age', bytes(32))}", "line 2: this is a classic"),
    (Identity, FILE.replace("\n", " "), "only inside a comment"),
    (Identity, FILE.replace("\n", "\\n"), r"spelled as \\n"),
    (Identity, f'"{SECRET}"', "other text before it"),
    (Identity, f"KEY={SECRET}", "other text before it"),
    (Identity, f"{SECRET},{SECRET}", "alone on its line"),
    (Recipient, f"{PUBLIC} alice", "alone on its line"),
    (Recipient, f"{PUBLIC}\t{PUBLIC}", "alone on its line"),
    (Recipient, "MIIEsjALBglghkgBZQMEBAIDggShA" + "A/" * 50, "base64 with no -----BEGIN"),
    *[(Identity, path, "looks like a file's path. Identity.load") for path in PATHS],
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
    (Recipient, bech32.encode("age1pq", RECIPIENT._key.data[:-32] + (1).to_bytes(32, "little")), "not a valid"),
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
    with pytest.raises(InvalidKeyError, match="limit of 16 MiB"):
        Identity.load("/dev/zero")


def test_keys_pickle_and_their_reprs_hide_the_secret():
    assert pickle.loads(pickle.dumps(IDENTITY)).secret_text() == SECRET
    assert {pickle.loads(pickle.dumps(RECIPIENT))} == {RECIPIENT}
    assert str(IDENTITY) == repr(IDENTITY) == f"<Identity of <Recipient x-wing {PUBLIC[:16]}...{PUBLIC[-8:]}>>"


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
        *([torch.jit.trace] if HAS_JIT else []),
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
