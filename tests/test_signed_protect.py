"""`protect` with a signer and trusted keys."""

import io
import os
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, decrypted
from dcp_support import unwrapped
from reference.signing import MIB
from signing import SIGNER, STRANGER, TRUSTED, flipped, forge, forged, replaced
from support import seeded

import torchkem
from torchkem import InvalidKeyError, SignatureError
from torchkem.integrations import vllm

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing")
TENSORS = {"large": seeded("large", 2 * MIB + 4).view(torch.float32), "small": seeded("small", 5)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")


def protect(folder="out", **options):
    return torchkem.protect(folder, RECIPIENT, IDENTITY, **{"signer": SIGNER, "trusted": TRUSTED} | options)


def load_distributed(path):
    unwrapped(
        dcp.load, found := {name: torch.zeros_like(tensor) for name, tensor in TENSORS.items()}, checkpoint_id=path
    )
    return found


ROUTES = {
    "torch": (torch.save, torch.load),
    "torch, bytes": (torch.save, lambda path: torch.load(io.BytesIO(Path(path).read_bytes()))),
    "safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
    "safetensors, bytes": (safetensors.torch.save_file, lambda path: safetensors.torch.load(Path(path).read_bytes())),
    "safetensors, by torch": (safetensors.torch.save_file, torch.load),
    "dcp": (lambda state, path: dcp.save(state, checkpoint_id=path), load_distributed),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_signs_and_verifies(route, device):
    save, load = ROUTES[route]
    for name, signer in [("ours", SIGNER), ("forged", SIGNER), ("theirs", STRANGER), ("unsigned", None)]:
        with protect(signer=signer):
            save({name: tensor.to(device) for name, tensor in TENSORS.items()}, f"out/{name}")
    forge(next(Path("out").glob("forged/dcp-rank*"), "out/forged"), flipped(-MIB))

    for trusted in (TRUSTED, None):
        with protect(trusted=trusted, device=device):
            assert_same(sorted(load("out/ours").items()), sorted(TENSORS.items()))
    torchkem.verify("out/ours", IDENTITY, trusted=TRUSTED)
    for name in ("forged", "theirs", "unsigned"):
        with protect(device=device), pytest.raises(SignatureError):
            load(f"out/{name}")


@pytest.mark.also_simulated
def test_a_signed_zip_of_tensors_on_both_devices_is_torchs_own_once_decrypted(device):
    state = {"host": torch.arange(3), "large": TENSORS["large"].to(device), "empty": torch.empty(0), "step": 3}
    for saved in ({}, state) if device == "cpu" or torch.cuda.is_available() else ({},):
        with protect(device=device):
            torch.save(saved, "out/a.pt")
            assert_same(torch.load("out/a.pt"), saved)
        Path("plain.pt").write_bytes(decrypted(Path("out/a.pt").read_bytes()))
        assert zipfile.ZipFile("plain.pt").read("archive/byteorder") == b"little"
        assert_same([torch.load("plain.pt"), torch.load("plain.pt", mmap=True)], [saved, saved])


class Marker:
    def __reduce__(self):
        return os.mkdir, ("intended",)


def test_no_byte_of_a_zip_can_change_and_no_forged_pickle_runs():
    with protect():
        torch.save([Marker(), torch.ones(3)], "out/a.pt")
    data = Path("out/a.pt").read_bytes()
    size = len(decrypted(data))
    edits = [*map(flipped, range(0, size, 151)), *map(flipped, range(-110, 0, 2)), lambda plain: plain + plain[-98:]]
    for edit in (*edits, lambda plain: plain[:-1]):
        with pytest.raises(SignatureError):
            torchkem.verify(io.BytesIO(forged(data, edit)), IDENTITY, trusted=TRUSTED)

    forge("out/a.pt", replaced(b"intended", b"injected"))
    with protect(), pytest.raises(SignatureError):
        torch.load("out/a.pt", weights_only=False)
    assert not Path("injected").exists()


def test_a_file_without_metadata_still_opens_in_accelerate():
    with protect():
        safetensors.torch.save_file(TENSORS, "out/a.safetensors")
        assert safetensors.safe_open("out/a.safetensors", "pt").metadata() == {"format": "pt"}
    Path("plain.safetensors").write_bytes(decrypted(Path("out/a.safetensors").read_bytes()))
    found = pytest.importorskip("accelerate").utils.load_state_dict("plain.safetensors")
    assert_same(sorted(found.items()), sorted(TENSORS.items()))


def test_torchs_own_distributed_format_fails_closed():
    with protect(signer=None):
        dcp.save(TENSORS, checkpoint_id="out/old", use_collectives=False)
    with protect():
        with pytest.raises(ValueError, match="cannot be signed"):
            dcp.save(TENSORS, checkpoint_id="out/new", use_collectives=False)
        for read in (load_distributed, lambda path: dcp.FileSystemReader(path).read_metadata(rank=0)):
            with pytest.raises(SignatureError, match="torch's own format"):
                read("out/old")
    assert not Path("out/new").exists()


def test_bytes_in_memory_cannot_slip_past_an_inner_or_outer_block():
    with protect(signer=None):
        torch.save(1, "out/a.pt")
    plain = safetensors.torch.save(TENSORS)
    for first, second in [(TRUSTED, None), (None, TRUSTED)]:
        with protect(trusted=first), protect("other", trusted=second):
            for load in (lambda: ROUTES["torch, bytes"][1]("out/a.pt"), lambda: safetensors.torch.load(plain)):
                with pytest.raises(SignatureError):
                    load()


def test_vllm_takes_its_trusted_keys_from_the_environment(monkeypatch):
    """test_vllm.py runs the loader itself."""
    monkeypatch.setenv("TORCHKEM_IDENTITY_FILE", str(STORED / "x-wing.key"))
    monkeypatch.setenv("TORCHKEM_TRUSTED_FILE", str(STORED / "ml-dsa-65.pub"))
    assert "array" in vllm._read_metadata(None, STORED / "v1-signed.age")
    with pytest.raises(SignatureError):
        vllm._read_metadata(None, STORED / "v1-x-wing.age")
    monkeypatch.setenv("TORCHKEM_TRUSTED_FILE", "")
    with pytest.raises(InvalidKeyError, match="is empty"):
        vllm._read_metadata(None, STORED / "v1-signed.age")
