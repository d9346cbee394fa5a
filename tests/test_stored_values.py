"""The values of format version 2, and files that other programs read or edit."""

import io
import json
import pathlib
import pickle
import sys

import pytest
import safetensors
import safetensors.torch
import torch
from checkpoints import (
    IDENTITY,
    STORED,
    Trickle,
    assert_same,
    decrypted,
    encrypted,
    loaded,
    safetensors_bytes,
    saved,
    stored_state,
    stored_values,
)
from hypothesis import given
from hypothesis import strategies as st
from support import as_bytes, seeded

import torchkem
from torchkem import CorruptFileError
from torchkem.checkpoint import index


def metadata_in(data):
    plain = decrypted(data)
    return json.loads(plain[8 : 8 + int.from_bytes(plain[:8], "little")])["__metadata__"]


def version_of(data):
    return json.loads(metadata_in(data)["torchkem"])["version"]


def test_the_stored_file_of_version_2_opens(device):
    assert_same(torchkem.load(STORED / "v2-x-wing.age", IDENTITY, device=device), stored_values())
    assert '"long_bytes"' in metadata_in((STORED / "v2-x-wing.age").read_bytes())["torchkem"]


@pytest.mark.parametrize("name", stored_values())
def test_only_a_new_kind_of_value_makes_a_file_version_2(name):
    data = saved(state := [stored_state(), stored_values()[name]])
    assert_same(loaded(data), state)
    assert version_of(data) == (1 if name in ("weight", "long") else 2)


atoms = st.integers() | st.text() | st.binary() | st.complex_numbers() | st.sampled_from([torch.int8, None, 0.5])
members = st.recursive(atoms, lambda inner: st.frozensets(inner, max_size=3) | st.tuples(inner))


@given(st.sets(members.filter(lambda member: "nan" not in repr(member))), st.complex_numbers(), st.binary())
def test_any_set_number_and_buffer(values, number, data):
    found = loaded(saved([values, number, bytearray(data), io.BytesIO(data)]))
    assert found[0] == values
    assert_same(found[1:], [number, bytearray(data), io.BytesIO(data)])


def test_every_dtype_as_a_value():
    dtypes = [value for value in vars(torch).values() if isinstance(value, torch.dtype)]
    assert loaded(saved(dtypes)) == dtypes


def test_bytes_that_overflow_the_index_are_stored_beside_it(device):
    data = as_bytes(seeded("long", 1_000_001)) * 76
    state = {"blob": data, "buffer": io.BytesIO(data[:999]), "array": bytearray(data[:300]), data[:500]: b"short"}
    file = saved(state)
    assert len(file) < 1.001 * len(data)
    found = loaded(file, device=device)
    assert found.pop("blob") == state.pop("blob")
    assert_same(found, state)


@pytest.mark.long
@pytest.mark.parametrize("shift", [0, 12, 32, 40])
def test_usual_large_sets_are_within_the_limits(shift):
    for values in (
        {i << shift for i in range(30_000)},
        {i / 2**shift for i in range(30_000)},
        {(i, i << shift) for i in range(10_000)},
    ):
        assert loaded(saved(values)) == values


def with_tree(node):
    return encrypted(safetensors_bytes({"__metadata__": {"torchkem": json.dumps({"version": 2, "tree": node})}}))


@pytest.mark.parametrize(
    "node",
    [
        ["set", [["int", i * sys.hash_info.modulus] for i in range(300)]],
        ["frozenset", [["list", []]]],
        ["dtype", "torch.load"],
        ["device", "nowhere"],
        ["complex", "1"],
        ["bytearray", ["int", 2**40]],
        ["bytes_io", ["bytes", ""], -1],
        ["long_bytes", "missing"],
        ["path", None],
    ],
    ids=lambda node: node[0],
)
def test_a_malformed_node(node):
    with pytest.raises(CorruptFileError, match="malformed or past a limit"):
        loaded(with_tree(node))


def test_a_path_is_only_text():
    assert loaded(with_tree(["path", "/no/such/file"])) == pathlib.Path("/no/such/file")


@pytest.mark.parametrize("given", [None, {"run": "a"}, {"format": "pt"}, {"format": "np"}])
def test_other_readers_get_a_format_and_the_caller_gets_only_its_own_metadata(tmp_path, given):
    (tmp_path / "plain").write_bytes(decrypted(data := saved({"w": torch.ones(2)}, metadata=given)))
    with safetensors.safe_open(tmp_path / "plain", "pt") as file:
        assert file.metadata()["format"] == (given or {}).get("format", "pt")
    assert torchkem.safe_open(io.BytesIO(data), IDENTITY).metadata() == given


def edited(state, **more):
    """As a tool does that adds tensors, and copies the metadata."""
    tensors = safetensors.torch.load(decrypted(data := saved(state)))
    return encrypted(safetensors.torch.save(tensors | more, metadata_in(data)))


def test_a_tensor_that_the_tree_does_not_name_is_never_dropped():
    old, new = torch.ones(2), torch.zeros(3)
    assert_same(loaded(edited({"old": old, "step": 1}, new=new)), {"old": old, "step": 1, "new": new})
    with pytest.raises(ValueError, match=r"tensor for into\['new'\]"):
        loaded(edited({"old": old}, new=new), into={"old": old})
    for state in ([old], {"new": 1}):
        with pytest.raises(CorruptFileError, match="'new' that its tree of state has no place for"):
            loaded(edited(state, new=new))
        assert_same(torchkem.safe_open(io.BytesIO(edited(state, new=new)), IDENTITY).get_tensor("new"), new)


@pytest.mark.parametrize(("dtype", "shape"), [("F6_E2M3", [4]), ("F6_E3M2", [2, 2]), ("F4", [2, 3])])
def test_a_tensor_that_torch_cannot_hold_spoils_no_other(dtype, shape):
    entries = {"odd": (dtype, shape, [0, 3]), "usual": ("U8", [2], [3, 5])}
    fields = {
        name: dict(zip(["dtype", "shape", "data_offsets"], entry, strict=True)) for name, entry in entries.items()
    }
    data = encrypted(safetensors_bytes(fields, bytes(range(5))))

    file = torchkem.safe_open(io.BytesIO(data), IDENTITY)

    assert file.get_tensor("usual").tolist() == [3, 4]
    assert (file.get_slice("odd").get_dtype(), file.get_slice("odd").get_shape()) == (dtype, shape)
    for call in (lambda: file.get_tensor("odd"), lambda: loaded(data)):
        with pytest.raises(ValueError, match=f"torch cannot hold 'odd', which is {dtype}"):
            call()


@pytest.mark.parametrize("zipped", [True, False])
def test_an_encrypted_torch_file_is_named_and_the_advice_works(zipped):
    torch.save({"w": torch.ones(2)}, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    data = encrypted(file.getvalue())
    for source in (io.BytesIO(data), Trickle(data)):
        with pytest.raises(CorruptFileError, match=r"is a torch.save file.*torch.load\(torchkem.open"):
            torchkem.load(source, IDENTITY)
    opened = torchkem.open(io.BytesIO(data), "rb", identities=IDENTITY)
    assert_same(torch.load(opened, weights_only=zipped), {"w": torch.ones(2)})  # torch 2.16 wants a zip for that


@pytest.mark.parametrize(
    "plain", [b"some text of another kind", b"\x89PNG\r\n\x1a\n" + bytes(9), pickle.dumps([1] * 9)]
)
def test_other_contents_are_not_called_over_the_limit(plain):
    assert int.from_bytes(plain[:8], "little") > index.MAX_INDEX_BYTES
    with pytest.raises(CorruptFileError, match=r"torchkem\.open") as caught:
        loaded(encrypted(plain))
    assert "limit" not in str(caught.value)
