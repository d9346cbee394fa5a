"""Input past a limit is refused at once, without the memory that it claims. What is at a limit works."""

import hashlib
import io
import itertools
import json
import sys

import pem_files
import pytest
import torch
from checkpoints import IDENTITY, Trickle, assert_same, encrypted, loaded, safetensors_bytes, saved
from past_limits import MIB, claiming, crowding, with_tree
from support import row, seeded
from test_package import python

import torchkem
from torchkem import CorruptFileError
from torchkem.age import header, stanzas
from torchkem.checkpoint import dict_keys, index, loading


@pytest.mark.long
def test_refusals_under_a_cap_on_memory(tmp_path):
    outcomes = json.loads(python("tests/past_limits.py", tmp_path))
    assert [outcomes.pop(f"planted {kind}")[1] for kind in ("bytes", "tensor")] == ["MemoryError", "RuntimeError"]
    assert len(outcomes) == 67
    for name, (words, error, message, cpu_seconds) in outcomes.items():
        assert error in ("CorruptFileError", "InvalidKeyError", "SignatureError"), name
        assert words in message, name
        assert cpu_seconds < 3, name  # the promise is one second, and a busy machine gets some room


def test_a_false_claim_in_a_long_index_is_refused_unparsed(monkeypatch):
    metadata = {"long": " " * MIB, 'a"data_offsets': '{"data_offsets":[0,99]}'}
    state = {'"data_offsets":[0,99]': torch.ones(9, dtype=torch.uint8)}
    assert_same(loaded(saved(state, metadata=metadata)), state)

    entry = {"dtype": "U8", "shape": [10], "data_offsets": [0, 10]}
    monkeypatch.setattr(index, "decode", lambda _: pytest.fail("the index was parsed"))
    with pytest.raises(CorruptFileError, match="index claims"):
        loaded(encrypted(safetensors_bytes({"__metadata__": metadata, "t": entry}, bytes(9))))


def test_the_search_for_a_false_claim_compares_numbers():
    for size, end in itertools.product([0, 9, 10, 99, 190, 899, 1000], range(1100)):
        assert index.ends_past(b'{"data_offsets" : [ 0,\n%d]}' % end, size) == (end > size)


@pytest.mark.also_simulated
def test_a_pipe_gets_no_memory_until_it_has_sent_a_sixteenth(device, monkeypatch):
    monkeypatch.setattr(loading, "destination", lambda *_: pytest.fail("a tensor was allocated"))
    with pytest.raises(CorruptFileError, match="fewer bytes"):
        torchkem.load(Trickle(claiming(17 * 20 * MIB, held=20 * MIB), MIB), IDENTITY, device=device)


@pytest.mark.also_simulated
def test_a_blob_gets_no_memory_for_more_than_it_holds(device, monkeypatch):
    monkeypatch.setattr(loading, "destination", lambda *_: pytest.fail("a tensor was allocated"))
    with pytest.raises(CorruptFileError, match="index claims"):
        torchkem.unseal(row(claiming(MIB + 1, held=MIB), device), IDENTITY)


def test_a_failed_allocation_is_told_from_a_pipes_false_claim(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("full")

    monkeypatch.setattr(loading, "destination", full)
    for held, error in [(10 * MIB, torch.OutOfMemoryError), (9 * MIB, CorruptFileError)]:
        with pytest.raises(error):
            torchkem.load(Trickle(claiming(10 * MIB, held), MIB), IDENTITY)


def test_what_is_read_ahead_from_a_pipe_is_not_lost(device):
    window = 16 if device == "cuda" else 4
    state = {"large": seeded("large", 4099).repeat(window * 20 * 256), "small": torch.ones(3, dtype=torch.uint8)}
    assert_same(torchkem.load(Trickle(saved(state), 700_001), IDENTITY, device=device), state)


def test_the_largest_header_that_save_writes_is_within_the_limit():
    name = max(torchkem.schemes(), key=lambda name: torchkem.get(name).ciphertext_bytes * name.startswith("frodokem"))
    most = stanzas.placeholders([torchkem.Identity.generate(name).recipient] * header.MAX_STANZAS)
    text = header.write(most, lambda _: bytes(32))
    assert header.read(lambda offset, size: text[offset : offset + size]).stanzas == most


def test_keys_with_one_hash():
    state = {i * sys.hash_info.modulus: None for i in range(dict_keys.MAX_EQUAL_HASHES)} | {1: None}
    assert_same(loaded(saved(state)), state)
    with pytest.raises(ValueError, match="256 keys with one hash"):
        saved(state | {-sys.hash_info.modulus: None})


def test_keys_that_crowd_a_dict():
    keys = crowding(15)
    with pytest.raises(ValueError, match="2048 collisions for each key"):
        saved(dict.fromkeys(keys))
    # Repeats at the start would leave the crowding keys out of the count for their table.
    pairs = [[["int", key], ["none", None]] for key in keys[:100] * 200 + keys]
    with pytest.raises(CorruptFileError, match="past a limit"):
        loaded(with_tree(json.dumps(["dict", pairs])))


def test_collisions_are_counted_as_a_dict_meets_them():
    hashes, slots, taken, walked = crowding(9), 512, set(), 0
    for bits in hashes:
        slot = bits % slots
        while slot in taken:
            walked, bits = walked + (bits == 0), bits >> 5
            slot = (5 * slot + bits + 1) % slots
        taken.add(slot)
    assert dict_keys._probes(hashes, slots) == walked > len(hashes) ** 2 // 8


def test_the_worst_usual_keys_are_within_the_limits():
    families = [[i * step for i in range(20_000)] for step in (1, -1, 2**14, 2**24, 2**44, 2**-16, 0.1)]
    for keys in [*families, list(itertools.product([-2, -1, 0], repeat=8))]:  # -2 and -1 have one hash
        assert dict_keys.past_a_limit(keys) is None


def test_a_name_from_a_file_is_escaped_when_saving_it_again_fails():
    with pytest.raises(TypeError) as caught:
        saved({"\x1b[2J": {"a": object()}})
    assert str(caught.value).isprintable()


def test_passphrases_of_the_recommended_cost():
    der, password, salt = pem_files.private_forms("x-wing")["seed"], b"a", pem_files.SALT
    for kdf, key in [
        (pem_files.pbkdf2(600_000, pem_files.prf("sha256")), hashlib.pbkdf2_hmac("sha256", password, salt, 600_000)),
        (
            pem_files.scrypt(1 << 17, 8, 1),
            hashlib.scrypt(password, salt=salt, n=1 << 17, r=8, p=1, maxmem=1 << 28)[:32],
        ),
    ]:
        assert torchkem.load_key(io.BytesIO(pem_files.protected(der, kdf, key)), password).kem.name == "x-wing"
