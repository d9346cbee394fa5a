"""`into=` fills the caller's tensors where they are."""

import copy
import io

import numpy as np
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, loaded, raw, saved
from hypothesis import given
from hypothesis import strategies as st
from reference.age import CHUNK
from support import seeded
from torch import nn

import torchkem
from torchkem.age import decrypt
from torchkem.checkpoint import filling, index


@pytest.fixture
def short_windows(monkeypatch):
    for module in (filling, decrypt):
        monkeypatch.setattr(module, "window_bytes", lambda _: CHUNK)


def model_of(seed, device):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(500, 80), nn.BatchNorm1d(80), nn.Linear(80, 500))
    model[2].weight = model[0].weight
    return model.to(device)


@pytest.mark.parametrize("way", ["path", "pipe", "blob"])
def test_a_model_takes_the_weights_in_place(device, tmp_path, way):
    source, model = model_of(0, device), model_of(1, device)
    state = {"model": source.state_dict(), "step": 7, "array": np.arange(3)}
    into, addresses = {"model": model.state_dict()}, [parameter.data_ptr() for parameter in model.parameters()]

    if way == "blob":
        found = torchkem.unseal(torchkem.seal(state, RECIPIENT), IDENTITY, into=into)
    else:
        torchkem.save(state, path := tmp_path / "a.age", RECIPIENT)
        found = torchkem.load(path if way == "path" else Trickle(path.read_bytes()), IDENTITY, into=into)

    assert_same(found, state)
    assert_same(model.state_dict(), source.state_dict())
    assert all(found["model"][name] is tensor for name, tensor in into["model"].items())
    assert [parameter.data_ptr() for parameter in model.parameters()] == addresses


@pytest.mark.also_simulated
def test_any_strides_and_a_mix_of_devices(device, short_windows):
    values = seeded("values", 7, 50, 301).float()
    base = torch.zeros(9, 50, 602, device=device)
    into = {
        "dense": torch.zeros(7, 50, 301, device=device),
        "stepped": base[1:8, :, ::2],
        "permuted": torch.zeros(301, 7, 50, device=device).permute(1, 2, 0),
        "on the cpu": torch.zeros(7, 50, 301),
        "unaligned": torch.zeros(values.numel() + 1, device=device)[1:].view(7, 50, 301),
        "conjugate": torch.zeros(7, 50, 301, dtype=torch.complex64, device=device).conj(),
        "scalar": torch.tensor(0.0, device=device),
        "empty": base[:0, 0],
    }
    state = {name: (values + i).to(tensor.dtype) for i, (name, tensor) in enumerate(into.items())}
    state |= {"conjugate": values * 1j, "scalar": torch.tensor(3.0), "empty": torch.empty(0, 602)}

    loaded(saved(state), into=into)

    assert_same(into, state)
    assert not any(rest.cpu().any() for rest in (base[0], base[8], base[:, :, 1::2]))


@given(
    dtype=st.sampled_from([name for name in index.DTYPES if name != "BOOL"]),
    sizes=st.lists(st.integers(0, 9000), min_size=1, max_size=4),
    transposed=st.booleans(),
)
def test_it_gives_what_load_gives(device, dtype, sizes, transposed):
    state = [seeded(i, size, 24).view(index.DTYPES[dtype]) for i, size in enumerate(sizes)]
    into = [torch.empty(one.shape[::-1], dtype=one.dtype, device=device).T for one in state]
    into = into if transposed else [torch.empty(one.shape, dtype=one.dtype, device=device) for one in state]
    assert_same(loaded(saved(state), into=into), state)


def test_ties_on_either_side(device):
    one, other = seeded("one", 70_000), seeded("other", 70_000)
    apart = [torch.zeros_like(one, device=device) for _ in range(2)]
    assert_same(loaded(saved([one, one]), into=apart), [one, one])

    tied = torch.zeros_like(one, device=device)
    with pytest.raises(ValueError, match=r"into\[0\] and into\[1\] are tied"):
        loaded(saved([one, other]), into=[tied, tied])
    assert not tied.any()
    assert_same(loaded(saved([one, one.clone()]), into=[tied, tied]), [one, one])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda into: into.pop("z"), r"has a tensor for into\['z'\], but there is none"),
        (lambda into: into.update(z=5), r"has a tensor for into\['z'\], but there is none"),
        (lambda into: into.update(more=[torch.zeros(1)]), r"no tensor for into\['more'\]\[0\]"),
        (lambda into: into.update(step=torch.zeros(())), r"no tensor for into\['step'\]"),
        (lambda into: into.update(z=torch.zeros(3, 2)), r"into\['z'\] is torch.float32 \[3, 2\], but .* \[2, 3\]"),
        (lambda into: into.update(z=torch.zeros(2, 3).half()), "is torch.float16 .* has torch.float32"),
        (lambda into: into.update(z=torch.zeros(3).expand(2, 3)), "share memory"),
        (lambda into: into.update(z=torch.empty(2, 3, device="meta")), "on meta"),
        (lambda into: into.update(z=into), "contains itself"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_before_anything_is_written(change, words):
    into = {"a": torch.zeros(70_000), "z": torch.zeros(2, 3)}
    change(into)
    with pytest.raises(ValueError, match=words):
        loaded(saved({"a": torch.ones(70_000), "z": torch.ones(2, 3), "step": 1}), into=into)
    assert not into["a"].any()


def test_a_module_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"pass its state_dict\(\)"):
        loaded(saved({}), into=nn.Linear(1, 1))


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("damage", ["flip", "cut"])
@pytest.mark.also_simulated
def test_a_failure_leaves_old_values_true_ones_or_zeros(device, short_windows, strided, damage):
    data = bytearray(saved(torch.full([20 * CHUNK], 0x55, dtype=torch.uint8)))
    data[11 * CHUNK] ^= 2
    into = torch.full([20 * CHUNK, 1 + strided], 0xAA, dtype=torch.uint8, device=device)[:, 0]
    with pytest.raises(torchkem.CorruptFileError):
        torchkem.load(io.BytesIO(data) if damage == "flip" else Trickle(data[: 9 * CHUNK]), IDENTITY, into=into)
    assert {0x55} < set(raw(into).tolist()) <= {0x55, 0xAA, 0}


def test_parameters_and_inference_tensors_and_autograd_hears_of_it(device):
    with torch.inference_mode():
        frozen = [torch.zeros(2, 2, device=device), torch.zeros(2, 2, device=device).T]
    parameter = nn.Parameter(torch.zeros(2, 2, device=device))
    loss, state = parameter.square().sum(), [torch.arange(4.0).view(2, 2) + i for i in range(3)]

    loaded(saved(state), into=[parameter, *frozen])

    assert_same([parameter.data, *frozen], state)
    assert parameter.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_optimizers_state(device):
    model = model_of(0, device)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(4, device=device)).sum().backward()
    optimizer.step()
    data = saved(expected := copy.deepcopy(optimizer.state_dict()))
    optimizer.step()
    loaded(data, into=optimizer.state_dict())
    assert_same(optimizer.state_dict(), expected)
