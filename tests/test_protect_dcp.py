"""torch's own file-system storage for distributed checkpoints, inside `protect`."""

import enum
import os
from collections import namedtuple
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, protect
from dcp_support import load, unwrapped
from pipelines import CANARY, in_the_clear
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import torchkem
from torchkem.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing")
Pair = namedtuple("Pair", "left right")
Phase = enum.IntEnum("Phase", "WARM_UP DECAY")


class OwnWriter(dcp.FileSystemWriter):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def state(step=1, device="cpu"):
    return {"weight": CANARY.to(device), "step": step, "betas": (0.9, 0.99)}


def loaded(device="cpu", **where):
    unwrapped(dcp.load, found := {"weight": torch.zeros(8, device=device), "step": 0, "betas": ()}, **where)
    return found


SAVES = {
    "id": lambda state: dcp.save(state, checkpoint_id="out/run"),
    "url": lambda state: dcp.save(state, checkpoint_id=f"file://{os.getcwd()}/out/run"),
    "writer": lambda state: dcp.save(state, storage_writer=dcp.FileSystemWriter("out/run", thread_count=2)),
    "both": lambda state: dcp.save(state, checkpoint_id="out/run", storage_writer=dcp.FileSystemWriter("other")),
    "async": lambda state: dcp.async_save(state, checkpoint_id=Path("out/run"), no_dist=True).result(),
    "ours": lambda state: dcp.save(state, storage_writer=torchkem.dcp.Writer("out/run", RECIPIENT)),
}
IN_TORCHS_FORMAT = {
    "subclass": lambda state: dcp.save(state, storage_writer=OwnWriter("out/run", sync_files=False)),
    "alone": lambda state: dcp.save(state, checkpoint_id="out/run", use_collectives=False),
}


@pytest.mark.parametrize("how", SAVES | IN_TORCHS_FORMAT)
def test_each_way_to_save_is_encrypted(how, device):
    with protect(identities=None):
        for step in 1, 2:
            (SAVES | IN_TORCHS_FORMAT)[how](state(step, device))
    with protect(recipients=None):
        assert_same(loaded(device, checkpoint_id="out/run"), state(2))
        assert_same(loaded(storage_reader=dcp.FileSystemReader("out/run")), state(2))

    assert os.listdir() == ["out"] and not in_the_clear("out")
    torchkem.verify("out", IDENTITY)
    if how in SAVES:
        assert_same(load(state(0), "out/run"), state(2))
    for identities in None, torchkem.Identity.generate():
        with protect(identities=identities), pytest.raises(torchkem.WrongKeyError):
            loaded(checkpoint_id="out/run")
    with pytest.raises(AssertionError, match="metadata"):
        loaded(checkpoint_id="out/run")


def test_any_object_comes_back_but_only_inside_protect():
    objects = {"pair": Pair(1, 2), "phase": Phase.DECAY, "range": range(3), "huge": 1 << 5000}
    with protect():
        dcp.save(objects, checkpoint_id="out")
        dcp.load(found := dict.fromkeys(objects), checkpoint_id="out")
    assert found == objects and [*map(type, found.values())] == [*map(type, objects.values())]
    with pytest.raises(torchkem.CorruptFileError, match="is pickled, so only"):
        load({"range": None}, "out")


def test_the_stored_sample_opens():
    with protect(STORED):
        dcp.load(found := {"weight": torch.zeros(8), "step": 0, "range": None}, checkpoint_id=STORED / "v1-dcp-pickle")
    assert_same(found, {"weight": CANARY, "step": 1, "range": range(3)})


def test_a_background_save_is_encrypted_though_it_ends_after_the_block():
    class Slow(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            left.wait()
            return super().create_local_plan()

    left = torch.futures.Future()
    with protect():
        saving = dcp.async_save(state(), storage_writer=dcp.FileSystemWriter("out"), planner=Slow(), no_dist=True)
    left.set_result(None), saving.result()
    assert not in_the_clear("out")
    with protect():
        assert_same(loaded(checkpoint_id="out"), state())


def test_what_cannot_be_encrypted_is_refused_before_a_byte_is_written():
    class Elsewhere(OwnWriter):
        def __init__(self, path):
            super().__init__(path)
            self.fs = type("Other", (type(self.fs),), {})()

    with protect():
        for save, writer in (dcp.async_save, OwnWriter), (dcp.save, Elsewhere):
            with pytest.raises(ValueError, match="cannot be encrypted"):
                save(state(), storage_writer=writer("out"))
    with protect(recipients=None), pytest.raises(ValueError, match="recipients="):
        dcp.save(state(), checkpoint_id="out")
    assert os.listdir() == []


def test_an_older_checkpoint_is_never_left_to_hide_a_newer_one():
    with protect():
        dcp.save(state(1), checkpoint_id="out/ours")
        with pytest.raises(ValueError, match="would hide this one"):
            unwrapped(dcp.save, state(2), storage_writer=OwnWriter("out/ours"))
        with pytest.raises(RuntimeError, match="overwrite"):
            unwrapped(dcp.save, state(2), storage_writer=dcp.FileSystemWriter("out/ours", overwrite=False))
        assert_same(loaded(checkpoint_id="out/ours"), state(1))

        dcp.save(state(1), storage_writer=OwnWriter("out/torchs", sync_files=False))
        dcp.save(state(2), storage_writer=dcp.FileSystemWriter("out/torchs", sync_files=False))
        assert sorted(os.listdir("out/torchs")) == [".metadata", "__0_0.distcp"]
        assert_same(loaded(checkpoint_id="out/torchs"), state(2))


def test_a_plain_checkpoint_is_refused_until_the_command_has_encrypted_it():
    dcp.save(state(), checkpoint_id="plain")
    main(["encrypt", "-r", str(RECIPIENT), "-o", "out", "plain"])
    with protect():
        assert_same(loaded(checkpoint_id="out"), loaded(checkpoint_id="plain"))
    with protect("plain"), pytest.raises(torchkem.CorruptFileError, match="not an encrypted one"):
        loaded(checkpoint_id="plain")
    assert in_the_clear("plain") and not in_the_clear("out")


def test_torchs_writer_of_safetensors():
    with protect():
        dcp.save({"weight": CANARY}, storage_writer=dcp.HuggingFaceStorageWriter("out"))
        dcp.load(found := {"weight": torch.zeros(8)}, storage_reader=dcp.HuggingFaceStorageReader("out"))
    assert torch.equal(found["weight"], CANARY) and not in_the_clear("out")


def test_torchs_converter_and_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    with protect(), protect(url):
        dcp.save(state(), checkpoint_id="out/run")
        dcp_to_torch_save("out/run", "out/whole.pt")
        dcp.save(torch.load("out/whole.pt"), checkpoint_id=f"{url}/run")
        assert_same(loaded(checkpoint_id=f"{url}/run"), state())
    torchkem.verify(url, IDENTITY)
