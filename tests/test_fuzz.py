"""Seeded fuzzing of every parser. fuzz.py runs the same targets for longer, guided by coverage."""

import base64
import copy
import json
import random

import numpy as np
import pytest
import torch
from fuzz_targets import DCP_INDEX, TARGETS, load_with_index, mutate, places_in
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyasn1.codec.der import decoder

from torchkem import cli, key_input
from torchkem.age import armor, bech32, header
from torchkem.checkpoint import loading, tree
from torchkem.dcp import index
from torchkem.key_files import der, pem
from torchkem.signing import documents


def fuzz(name):
    run, seeds = TARGETS[name]

    @settings(max_examples=150, phases=[Phase.generate], report_multiple_bugs=False)
    @given(st.sampled_from(seeds), st.lists(st.integers(0, 2**64), min_size=1, max_size=3))
    def campaign(data, edits):
        for edit in edits:
            run(data := mutate(data, random.Random(edit)))

    campaign()


@pytest.mark.parametrize("name", TARGETS)
def test_only_the_documented_errors_come_out(name):
    fuzz(name)


@pytest.mark.parametrize("array", [np.ones(2, np.int64), torch.ones(2), torch.ones(0)], ids=str)
def test_an_array_in_any_place_of_a_distributed_index(array):
    # Comparing one raises, where any other value would only be unequal.
    state = copy.deepcopy(DCP_INDEX)
    for container, key in list(places_in(state)):
        before, container[key] = container[key], array
        load_with_index(state)
        container[key] = before


def unguarded_walk(metadata, leaf, stored=()):
    return tree.Builder(leaf).value(json.loads(metadata[tree.KEY])["tree"], ())


def unguarded_items(stored, room):
    return {name: item if isinstance(item, int) else index._tensor(*item) for name, item in stored.items()}


PLANTED_FAULTS = {
    "header": (header, "decode_base64", lambda text: base64.b64decode(text + "==")),
    "armor": (armor, "_last_line", lambda rest, _: base64.b64decode(rest.partition(b"-")[0])),
    "identity-file": (key_input, "text_of", bytes.decode),
    "bech32": (bech32, "_checksum", lambda prefix, groups: 0),
    "index": (cli, "printable", str),
    "tree": (tree, "walk", unguarded_walk),
    "dcp-index": (index, "_items", unguarded_items),
    "dcp-shard": (tree, "walk", unguarded_walk),
    "key-file": (der, "decode", lambda data, schema: decoder.decode(bytes(data), asn1Spec=schema())[0]),
    "signing-key": (pem, "_decode", base64.b64decode),
    "signature": (documents, "check_signature", lambda *_: None),
    "signed-index": (loading, "decode_digests", lambda text, _: base64.b64decode(text)),
    "signed-zip": (documents, "parsed", json.loads),
    "folder-list": (documents, "parsed", json.loads),
}


@pytest.mark.parametrize("name", TARGETS)
def test_fuzzing_finds_a_check_that_is_taken_out(name, monkeypatch):
    monkeypatch.setattr(*PLANTED_FAULTS[name])
    with pytest.raises(Exception) as caught:
        fuzz(name)
    assert any(entry.path.name == "fuzz_targets.py" for entry in caught.traceback if not isinstance(entry.path, str))
