"""Signed distributed checkpoints."""

import shutil

import dcp_support
import pytest
import ranks
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, decrypted
from folders import OTHER, tree_of
from signing import SIGNER, STRANGER, TRUSTED, flipped, forge, replaced
from support import as_bytes, seeded

import torchkem
from torchkem import SignatureError
from torchkem.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
INDEX = "dcp-index.age"


def state(seed=0, device="cpu"):
    return {"w": seeded(seed, 3, 500_000, device=device), "step": 1234 + seed, "random": (seeded(seed, 16), "é")}


def save(directory, seed=0, signer=SIGNER, device="cpu"):
    dcp_support.save(state(seed, device), Writer(directory, RECIPIENT, signer=signer))
    return directory


def load(directory, into=None, identity=IDENTITY):
    into = into or {"w": torch.zeros(3, 500_000, dtype=torch.uint8), "step": 0, "random": ()}
    dcp_support.unwrapped(dcp.load, into, storage_reader=Reader(directory, identity, trusted=TRUSTED))
    return into


def shard(directory):
    return next(directory.glob("dcp-rank0-*"))


def test_it_loads_with_trust_and_without_and_stays_signed_through_rekey(tmp_path, device):
    save(tmp_path / "sync", device=device)
    dcp.async_save(state(0, device), storage_writer=Writer(tmp_path / "async", RECIPIENT, signer=SIGNER)).result()
    for directory in (tmp_path / "sync", tmp_path / "async"):
        assert_same(dcp_support.load(state(1), directory), state())
        assert_same(load(directory, state(1, device)), state())
        torchkem.rekey(directory, IDENTITY, OTHER.recipient)
        assert_same(load(directory, identity=OTHER), state())
        torchkem.rekey(directory, OTHER, RECIPIENT, again := directory.with_suffix(".again"))
        torchkem.verify(again, IDENTITY, trusted=TRUSTED)


def with_other_saves_shard(directory):
    forge(shard(directory), lambda _: decrypted(shard(save(directory.with_name("other"), 1)).read_bytes()))


def with_other_saves_digest_too(directory):
    with_other_saves_shard(directory)
    old, new = (torchkem.load(one / INDEX, IDENTITY)["digests"][0] for one in (directory, directory.with_name("other")))
    forge(directory / INDEX, replaced(old.encode(), new.encode()))


def without_an_item(directory):
    index = torchkem.load(directory / INDEX, IDENTITY)
    del index["items"]["step"]
    torchkem.save(index, directory / INDEX, RECIPIENT)


FORGERIES = {
    "tensor": lambda directory: forge(shard(directory), flipped(-100)),
    "tensor inside a value": lambda directory: forge(shard(directory), flipped(-1)),
    "value": lambda directory: forge(shard(directory), replaced(b"1234", b"1235")),
    "other save's shard": with_other_saves_shard,
    "and its digest": with_other_saves_digest_too,
    "shard dropped": lambda directory: shard(directory).unlink(),
    "shard cut": lambda directory: forge(shard(directory), lambda plain: plain[:-1]),
    "item dropped": without_an_item,
    "item renamed": lambda directory: forge(directory / INDEX, replaced(b"step", b"stop")),
    "table of blocks": lambda directory: forge(directory / INDEX, flipped(-8)),
    "unsigned": lambda directory: save(directory, signer=None),
    "stranger": lambda directory: save(directory, signer=STRANGER),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_recipient_cannot_forge(tmp_path, name):
    FORGERIES[name](directory := save(tmp_path / "run"))
    for read in (lambda: load(directory), lambda: torchkem.verify(directory, IDENTITY, trusted=TRUSTED)):
        with pytest.raises(SignatureError):
            read()


def test_rekey_does_not_launder_a_forgery(tmp_path):
    with_other_saves_shard(directory := save(tmp_path / "run"))
    torchkem.rekey(directory, IDENTITY, RECIPIENT)
    with pytest.raises(SignatureError, match="another save"):
        load(directory)


def test_rekey_loses_nothing_of_an_index_that_it_cannot_keep_signed(tmp_path):
    (old := shard(save(tmp_path))).rename(old.with_name(old.name.replace("rank0", "rank7")))
    forge(tmp_path / INDEX, replaced(b"rank0", b"rank7"))
    before = tree_of(tmp_path)
    with pytest.raises(torchkem.CorruptFileError, match="not written as torchkem does"):
        torchkem.rekey(tmp_path, IDENTITY, OTHER.recipient)
    assert tree_of(tmp_path) == before


def test_nothing_unverified_is_left_in_a_tensor(tmp_path, device):
    forge(shard(save(tmp_path)), lambda plain: plain[:-100_000] + b"\xee" * 100_000)
    for target in (torch.ones(3, 500_000, dtype=torch.uint8), torch.ones(500_000, 3, dtype=torch.uint8).T):
        with pytest.raises(SignatureError):
            load(tmp_path, {"w": (target := target.to(device))})
        assert set(as_bytes(target)) <= {0, 1}


@pytest.mark.long
def test_two_ranks_of_which_one_holds_the_key(tmp_path):
    for heard in ranks.run(2, ranks.sign_and_verify, tmp_path):
        assert heard == {"not the coordinator": {0: ValueError}, "two saves": {0: SignatureError}}
    forge(next((tmp_path / "run").glob("dcp-rank1-*")), replaced(b"matrix", b"matrox"))
    with pytest.raises(SignatureError, match="shard dcp-rank1"):  # though nothing is needed from it
        dcp_support.unwrapped(dcp.load, {}, storage_reader=Reader(tmp_path / "run", IDENTITY, trusted=TRUSTED))


def test_the_stored_sample(tmp_path):
    torchkem.rekey(shutil.copytree(STORED / "v1-dcp-signed", tmp_path / "copy"), IDENTITY, RECIPIENT)
    for directory in (STORED / "v1-dcp-signed", tmp_path / "copy"):
        torchkem.verify(directory, IDENTITY, trusted=TRUSTED)
        assert_same(dcp_support.load_all(directory)["model"], dcp_support.stored_state()["model"])
