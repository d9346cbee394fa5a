"""Real training state comes back equal, and what cannot is refused by its path."""

import collections
import copy
import enum
import io
import json
import random
import re

import numpy as np
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, loaded, saved, stored_state, stored_values
from hypothesis import given, settings
from hypothesis import strategies as st
from support import as_bytes, seeded

import torchkem
from torchkem.age import encrypt
from torchkem.checkpoint import index, saving
from torchkem.checkpoint.plaintext import Plaintext


def round_trips(state, device):
    """The state by way of a file and of a blob. Each is opened both ways, since they are the same bytes."""
    data, blob = saved(state), torchkem.seal(state, RECIPIENT)
    assert len(blob) == len(data)
    yield loaded(as_bytes(blob), device=device)
    yield torchkem.unseal(torch.frombuffer(bytearray(data), dtype=torch.uint8).to(device), IDENTITY)


def check(state, device):
    for found in round_trips(state, device):
        assert_same(found, state)


@pytest.mark.parametrize("scheme", ["x-wing", "ml-kem-768", "ntru-hps-2048-509"])
def test_stored_files_of_version_1_open(device, scheme):
    identity = torchkem.Identity.load(STORED / f"{scheme}.key")
    expected = stored_state() if scheme == "x-wing" else stored_state()["optimizer"]
    assert_same(torchkem.load(STORED / f"v1-{scheme}.age", identity, device=device), expected)


@pytest.mark.parametrize("scheme", ["x-wing", "ml-kem-768"])
def test_a_stored_file_of_mixed_recipients_opens(scheme):
    identity = torchkem.Identity.load(STORED / f"{scheme}.key")
    assert_same(torchkem.load(STORED / "v1-mixed.age", identity), stored_state())


def test_training_state(device):
    model = torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 50)).to(device)
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    schedulers = [
        torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]),
        torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer),
    ]
    model(torch.arange(4, device=device)).sum().backward()
    optimizer.step()
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedulers": [scheduler.state_dict() for scheduler in schedulers],
        "random": (random.getstate(), np.random.get_state(), torch.get_rng_state()),
    }

    for found in round_trips(state, device):
        assert_same(found, state)
        assert found["model"]["0.weight"] is found["model"]["2.weight"]
        assert found["model"]["0.weight"].device.type == device
        model.load_state_dict(found["model"])
        optimizer.load_state_dict(found["optimizer"])


@pytest.mark.parametrize("dtype", index.DTYPES)
@pytest.mark.also_simulated
def test_every_dtype(device, dtype):
    data = seeded(dtype, 6, 40, device=device)
    tensor = (data & 1 if dtype == "BOOL" else data).view(index.DTYPES[dtype])
    check({"odd": data[0, :3], "whole": tensor, "transposed": tensor.T, "empty": tensor[:0]}, device)


@pytest.mark.parametrize("window_chunks", [1, 64])
@pytest.mark.also_simulated
def test_awkward_tensors_and_their_owner_is_untouched(device, monkeypatch, window_chunks):
    monkeypatch.setattr(saving, "window_bytes", lambda _: window_chunks * 65536)
    monkeypatch.setattr(saving, "_COPIED_WINDOW_BYTES", window_chunks * 65536)
    base = seeded("base", 7, 50, 301, device=device).float()
    numbers = torch.complex(base, base + 1)
    state = {
        "scalar": base[1, 2, 3],
        "permuted": base.permute(2, 0, 1),
        "stepped": base.view(-1)[1::3],
        "one long row": base.view(1, -1)[:, ::2],
        "expanded": base[0, 0].expand(300, -1),
        "conjugate": numbers.conj(),
        "plain": numbers,
        "negative": numbers.conj().imag,
        "empties": [base[:0], base[:0], torch.empty(3, 0, 2, device=device)],
        "parameter": torch.nn.Parameter(base[2]),
        "in a graph": base.clone().requires_grad_().transpose(0, 1),
        "channels last": base[None].contiguous(memory_format=torch.channels_last),
        "on the cpu": [seeded("cpu", 70_001), torch.tensor(3), base.cpu().mT],
    }
    before = base.clone(), numbers.clone()

    check(state, device)

    assert all(map(torch.equal, before, (base, numbers)))


@pytest.mark.also_simulated
def test_a_window_stages_no_more_than_it_copies(device):
    state = [torch.ones(4, 4, device=device).T, torch.ones(1 << 20, device=device)]
    plaintext = Plaintext(state, None)
    pieces, _ = plaintext.window(0, plaintext.size)
    assert pieces[2].data_ptr() == state[1].data_ptr()
    assert pieces[1].untyped_storage().nbytes() == plaintext.size - state[1].nbytes


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.also_simulated
def test_windows_in_memory_grow_and_are_cut_up_where_a_tensor_is_copied(device, monkeypatch, step):
    monkeypatch.setattr(encrypt, "_FIRST_IN_MEMORY_BYTES", 65536)
    monkeypatch.setattr(encrypt, "_FIRST_IN_MEMORY_TENSORS", 0)
    monkeypatch.setattr(saving, "window_bytes", lambda _: 2 * 65536)
    monkeypatch.setattr(saving, "_COPIED_WINDOW_BYTES", 2 * 65536)
    state = [seeded(size, size, device=device) for size in (400_000, 3, 300_001)]
    state.append(seeded("last", 200_001 * step, device=device)[::step])

    check(state, device)

    plaintext = Plaintext(state, None)
    starts = [begin // 65536 for begin, _ in saving._blob_windows(plaintext, 0, plaintext.size)]
    assert starts == ([0, 1, 5] if step == 1 else [0, 1, 5, 7, 9, 11, 13])


@pytest.mark.parametrize(("tensors", "windows"), [(0, 1), (1, 1), (16, 1), (17, 2), (256, 3), (10_000, 3)])
def test_only_many_tensors_take_several_windows_in_memory(tensors, windows):
    found = list(encrypt.growing_ranges(0, 2**32 + 5, tensors))
    assert len(found) == windows
    assert [begin for begin, _ in found] + [2**32 + 5] == [0] + [end for _, end in found]
    assert all(begin % 65536 == 0 for begin, _ in found)


@pytest.mark.also_simulated
def test_views_that_differ_are_copies(device):
    base = torch.arange(9.0, device=device).view(3, 3)
    found = loaded(saved([base, base.T, base[1], base.view(torch.int32), base.detach()]))
    assert len({tensor.data_ptr() for tensor in found}) == 4
    assert found[4] is found[0]

    found = loaded(saved([base, base.T, base.T]))  # tied, but not to the first at their address
    assert found[0] is not found[1] is found[2]


def test_subclasses_and_numpy_scalars_come_back_as_base_types():
    point, level = collections.namedtuple("Point", "x y"), enum.IntEnum("Level", "LOW")
    given = [torch.Size([2]), torch.__version__, point(1, 2), level.LOW, collections.defaultdict(int, {level.LOW: 1})]
    given += [np.float32(0.5), np.float64(2), np.int64(3), np.bool_(True), np.str_("s"), {np.int8(1): torch.ones(1)}]
    expected = [(2,), "".join(torch.__version__), (1, 2), 1, {1: 1}, 0.5, 2.0, 3, True, "s", {1: torch.ones(1)}]
    assert_same(loaded(saved(given)), expected)


def test_awkward_arrays(device):
    base = np.arange(12, dtype=np.float32).reshape(3, 4)
    check([base, base.T, base[::-1], np.array(5), base[:0], np.frombuffer(b"read only", np.uint8)], device)
    fields = np.array([(1, 2.5), (3, 4.5)], "u1, f4")["f1"]  # a stride of 5 bytes
    check(
        [fields, fields[:1], fields[:0], base[:1][::-1], base[:, :1][:, ::-1], np.broadcast_to(base, (2, 3, 4))], device
    )
    assert_same(loaded(saved(base.astype(">f4"))), base)


plain = st.none() | st.booleans() | st.integers() | st.text(st.characters(exclude_categories=())) | st.binary()
keys = st.sampled_from(["a", "b", "a.b", "a#2", "", "__metadata__", "tensor", 0, "0"]) | plain | st.tuples(plain)
tensors = st.builds(
    lambda dtype, shape: seeded(shape, *shape, 8).view(dtype)[..., 0],
    st.sampled_from([torch.uint8, torch.float16, torch.float32, torch.int64]),
    st.lists(st.integers(1, 4), max_size=3),
)
states = st.recursive(
    plain | st.floats() | tensors | tensors,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.dictionaries(keys, inner, max_size=4)
        | st.dictionaries(keys, inner, max_size=4).map(collections.OrderedDict)
    ),
)


@settings(max_examples=100)
@given(states)
def test_any_nested_state(device, state):
    check(torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), state), device)


@given(states | st.just(stored_values()), st.dictionaries(st.text(), st.text(), max_size=2))
def test_the_index_and_the_tree_are_what_json_dumps_would_write(state, metadata):
    (start, *_), _ = Plaintext(state, metadata).window(0, 1)
    text = as_bytes(start)[8:].decode().rstrip(" ")
    for document in (text, json.loads(text)["__metadata__"]["torchkem"]):
        assert document == json.dumps(json.loads(document), separators=(",", ":"))


@given(chunks=st.integers(1, 3), more=st.integers(-17, 17))
def test_sizes_around_the_chunk_boundary(device, chunks, more):
    start = len(index.encode({"tensor": torch.empty(99_999, dtype=torch.uint8)}, {"torchkem": "x" * 50})[0])
    for size in (chunks * 65536 + more - start + shift for shift in (-16, 0, 16)):
        check(seeded(size, size, device=device), device)


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def freed():
    tensor = torch.ones(9)[1:]
    tensor.untyped_storage().resize_(0)  # as FSDP does between steps
    return tensor


REFUSED = {
    "freed": freed,
    "sparse": lambda: torch.eye(2).to_sparse(),
    "meta": lambda: torch.empty(2, device="meta"),
    "complex128": lambda: torch.zeros(2, dtype=torch.complex128),
    "object": object,
    "Linear": lambda: torch.nn.Linear(1, 1),
    "range": lambda: range(2),
    "Wrapper": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (2,)),
    "UninitializedParameter": torch.nn.UninitializedParameter,
    "<U1": lambda: np.array(["a"]),
    "MaskedArray": lambda: np.ma.masked_array([1], [True]),
    "datetime64": lambda: np.datetime64(0, "ns"),
    "0-dimensional": lambda: torch.zeros((), dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    "dict key": lambda: {range(2): 1},
    "set member": lambda: {torch.ones(1)},
}


@pytest.mark.parametrize("what", REFUSED)
def test_refused_by_its_path_before_a_byte_is_written(what):
    file = io.BytesIO()
    with pytest.raises(TypeError, match=re.escape("state['extra'][1]") + ".*" + what):
        torchkem.save({"good": torch.ones(2), "extra": [0, REFUSED[what]()]}, file, RECIPIENT)
    assert not file.getvalue()


def test_save_refuses_what_load_would(monkeypatch):
    deep = 0
    for _ in range(64):
        deep = {"level": copy.copy(deep)}
    circular = []
    circular.append(circular)
    assert_same(loaded(saved(deep)), deep)

    deep_tensor = torch.utils._pytree.tree_map(torch.tensor, deep)
    assert_same(loaded(saved(deep_tensor)), deep_tensor)

    for state in ([deep], [deep_tensor], circular, 2**2048):
        with pytest.raises(ValueError, match="over the limit"):
            saved(state)
    with pytest.raises(ValueError, match="at most 1024 recipients"):
        saved(0, [RECIPIENT] * 1025)
    monkeypatch.setattr(index, "MAX_INDEX_BYTES", 1000)
    with pytest.raises(ValueError, match="Store large data as tensors"):
        saved("x" * 1000)


@pytest.mark.parametrize(
    ("metadata", "error"),
    [({"a": 1}, TypeError), ("a", TypeError), ({"torchkem": ""}, ValueError), ({"a": "\ud800"}, ValueError)],
)
def test_bad_metadata(metadata, error):
    with pytest.raises(error):
        saved(0, metadata=metadata)


def test_the_default_device_and_dtype_change_nothing():
    state = stored_state()
    with torch.device("meta"), torch.inference_mode():
        found = [*round_trips(state, "cpu"), torchkem.Identity.parse(torchkem.Identity.generate().secret_text())]
    assert_same(found[:2], [state, state])


@pytest.mark.cuda
def test_a_blob_is_on_the_first_cuda_tensors_device():
    assert torchkem.seal([torch.ones(1), torch.ones(0, device="cuda")], RECIPIENT).is_cuda
    assert not torchkem.seal([torch.ones(1)], RECIPIENT).is_cuda
