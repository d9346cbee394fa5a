"""Both directions against the real `age` command and the real `safetensors`."""

import os
import shutil
import subprocess

import pytest
import safetensors
import safetensors.torch
import torch
from checkpoints import RECIPIENT, STORED, assert_same, loaded, saved, stored_state
from support import SHARED, seeded

import torchkem
from torchkem.checkpoint import index
from torchkem.cli import main

KEY = STORED / "x-wing.key"


def run(program, *arguments, data=None):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip("needs age 1.3 or newer")
    return subprocess.run([program, *map(str, arguments)], input=data, capture_output=True, check=True).stdout


def every_dtype(device):
    """Odd sizes, so that a careless order would leave tensors unaligned."""
    tensors = {name: (seeded(name, 3, 3 * dtype.itemsize) & 1).view(dtype) for name, dtype in index.DTYPES.items()}
    tensors |= {"big": seeded("big", 200_001), "scalar": torch.tensor(1.5), "empty": torch.empty(0, 2)}
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def test_we_have_every_dtype_of_safetensors():
    assert set(safetensors.torch._SIZE) - {None} <= set(index.DTYPES.values())


def test_they_open_what_we_save(device, tmp_path):
    tensors = every_dtype(device)
    data = saved(tensors, [torchkem.Identity.generate().recipient, RECIPIENT], metadata={"format": "pt"})

    run("age", "-d", "-i", KEY, "-o", tmp_path / "plain", data=data)

    with safetensors.safe_open(tmp_path / "plain", "pt") as file:
        assert file.metadata()["format"] == "pt"
        assert sorted(file.keys()) == sorted(tensors)
        assert_same({name: file.get_tensor(name) for name in tensors}, tensors)


def test_they_see_tied_tensors_once():
    plain = safetensors.torch.load(run("age", "-d", "-i", KEY, data=saved(stored_state())))
    assert "model.embed.weight" in plain
    assert "model.head.weight" not in plain


def test_we_open_what_they_save(device):
    tensors = every_dtype("cpu")
    data = run(
        "age", "-r", torchkem.Identity.generate().recipient, "-r", RECIPIENT, data=safetensors.torch.save(tensors)
    )
    assert_same(dict(sorted(loaded(data, device=device).items())), dict(sorted(tensors.items())))


def test_keys_go_both_ways(tmp_path):
    run("age-keygen", "-pq", "-o", tmp_path / "theirs")
    torchkem.Identity.generate().save(tmp_path / "ours")
    for path in (tmp_path / "theirs", tmp_path / "ours"):
        assert run("age-keygen", "-y", path).decode().strip() == str(torchkem.Identity.load(path).recipient)


@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 65537, 64 * 65536, 64 * 65536 + 1])
def test_the_commands_agree_on_any_bytes(tmp_path, size):
    plain = seeded(size, size).numpy().tobytes()
    (tmp_path / "plain").write_bytes(plain)
    run("age", "-r", RECIPIENT, "-o", tmp_path / "theirs", data=plain)

    main(["encrypt", "-r", str(RECIPIENT), "-o", f"{tmp_path}/ours", f"{tmp_path}/plain"])
    main(["decrypt", "-i", str(KEY), "-o", f"{tmp_path}/opened", f"{tmp_path}/theirs"])

    assert run("age", "-d", "-i", KEY, tmp_path / "ours") == (tmp_path / "opened").read_bytes() == plain


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")
def test_samples(device):
    samples = SHARED / "keyfiles/age"
    identity = torchkem.Identity.load(samples / "identity.txt")
    expected = {
        "bias": torch.arange(5, dtype=torch.bfloat16),
        "embed.weight": torch.arange(40000.0).view(200, 200),
        "empty": torch.empty(0, 4),
        "mask": torch.tensor([True, False, True]),
        "step": torch.tensor(7),
    }

    assert identity.recipient == torchkem.Recipient.load(samples / "recipient.txt")
    for name in ("sample.safetensors.age", "sample-armored.safetensors.age"):
        assert_same(dict(sorted(torchkem.load(samples / name, identity, device=device).items())), expected)
    with pytest.raises(torchkem.InvalidKeyError, match=r"not post-quantum.*age-keygen -pq"):
        saved(0, torchkem.Identity.load(samples / "classic-identity.txt").recipient)
