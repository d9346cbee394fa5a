"""Distributed checkpoints that are damaged, or that someone with the public key has changed."""

import functools
import os
import shutil

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, STORED
from dcp_support import load, load_all, save
from hypothesis import given, settings
from hypothesis import strategies as st

import torchkem
from torchkem import CorruptFileError
from torchkem.dcp import Reader, index

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "v1-dcp", tmp_path / "run")


def shards(folder):
    return sorted(folder.glob("dcp-rank*"))


def swap(first, second):
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


def encrypt_anew(path, recipient):
    torchkem.save(torchkem.load(path, IDENTITY), path, recipient)


DAMAGE = {
    "missing": (lambda first, second: second.unlink(), "rank1.*missing"),
    "a pipe": (lambda first, second: (second.unlink(), os.mkfifo(second)), "rank1.*missing"),
    "swapped": (swap, "rank0.*swapped"),
    "same contents": (lambda first, second: encrypt_anew(second, RECIPIENT), "rank1.*another save"),
    "another key": (lambda first, _: encrypt_anew(first, torchkem.Identity.generate().recipient), "another save"),
    "cut short": (lambda first, second: os.truncate(second, second.stat().st_size - 1), "rank1.*cut short"),
    "emptied": (lambda first, second: os.truncate(first, 0), "rank0.*empty"),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_every_shard_is_bound_even_if_nothing_is_needed_from_it(folder, fault):
    damage, words = DAMAGE[fault]
    damage(*shards(folder))
    reader = Reader(folder, IDENTITY)
    for state in ({}, {"model": {"columns": torch.empty(2, 7)}}):
        with pytest.raises(dcp.CheckpointException, match=f"CorruptFileError: shard .*{words}"):
            dcp.load(state, storage_reader=reader)


@pytest.mark.also_simulated
def test_a_damaged_chunk_leaves_no_forged_byte_in_the_state(tmp_path, device):
    save({"weight": torch.ones(100_000)}, tmp_path)
    (shard,) = shards(tmp_path)
    data = bytearray(shard.read_bytes())
    data[200_000] ^= 1
    shard.write_bytes(data)
    state = {"weight": torch.ones(100_000, device=device)}
    with pytest.raises(CorruptFileError, match=r"chunk 3.*not authentic"):
        load(state, tmp_path)
    assert not state["weight"].any()


def test_a_damaged_index(folder):
    path = folder / "dcp-index.age"
    data = path.read_bytes()
    for damaged in (b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1]), shards(folder)[0].read_bytes()):
        path.write_bytes(damaged)
        with pytest.raises(CorruptFileError):
            Reader(folder, IDENTITY)


def rewrite(folder, edit):
    state = torchkem.load(folder / "dcp-index.age", IDENTITY)
    edit(state)
    torchkem.save(state, folder / "dcp-index.age", RECIPIENT)


def named(name):
    return lambda state: state["shards"][0].__setitem__(0, name.format(state["shards"][0][0]))


def item(value, path=None, name="\x1b[2J"):
    def edit(state):
        key = name if path is None else ".".join(map(str, path))
        state["items"][key] = value
        state["planner_data"] |= {} if path is None else {key: path}

    return edit


def tensor(shape, *rows, dtype="U8"):
    return [dtype, shape, np.array(rows, dtype=np.int64).reshape(-1, 1 + 2 * len(shape))]


def repeated(table):
    return lambda state: state["items"].update({str(i): ["U8", [len(table)], table] for i in range(1000)})


FORGERIES = [
    (lambda state: state.update(dcp_version=2, items=None), "Upgrade torchkem"),
    (lambda state: state.update(dcp_version=0), "not the index"),
    (lambda state: state.pop("items"), "not the index"),
    *[(named(name), "name that torchkem gives") for name in ("../{}", "/{}", "a/{}", "{}/..", "{}\n", "\x1b[2J", "")],
    (lambda state: state["shards"].append(state["shards"][0]), "listed twice"),
    (lambda state: state["shards"][0].__setitem__(1, "\x1b"), "malformed"),
    (lambda state: state["shards"][0].__setitem__(1, ""), "another save"),
    (lambda state: state["shards"].reverse(), "lacks"),
    (item(2), "in no shard"),
    (item(-1), "in no shard"),
    (item(0), "lacks"),
    (item("text"), "neither a tensor nor a rank"),
    (item(tensor([4], [0, 0, 4])), "lacks the part"),
    (item(tensor([9, 3], [0, 0, 0, 9, 3]), name="model.rows"), "lacks the part"),
    (item(tensor([4], [2, 0, 4])), "in no shard"),
    (item(tensor([4], [0, 0, 4], dtype="\x1b")), "unknown dtype"),
    (item(["U8", [4], np.zeros((1, 3))]), "table of parts"),
    (item(tensor([4], [0, 0, 3])), "leave a gap"),
    (item(tensor([4], [0, 0, 2], [1, 1, 2])), "overlap"),
    (item(tensor([4], [0, 0, 5], [1, 5, -1])), "lie outside"),
    (item(tensor([], [0], [1])), "overlap"),
    (item(tensor([-1])), "negative"),
    (item(tensor([0, 2**70])), "past a limit"),
    (item(tensor([0] * 65)), "past a limit"),
    (item(tensor([2**50], [0, 0, 2**50])), "far more bytes"),
    (repeated(np.array([[0, i, 1] for i in range(10_000)])), "more parts than it holds"),
    (lambda state: state.update(planner_data=[]), "not a dict"),
    (lambda state: state["planner_data"].update(empty=("other",)), "not its path"),
    (item(0, ("a", -1)), "not its path"),
    (item(0, ("a",) * 65), "64 deep"),
    (item(0, ("a", 2**30)), "gaps"),
    (item(0, ("empty", "a")), "inside another"),
    (item(0, ("model",)), "inside another"),
    (item(0, ("model", 0)), "both a dict and a list"),
    (item(0, ("\x1b[2J", 1)), "lacks"),
]


@pytest.mark.parametrize(("edit", "words"), FORGERIES, ids=[words for _, words in FORGERIES])
def test_an_index_that_is_authentic_but_false(folder, edit, words):
    rewrite(folder, edit)
    with pytest.raises(CorruptFileError, match=words) as caught:
        load_all(folder)
    assert str(caught.value).isprintable()


@settings(max_examples=300)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(1, 2)] * 2), max_size=4))
def test_blocks_tile_just_when_each_element_is_covered_once(boxes):
    counts = np.zeros((4, 4), dtype=int)
    counts[:2, :2] = -1
    for row, column, height, width in boxes:
        counts[row : row + height, column : column + width] += 1
    assert index._tile([index.Block(0, box[:2], box[2:]) for box in boxes], (2, 2)) == (not counts.any())


def test_the_writer_refuses_what_the_reader_would(tmp_path, monkeypatch):
    save({"step": 1}, tmp_path)
    with pytest.raises(ValueError, match="64 deep"):
        save(functools.reduce(lambda inner, _: {"a": inner}, range(65), 0), tmp_path)
    with pytest.raises(ValueError, match="tied over the limit"):
        save(dict.fromkeys(map(str, range(1200)), torch.ones(1 << 20)), tmp_path)
    monkeypatch.setattr(index, "MAX_BYTES", 2000)
    with pytest.raises(ValueError, match="index would be over the limit"):
        save(dict.fromkeys(map(str, range(100)), 0), tmp_path)
    assert load_all(tmp_path) == {"step": 1}
