"""Single tensors and slices, at the cost of only their chunks."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, encrypted, saved, stored_state
from hypothesis import given, settings
from hypothesis import strategies as st
from support import seeded

import torchkem

CUBE = seeded("cube", 5, 30, 4004).view(torch.int32)
CUBE_FILE = saved({"odd": seeded("odd", 3), "cube": CUBE})


class Counting(io.BytesIO):
    count = 0

    def read(self, size):
        data = super().read(size)
        self.count += len(data)
        return data


def test_names_metadata_and_tensors(device):
    state = stored_state()
    with torchkem.safe_open(io.BytesIO(saved(state, metadata={"run": "7"})), IDENTITY, device=device) as file:
        assert file.keys() == [
            "array",
            "empty",
            "model.embed.weight",
            "model.head.weight",
            "model.mask",
            "model.mask#2",
            "optimizer.0.step",
        ]
        assert file.metadata() == {"run": "7"}
        assert_same(file.get_tensor("model.head.weight"), state["model"]["embed.weight"])
        assert_same(file.get_tensor("model.mask#2"), state["model.mask"])
        assert_same(file.get_tensor("optimizer.0.step"), torch.tensor(7.0))
        assert_same(file.get_tensor("empty"), state["empty"])
        assert file.get_tensor("array").device.type == device
        part = file.get_slice("model.embed.weight")
        assert (part.get_shape(), part.get_dtype()) == ([130, 256], "BF16")
        with pytest.raises(KeyError, match="no tensor 'model'"):
            file.get_tensor("model")
        with pytest.raises(IndexError):
            part[130]
        with pytest.raises(TypeError, match="takes integers, slices"):
            part[[1, 2]]
    with pytest.raises(ValueError, match="closed"):
        part[0]


def test_reserved_and_root_names():
    for state, names in [(torch.ones(1), ["tensor"]), ({"__metadata__": torch.ones(1)}, ["__metadata__#2"])]:
        file = torchkem.safe_open(io.BytesIO(saved(state)), IDENTITY)
        assert (file.keys(), file.metadata()) == (names, None)


bound = st.none() | st.integers(-40, 40)
steps = st.integers(-5, 4) | st.builds(slice, bound, bound, st.none() | st.integers(1, 20))


@settings(max_examples=100)
@given(selection=st.lists(steps, max_size=3), extra=st.sampled_from([(), (...,), (None,)]))
def test_any_slice(device, selection, extra):
    with torchkem.safe_open(io.BytesIO(CUBE_FILE), IDENTITY, device=device) as file:
        assert_same(file.get_slice("cube")[(*extra, *selection)], CUBE[(*extra, *selection)])


@pytest.mark.parametrize(
    ("selection", "chunks"),
    [(slice(1), 17), ((3, slice(8)), 2), ((slice(None), slice(8)), 16), ((slice(None, None, 4), 5), 2), (slice(0), 0)],
    ids=str,
)
def test_only_the_chunks_that_are_needed_are_read(selection, chunks):
    tensor = torch.arange(8 << 18).view(8, -1).int()
    source = Counting(saved({"t": tensor}))
    with torchkem.safe_open(source, IDENTITY) as file:
        assert source.count < 4 * 65552
        source.count = 0
        assert torch.equal(file.get_slice("t")[selection], tensor[selection])
        assert source.count <= chunks * 65553


def test_damage_elsewhere_is_not_met_and_damage_within_is(device):
    data = bytearray(CUBE_FILE)
    data[300_000] ^= 1
    with torchkem.safe_open(io.BytesIO(data), IDENTITY, device=device) as file:
        assert_same(file.get_slice("cube")[0], CUBE[0])
        with pytest.raises(torchkem.CorruptFileError, match="chunk 4"):
            file.get_slice("cube")[2]


def test_threads_share_one_file(device, tmp_path):
    torchkem.save({"cube": CUBE}, tmp_path / "a.age", RECIPIENT)
    for source in (tmp_path / "a.age", io.BytesIO(CUBE_FILE)):
        with torchkem.safe_open(source, IDENTITY, device=device) as file, ThreadPoolExecutor(4) as pool:
            assert_same(torch.stack(list(pool.map(file.get_slice("cube").__getitem__, range(5)))), CUBE)


def test_a_pipe_is_refused():
    with pytest.raises(ValueError, match="can seek"):
        torchkem.safe_open(Trickle(CUBE_FILE), IDENTITY)


@pytest.mark.parametrize("framework", ["pt", "numpy"])
def test_it_stands_in_for_safetensors(tmp_path, framework):
    tensors = {"b": CUBE, "a": torch.ones(3, dtype=torch.float16), "c": torch.tensor(2.0, dtype=torch.float64)}
    safetensors.torch.save_file(tensors, tmp_path / "plain", {"format": "pt", "run": "a"})
    ours = torchkem.safe_open(io.BytesIO(encrypted((tmp_path / "plain").read_bytes())), IDENTITY, framework=framework)
    theirs = safetensors.safe_open(tmp_path / "plain", framework=framework)

    for one, other in [(ours, theirs), (ours.get_slice("b"), theirs.get_slice("b"))]:
        assert {name for name in dir(other) if not name.startswith("_")} <= set(dir(one))
    for call in [
        lambda file: (file.keys(), file.offset_keys(), sorted(file.metadata().items())),
        lambda file: (sorted(file.get_tensors().items()), file.get_tensor("c")),
        lambda file: (file.get_slice("b").get_shape(), file.get_slice("b").get_dtype(), file.get_slice("b")[1:3, 4:]),
    ]:
        assert_same(call(ours), call(theirs))


def test_safetensors_keywords():
    for backend in ("mmap", "pread"):
        assert_same(torchkem.safe_open(io.BytesIO(CUBE_FILE), IDENTITY, backend=backend).get_tensor("cube"), CUBE)
    for name in ("framework", "backend"):
        with pytest.raises(ValueError, match=f"the {name} must be .* got 'jax'"):
            torchkem.safe_open(io.BytesIO(CUBE_FILE), IDENTITY, **{name: "jax"})


def test_f4_shapes_and_slices_both_count_values(device):
    pairs = seeded("pairs", 3, 8).view(torch.float4_e2m1fn_x2)
    part = torchkem.safe_open(io.BytesIO(saved({"w": pairs})), IDENTITY, device=device).get_slice("w")
    assert part.get_shape() == [3, 16]
    assert_same([part[:, :8], part[:, 8:], part[1], part[::2, -2:]], [*pairs.chunk(2, 1), pairs[1], pairs[::2, -1:]])
    for columns in (slice(1, 3), slice(3), slice(None, None, 2), 0):
        with pytest.raises(ValueError, match="come in pairs"):
            part[:, columns]
