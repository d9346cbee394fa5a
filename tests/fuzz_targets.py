"""What test_fuzz.py and fuzz.py feed with damaged input: every parser that torchkem has.

A target fails if anything but a documented error comes out, or if a message or `inspect` holds a control character.
"""

import argparse
import base64
import io
import json
import shutil
import struct
import tempfile
from collections.abc import Callable
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dcp_support
import numpy as np
import pem_files
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED, Trickle, decrypted, encrypted, saved, stored_state, stored_values
from reference import age, ml_dsa
from reference import signing as reference
from signing import SIGNER, TRUSTED

import torchkem
from torchkem import DecryptionError, InvalidKeyError, SignatureError, cli
from torchkem.age import armor, bech32, header, key_text
from torchkem.age.decrypt import Decryptor
from torchkem.checkpoint import tree, zips
from torchkem.checkpoint.flattening import flatten
from torchkem.key_files import DsaKey
from torchkem.memory import CPU
from torchkem.signing import documents
from torchkem.storage import open_source

SCRATCH = tempfile.TemporaryDirectory()
KEY = STORED / "x-wing.key"
OLDER = [torchkem.Identity.parse(bech32.encode("age-secret-key-", age.CLASSIC_SECRET))]
OLDER += [torchkem.Identity.from_passphrase(age.PASSPHRASE)]
ESCAPE = "\x1b[2J\x9b"


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: list[bytes]


@contextmanager
def only(*errors):
    try:
        yield
    except errors as error:
        assert str(error).isprintable(), ascii(error)


def age_header(data):
    for file in (io.BytesIO(data), Trickle(data)):
        with only(DecryptionError):
            torchkem.load(file, [IDENTITY, *OLDER])
    with only(DecryptionError):
        found = header.read(lambda offset, size: data[offset : offset + size])
        assert header.write(found.stanzas, lambda _: found.mac) == data[: found.size], "a header has one spelling"


def age_armor(data):
    age_header(data)
    with only(DecryptionError), open_source(io.BytesIO(data)) as source:
        inner, _ = armor.read_header(source)
        if inner is not source:
            spelled = data.removeprefix(b"\xef\xbb\xbf").strip().replace(b"\r\n", b"\n") + b"\n"
            assert age.armored(inner.read_bytes(0, len(data))) == spelled, "armor has one spelling"


def identity_file(data):
    for kind in (torchkem.Identity, torchkem.Recipient):
        with only(InvalidKeyError):
            assert kind.load_all(io.BytesIO(data), age.PASSPHRASE)


def identity_file_seeds():
    text, der = IDENTITY._file_text() + OLDER[0].secret_text(), pem_files.private_forms("ml-kem-512")["seed"]
    public = pem_files.pem(pem_files.public("ml-kem-512", pem_files.sample("ml-kem-512")[1]), "PUBLIC KEY")
    locked = age.encrypt_to(age.scrypt_stanza, text.encode())
    return [text.encode("utf-16"), text.encode() + b"\n" + pem_files.pem(der), der, public, locked, age.armored(locked)]


def age_key(data):
    text = data.decode(errors="replace")
    # Few mutations leave a checksum right, so the bytes also go in as a key's own.
    for one in (text, *(bech32.encode(prefix, data) for prefix in (*key_text.PUBLIC, *key_text.SECRET))):
        for kind in (torchkem.Identity, torchkem.Recipient):
            with only(InvalidKeyError):
                kind.parse(one)
    prefix, _, rest = text.lower().rpartition("1")
    if (decoded := bech32.decode(prefix, rest)) is not None:
        assert bech32.encode(prefix, decoded) == text.lower(), "a key has one spelling"


def key_file(data):
    with only(InvalidKeyError):
        key = torchkem.load_key(io.BytesIO(data), pem_files.PASSWORD)
        if isinstance(key, DsaKey):
            assert key.public_key.shape == (key.dsa.public_key_bytes,)
        else:
            assert key.kem.is_valid_public_key(key.public_key)


@contextmanager
def only_errors_of_a_file():
    try:
        with only(DecryptionError):
            yield
    except ValueError as error:
        assert str(error).startswith("torch cannot hold") and str(error).isprintable(), ascii(error)


def read_in_every_way(index, tensors):
    data = encrypted(reference.join(index, tensors))
    for file in (io.BytesIO(data), Trickle(data)):
        with only_errors_of_a_file():
            torchkem.load(file, IDENTITY)
    with only_errors_of_a_file(), torchkem.safe_open(io.BytesIO(data), IDENTITY) as file:
        assert all(isinstance(file.get_tensor(name), torch.Tensor) for name in file.keys())  # noqa: SIM118
        (path := Path(SCRATCH.name, "file")).write_bytes(data)
        with redirect_stdout(io.StringIO()) as output:
            cli.inspect(
                argparse.Namespace(input=path, identity=[KEY], passphrase=False, trust=[], storage_options=None)
            )
        assert output.getvalue().replace("\n", "").isprintable()


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


ENTRIES = {ESCAPE: entry("F32", [2, 1], 0, 8), "b": entry("F4", [8], 8, 12), "c": entry("BF16", [0, 3], 12, 12)}


def safetensors_index(data):
    read_in_every_way(data, bytes(12))


def with_tree(entries, data):
    return json.dumps(entries | {"__metadata__": {tree.KEY: data.decode(errors="replace")}}).encode()


def state_tree(data):
    read_in_every_way(with_tree(ENTRIES, data), bytes(12))


def tree_seed(state, *names):
    document, tensors = flatten(state, added_format=True, bytes_apart=True)
    for name, ours in zip(tensors, names, strict=True):
        for kind in ("tensor", "ndarray", "long_bytes"):
            document = document.replace(f'["{kind}","{name}"]', json.dumps([kind, ours]))
    return document.encode()


DCP = Path(shutil.copytree(STORED / "v1-dcp", Path(SCRATCH.name, "dcp")))
DCP_INDEX = torchkem.load(DCP / "dcp-index.age", IDENTITY)


def load_with_index(state):
    try:
        (DCP / "dcp-index.age").write_bytes(saved(state))
    except ValueError:  # past a limit of the tree's, which has its own target
        return
    try:
        with only(DecryptionError):
            dcp_support.load_all(DCP)
    except RuntimeError as error:
        # torch cannot rebuild a list with gaps, from its own checkpoints either.
        assert str(error).startswith("Missing key in checkpoint"), ascii(error)
        assert not any(c < " " or "\x7f" <= c <= "\x9f" for c in str(error)), ascii(error)


def dcp_index(data):
    def with_tables(fields):
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            return np.array(fields["table"], dtype=np.int64).reshape(-1, fields["columns"])
        return fields

    try:
        state = json.loads(data, object_hook=with_tables)
    except (ValueError, RecursionError):
        return
    load_with_index(state)


def dcp_index_seed():
    return json.dumps(DCP_INDEX, default=lambda table: {"table": table.tolist(), "columns": table.shape[1]}).encode()


def decryptor_of(data):
    with open_source(io.BytesIO(data)) as source:
        return Decryptor(source, [IDENTITY], CPU)


def split_shard():
    text, tensors = reference.split(decrypted((DCP / DCP_INDEX["shards"][1][0]).read_bytes()))
    entries = json.loads(text)
    return entries, entries.pop("__metadata__")[tree.KEY].encode(), tensors


SHARD_ENTRIES, SHARD_TREE, SHARD_TENSORS = split_shard()


def dcp_shard(data):
    index, name = with_tree(SHARD_ENTRIES, data), f"dcp-rank1-{'0' * 32}.age"
    (DCP / name).write_bytes(shard := encrypted(reference.join(index, SHARD_TENSORS)))
    load_with_index(DCP_INDEX | {"shards": [DCP_INDEX["shards"][0], [name, decryptor_of(shard).fingerprint.hex()]]})


def key_file_seeds():
    forms, name = pem_files.private_forms("ml-kem-512"), "ml-kem-512"
    locked = list(pem_files.protected_forms(forms["seed"]).values())
    others = [pem_files.private_forms("x-wing")["seed"], pem_files.public(name, pem_files.sample(name)[1])]
    expanded = ml_dsa.SETS["ml-dsa-44"].keygen(bytes(32))[1]
    others += [
        pem_files.private("ml-dsa-44", one) for one in (pem_files.tlv(0x80, bytes(32)), pem_files.octets(expanded))
    ]
    return [
        *forms.values(),
        *locked,
        *others,
        pem_files.pem(forms["seed"]),
        pem_files.pem(locked[0]).decode().encode("utf-16"),
    ]


def signed_again(data, context):
    """A trusted key signs whatever follows the signature, so that the parsers behind the check are reached."""
    return reference.sign_message(SIGNER._key, b'",' + data[1:].partition(b"{")[2].lstrip(), context)


def without_signature(text):
    return b'{"__metadata__":{' + reference.signature_and_message(text)[1][2:]


SIGNED_INDEX, SIGNED_DATA = reference.split(decrypted(saved({"a": torch.ones(3), "b": torch.ones(0)}, signer=SIGNER)))
SIGNED_FOLDER = Path(shutil.copytree(STORED / "v1-signed-folder", Path(SCRATCH.name, "signed")))
SIGNED_ZIP, SIGNED_LIST = (decrypted((SIGNED_FOLDER / name).read_bytes()) for name in ("model.pt", "torchkem.sig"))


def is_accepted(plain):
    with only(SignatureError):
        torchkem.verify(io.BytesIO(encrypted(plain)), IDENTITY, trusted=TRUSTED)
        return True
    return False


def signature(data):
    assert is_accepted(data) == (data in SIGNED_FILES), "only what was signed passes"


def signed_index(data):
    is_accepted(plain := reference.join(signed_again(data, documents.CHECKPOINT), SIGNED_DATA))
    with only_errors_of_a_file():
        torchkem.load(Trickle(encrypted(plain)), IDENTITY, trusted=TRUSTED)


GAP = slice(SIGNED_ZIP.index(reference.START), zips.directory_offset(SIGNED_ZIP) - 8)


def signed_zip(data):
    text, end = signed_again(data, documents.ZIP), list(zips.END.unpack(SIGNED_ZIP[-zips.END.size :]))
    end[2] = GAP.start + len(text) + 8
    directory = SIGNED_ZIP[GAP.stop + 8 : -zips.END.size] + zips.END.pack(*end)
    is_accepted(SIGNED_ZIP[: GAP.start] + text + struct.pack("<Q", len(text)) + directory)


def folder_list(data):
    (SIGNED_FOLDER / "torchkem.sig").write_bytes(encrypted(signed_again(data, documents.FOLDER)))
    with only(SignatureError):
        torchkem.verify(SIGNED_FOLDER, IDENTITY, trusted=TRUSTED)


def signing_key(data):
    for load in (torchkem.VerifyingKey.load_all, partial(torchkem.SigningKey.load, passphrase=pem_files.PASSWORD)):
        with only(InvalidKeyError):
            assert load(io.BytesIO(data))


def signing_key_seeds():
    secret, public = (base64.b64decode(text.split("-----")[2]) for text in (SIGNER.secret_text(), str(TRUSTED)))
    return [
        secret,
        public,
        pem_files.pem(secret),
        2 * str(TRUSTED).encode(),
        pem_files.protected_forms(secret)["sha224"],
    ]


SIGNED_FILES = [reference.join(SIGNED_INDEX, SIGNED_DATA), SIGNED_ZIP]
ML_KEM = torchkem.Identity.load(STORED / "ml-kem-768.key")
UNKNOWN_STANZAS = b"-> grease a b c d\n" + base64.b64encode(bytes(48)) + b"\nAA\n-> X25519 AAAA\n\n"
OLD_FILES = [age.encrypt_to(stanza, b"a") for stanza in (age.x25519_stanza, age.scrypt_stanza)]
TARGETS = {
    "header": Target(
        age_header,
        [saved(1, [RECIPIENT] * 2), saved(1, ML_KEM.recipient), encrypted(b"", lambda _: UNKNOWN_STANZAS), *OLD_FILES],
    ),
    "armor": Target(age_armor, [age.armored(data) for data in OLD_FILES]),
    "identity-file": Target(identity_file, identity_file_seeds()),
    "bech32": Target(
        age_key,
        [IDENTITY.secret_text().encode(), f"# a\r\n{ML_KEM.secret_text()}".encode(), b"\x0aml-kem-512" + bytes(64)],
    ),
    "index": Target(safetensors_index, [json.dumps(ENTRIES | {"__metadata__": {ESCAPE: ESCAPE}}).encode()]),
    "tree": Target(
        state_tree,
        [
            tree_seed(stored_state(), ESCAPE, "b", "c", ESCAPE, "c", "b"),
            tree_seed(stored_values(), ESCAPE, "b"),
        ],
    ),
    "dcp-index": Target(dcp_index, [dcp_index_seed()]),
    "dcp-shard": Target(dcp_shard, [SHARD_TREE]),
    "key-file": Target(key_file, key_file_seeds()),
    "signing-key": Target(signing_key, signing_key_seeds()),
    "signature": Target(signature, SIGNED_FILES),
    "signed-index": Target(signed_index, [without_signature(SIGNED_INDEX)]),
    "signed-zip": Target(signed_zip, [without_signature(SIGNED_ZIP[GAP])]),
    "folder-list": Target(folder_list, [without_signature(SIGNED_LIST)]),
}

FRAGMENTS = [b"", b"\n", b"\r\n", b" ", b"-> ", b"--- ", b"=", b"1", b"\0", b"\x80", b"\x84\xff\xff\xff\xff", b"\x1b"]
VALUES = [None, True, -1, 0, 1, 2, 2**31, 2**63, 1e400, 0.5, "", "a", "../a", ESCAPE, "\ud800", [], {}, [[]], [0, 0]]


def mutate(data, random):
    """One edit: to a value, if `data` is JSON, or else to its bytes."""
    with suppress(ValueError, RecursionError):
        root = [json.loads(data)]
        places = list(places_in(root))
        (container, key), (other, other_key) = random.choice(places), random.choice(places)
        value = random.choice([random.choice(VALUES), json.loads(json.dumps(other[other_key]))])
        action = "replace" if container is root else random.choice(["replace", "replace", "remove", "add"])
        if action == "replace":
            container[key] = value
        elif action == "remove":
            del container[key]
        elif isinstance(container, list):
            container.insert(key, value)
        else:
            container[str(value)] = container[key]
        return json.dumps(root[0]).encode()
    # Most structure is near the start.
    start = random.randint(0, random.choice([len(data), min(len(data), 100)]))
    new, old = random.choice([(random.randbytes(1), 1), (random.choice(FRAGMENTS), random.choice([0, 1, 4, 10**6]))])
    return data[:start] + new + data[start + old :]


def places_in(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from places_in(container[key])
