"""Wrong keys, damaged files and files that are something else."""

import io
import json
import pickle
import struct

import pytest
import safetensors.torch
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, encrypted, loaded, safetensors_bytes, saved
from reference import age
from support import row, seeded

import torchkem
from torchkem import CorruptFileError, DecryptionError, WrongKeyError

SEALED = age.CHUNK + 16
SMALL = saved(torch.ones(3))
START = SMALL.index(b"\n", SMALL.index(b"\n--- ") + 1) + 1 + 16  # of the chunks, in any file with one recipient
EMPTY = safetensors_bytes({})


def exactly(chunks):
    """A checkpoint whose last chunk is full."""
    size = chunks * age.CHUNK - 8 - 120
    text = json.dumps({"t": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode().ljust(120)
    return struct.pack("<Q", 120) + text + seeded("data", size).numpy().tobytes()


def assert_refused(data, device, error=CorruptFileError, match=None):
    for file in (io.BytesIO(data), Trickle(data, 1 << 20)):
        with pytest.raises(error, match=match):
            torchkem.load(file, IDENTITY, device=device)
    with pytest.raises(error, match=match):
        torchkem.unseal(row(data, device), IDENTITY)


def test_a_wrong_key():
    others = [torchkem.Identity.generate(), torchkem.Identity.generate("ml-kem-512")]
    with pytest.raises(
        WrongKeyError, match=r"\(ml-kem-512, x-wing\) fits any of the file's recipients \(1 of x-wing\)"
    ):
        loaded(SMALL, others)
    assert issubclass(WrongKeyError, DecryptionError)
    assert issubclass(CorruptFileError, DecryptionError)


def test_a_flip_in_any_byte_of_a_small_file():
    for place in range(len(SMALL)):
        damaged = bytearray(SMALL)
        damaged[place] ^= 1 << place % 8
        with pytest.raises(DecryptionError):
            loaded(damaged)


def test_a_cut_at_any_point_of_a_small_file():
    for size in [*range(100), *range(100, START - 120, 41), *range(START - 120, len(SMALL))]:
        assert_refused(SMALL[:size], "cpu")


@pytest.mark.parametrize(
    "plain", [exactly(3), safetensors.torch.save({"t": seeded("t", 150_000)})], ids=["full", "short"]
)
@pytest.mark.also_simulated
def test_damage_to_chunks(device, plain):
    data = encrypted(plain)
    chunks = [data[start : start + SEALED] for start in range(START, len(data), SEALED)]
    assert len(torchkem.load(Trickle(data), IDENTITY, device=device)["t"]) > 2 * age.CHUNK

    for edge in (START, START + SEALED, START + 2 * SEALED, len(data) - 17):
        for shift in (-1, 0, 1, 15, 16):
            assert_refused(data[: edge + shift], device)
        flipped = bytearray(data)
        flipped[edge + 5] ^= 0x10
        assert_refused(flipped, device)
    for order in ([1, 0, 2], [0, 2, 1], [0, 2], [0, 0, 2], [0, 1, 1, 2], [0, 1, 2, 2]):
        assert_refused(data[:START] + b"".join(chunks[i] for i in order), device)
    for extra in (b"\n", bytes(16), bytes(17), bytes(SEALED), data):
        assert_refused(data + extra, device)
    assert_refused(data[:START] + encrypted(plain)[START:], device)


@pytest.mark.also_simulated
def test_an_empty_last_chunk_after_data(device):
    assert_refused(age.encrypt(RECIPIENT._key.data, [exactly(1), b""]), device)


@pytest.mark.also_simulated
def test_unseal_names_a_bad_end_before_any_other_fault(device):
    data = encrypted(exactly(3))
    last_flipped = data[:-1] + bytes([data[-1] ^ 1])
    both_flipped = last_flipped[:START] + bytes([data[START] ^ 1]) + last_flipped[START + 1 :]
    # The chunks before the empty one are authentic, and hold all that the index claims.
    empty_last = age.encrypt(RECIPIENT._key.data, [exactly(1), b""])
    for damaged in (data[:-1], data[:-SEALED], data + b"a", data[:START], last_flipped, both_flipped, empty_last):
        with pytest.raises(CorruptFileError, match="cut short, or has bytes added"):
            torchkem.unseal(row(damaged, device), IDENTITY)


def test_a_seeking_reader_checks_the_last_chunk_first():
    with pytest.raises(CorruptFileError, match="cut short"):
        torchkem.safe_open(io.BytesIO(encrypted(exactly(3))[:-SEALED]), IDENTITY)


def with_zero_share(stanza):
    first, body = stanza.split(b"\n", 1)
    return b"-> mlkem768x25519 " + age.b64(bytes(1120)) + b"\n" + body + first + b"\n" + body


BAD_STANZAS = {
    "wrong number of arguments": lambda stanza: stanza.replace(b"\n", b" extra\n", 1),
    "wrong length": lambda stanza: stanza.replace(b"25519 ", b"25519 AAAA"),
    "invalid base64": lambda stanza: stanza + b"-> other\nAB\n",
    "too long": lambda stanza: stanza + b"-> other\n" + b"A" * 68 + b"\n",
    "neither a recipient": lambda stanza: stanza + b"->  two-spaces\n\n",
    "no recipient": lambda stanza: b"",
    "low order": with_zero_share,
    "limit of 1024 recipients": lambda stanza: stanza + b"-> other\n\n" * 1024,
    "line is over the limit": lambda stanza: b"-> " + b"x" * 65536 + b"\n\n" + stanza,
    "part is over the limit": lambda stanza: b"-> other\n" + (b"A" * 64 + b"\n") * 1400 + b"\n" + stanza,
}


@pytest.mark.parametrize("words", BAD_STANZAS)
def test_malformed_headers_with_a_good_mac(words):
    assert_refused(encrypted(EMPTY, BAD_STANZAS[words]), "cpu", match=words)


def test_unknown_stanzas_are_skipped_but_authenticated():
    unknown = b"-> grease a b\n" + b"A" * 64 + b"\n\n-> torchkem/future-kem\nAAAA\n" + b"-> other\n\n" * 1021
    data = encrypted(EMPTY, lambda stanza: unknown + stanza)
    assert torchkem.load(Trickle(data), IDENTITY) == {}
    assert_refused(data.replace(b"grease", b"greasy"), "cpu", match="MAC")


def entry(**changes):
    return {"t": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes}


def with_tree(node, version=1):
    metadata = {"torchkem": json.dumps({"version": version, "tree": node})}
    return safetensors_bytes(entry() | {"__metadata__": metadata}, bytes(4))


BAD_PLAINTEXTS = {
    "empty": b"",
    "text": b"not a checkpoint at all",
    "index past the end": struct.pack("<Q", 99_000_000) + b"{}",
    "index too deep": struct.pack("<Q", 100_000) + b"[" * 100_000,
    "index not an object": safetensors_bytes([]),
    "metadata": safetensors_bytes({"__metadata__": {"a": 1}}),
    "dtype": safetensors_bytes(entry(dtype="F128"), bytes(4)),
    "shape": safetensors_bytes(entry(shape=[2]), bytes(4)),
    "negative shape": safetensors_bytes(entry(shape=[-1, -1]), bytes(4)),
    "overflowing strides": safetensors_bytes(entry(shape=[0, 2**61, 2**61], data_offsets=[0, 0])),
    "shape of booleans": safetensors_bytes(entry(shape=[True]), bytes(4)),
    "shape not a list": safetensors_bytes(entry(shape={}), bytes(4)),
    "offsets of floats": safetensors_bytes(entry(data_offsets=[0, 4.0]), bytes(4)),
    "gap": safetensors_bytes(entry(data_offsets=[4, 8]), bytes(8)),
    "overlap": safetensors_bytes(entry() | {"u": entry()["t"]}, bytes(4)),
    "too little data": safetensors_bytes(entry(), bytes(3)),
    "too much data": safetensors_bytes(entry(), bytes(5)),
    "far too much data": safetensors_bytes(entry(), bytes(200_000)),
    "a petabyte": safetensors_bytes(entry(shape=[2**48], data_offsets=[0, 2**50]), bytes(18_000_000)),
    "unknown node": with_tree(["pickle", "gASVBAAAAAAAAABLAS4="]),
    "missing tensor": with_tree(["tensor", "u"]),
    "mistyped value": with_tree(["int", "1"]),
    "unhashable key": with_tree(["dict", [[["list", []], ["none", None]]]]),
    "deep tree": with_tree(json.loads('["list",[' * 70 + '["none",null]' + "]]" * 70)),
}


@pytest.mark.parametrize("fault", BAD_PLAINTEXTS)
@pytest.mark.also_simulated
def test_authentic_files_with_bad_contents(device, fault):
    assert_refused(encrypted(BAD_PLAINTEXTS[fault]), device)


def test_a_newer_format_says_to_upgrade():
    assert_refused(encrypted(with_tree(None, version=3)), "cpu", match="Upgrade torchkem")


def torch_saved(**options):
    torch.save({"a": torch.ones(1)}, file := io.BytesIO(), **options)
    return file.getvalue()


OTHER_FILES = [
    (safetensors.torch.save({"a": torch.ones(1)}), "plain safetensors file.*torchkem encrypt"),
    (torch_saved(), "torch.save file.*torch.load"),
    (torch_saved(_use_new_zipfile_serialization=False), "torch.save file"),
    (pickle.dumps([1]), "pickle"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer.*git lfs pull"),
    (b"-----BEGIN AGE ENCRYPTED FILE-----\nYWdl\n", "ASCII armor is cut short"),
    (b"key: -----BEGIN AGE ENCRYPTED FILE-----\n", "must start with exactly"),
    (SMALL.replace(b"\n", b"\r\n"), "treated as text"),
    (SMALL.decode("latin-1").encode("utf-16"), "treated as text"),
    (IDENTITY.secret_text().encode(), "key file"),
    (b"", "empty"),
    (b"hello", "not an age file"),
]


@pytest.mark.parametrize(("data", "words"), OTHER_FILES, ids=[words for _, words in OTHER_FILES])
def test_other_files_are_named(data, words):
    assert_refused(data, "cpu", match=words)


def test_unseal_wants_a_row_of_bytes():
    blob = row(SMALL)
    for wrong, error in [
        (SMALL, TypeError),
        (blob.int(), TypeError),
        (blob[None], ValueError),
        (blob.to("meta"), ValueError),
    ]:
        with pytest.raises(error):
            torchkem.unseal(wrong, IDENTITY)
    assert torchkem.unseal(blob.repeat_interleave(2)[::2], IDENTITY).tolist() == [1, 1, 1]
