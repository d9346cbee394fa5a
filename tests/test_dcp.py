"""`torchkem.dcp` in one process: what it stores, planners, and saving again."""

import copy
import dataclasses
import io
import os
import pickle
import shutil
import sys
import uuid
from collections import Counter

import fsspec
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, STORED, assert_same, encrypted
from dcp_support import load, load_all, numbered, save, stored_state
from support import seeded
from test_package import python
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

import torchkem
from torchkem import CorruptFileError, WrongKeyError, ops
from torchkem.checkpoint import saving
from torchkem.checkpoint.index import DTYPES
from torchkem.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture(params=["path", "url"])
def directory(request, tmp_path):
    if request.param == "path":
        yield tmp_path / "new" / "run[1]"
    else:
        yield (url := f"memory://{uuid.uuid4()}")
        fsspec.filesystem("memory").rm(url, recursive=True)


def names_in(directory):
    fs, path = fsspec.url_to_fs(str(directory))
    return sorted(map(os.path.basename, fs.ls(path, detail=False)))


LAZY_IMPORT = """
import sys, torchkem, torchkem.cli
assert not {"torch.distributed.checkpoint", "pyasn1", "fsspec"} & sys.modules.keys()
assert not hasattr(torchkem, "other")
print(torchkem.dcp.Writer.__name__, torchkem.load_key.__name__)
"""


@pytest.mark.long
def test_slow_imports_wait_for_their_first_use():
    assert python("-c", LAZY_IMPORT) == "Writer load_key\n"


def test_the_stored_checkpoint_opens():
    loaded = load_all(STORED / "v1-dcp")
    assert_same({key: loaded[key] for key in stored_state()}, stored_state())


def test_every_dtype_and_plain_values(directory, device):
    tensors = {name: seeded(name, 3, 8, device=device).view(dtype) for name, dtype in DTYPES.items() if name != "BOOL"}
    tied = seeded("tied", 100_000, device=device)
    tensors |= {"a": tied, "b": tied, "strided": tied.view(100, -1).T, "empty": tied[:0], "scalar": torch.tensor(True)}
    values = {"pair": (1, tied[:2].cpu()), "array": np.ones(2), "list": [0.5, None, b"\0", "é"], "big": -(2**70)}
    target = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    state = {"tensors": target, "values": dict.fromkeys(values)}
    addresses = [tensor.data_ptr() for tensor in target.values()]

    dcp.save({"tensors": tensors, "values": values}, storage_writer=Writer(directory, RECIPIENT))
    dcp.load(state, storage_reader=Reader(directory, IDENTITY))

    assert_same(state, {"tensors": tensors, "values": values})
    assert [tensor.data_ptr() for tensor in state["tensors"].values()] == addresses


def test_targets_that_need_a_copy(tmp_path, device):
    matrix = torch.arange(12.0).view(3, 4)
    save(dict.fromkeys("abcd", matrix) | {"e": matrix[:1, 0], "f": matrix * 1j}, tmp_path)
    targets = {
        "a": torch.zeros(3, 4, dtype=torch.bfloat16, device=device),
        "b": torch.zeros(4, 3, device=device).T,
        "c": torch.nn.Parameter(torch.zeros(3, 4, device=device)),
        "d": torch.zeros(13, device=device)[1:].view(3, 4),
        "e": torch.ones(1, 5, device=device)[:, 0],
        "f": torch.zeros(3, 4, dtype=torch.complex64, device=device).conj(),
    }
    load(targets, tmp_path)
    assert [target.tolist() for target in targets.values()] == [*[matrix.tolist()] * 4, [0], (matrix * 1j).tolist()]


def test_no_name_or_value_is_in_the_clear_and_each_file_is_an_ordinary_one(tmp_path):
    escrow, marker = torchkem.Identity.generate(), b"confidential"
    save({"confidential": torch.tensor(list(marker), dtype=torch.uint8), "note": marker}, tmp_path, escrow.recipient)
    index, shard = sorted(tmp_path.iterdir())

    assert marker not in index.read_bytes() + shard.read_bytes()
    assert torchkem.load(shard, escrow).keys() == {("confidential", 0), "note"}
    assert torchkem.load(index, escrow)["dcp_version"] == 1
    with pytest.raises(WrongKeyError):
        Reader(tmp_path, IDENTITY)
    assert load_all(tmp_path, [IDENTITY, escrow])["note"] == marker


def test_several_recipients_of_another_scheme(tmp_path):
    identities = [torchkem.Identity.generate("ml-kem-512") for _ in range(2)]
    save(numbered(1), tmp_path, (identity.recipient for identity in identities))
    for identity in identities:
        assert_same(load_all(tmp_path, identity), numbered(1))


def test_wrong_arguments_fail_at_once(tmp_path):
    other = torchkem.Identity.generate("ml-kem-512").recipient
    dcp.save(numbered(1), checkpoint_id=tmp_path / "plain")
    for make, error, words in [
        (lambda: Writer(tmp_path, IDENTITY), TypeError, "identity.recipient"),
        (lambda: Writer(tmp_path, [RECIPIENT, other]), ValueError, "one scheme"),
        (lambda: Writer(tmp_path, RECIPIENT, staging="disk"), ValueError, "staging must be"),
        (lambda: Writer("", RECIPIENT), ValueError, "empty string"),
        (lambda: Reader(tmp_path, RECIPIENT), TypeError, "cannot decrypt"),
        (lambda: Reader(tmp_path / "missing", IDENTITY), FileNotFoundError, "no encrypted checkpoint"),
        (lambda: Reader(tmp_path / "plain", IDENTITY), FileNotFoundError, "FileSystemReader"),
        (lambda: save({"a": {"b": object()}}, tmp_path), TypeError, r"state\['a.b'\] is of type object"),
        (lambda: save({}, tmp_path, use_collectives=False), ValueError, "use_collectives=True"),
    ]:
        with pytest.raises(error, match=words):
            make()
    assert os.listdir(tmp_path) == ["plain"]


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_a_url_is_never_read_as_a_pattern(name):
    url = f"memory://{uuid.uuid4()}"
    for step, folder in enumerate(["run1", name, name]):
        save(numbered(step), f"{url}/{folder}")
    assert [load_all(f"{url}/{folder}")["step"] for folder in ("run1", name)] == [0, 2]
    assert len(names_in(f"{url}/run1")) == 2


def test_checkpoint_id_moves_a_writer_and_a_reader(tmp_path):
    writer = pickle.loads(pickle.dumps(Writer(tmp_path / "1", RECIPIENT)))  # as async_save's process does
    dcp.save(numbered(1), storage_writer=writer)
    dcp.save(numbered(2), storage_writer=writer, checkpoint_id=tmp_path / "2")
    reader, state = Reader(tmp_path / "1", IDENTITY), numbered(0)
    for step, checkpoint_id in [(1, None), (1, None), (2, tmp_path / "2")]:
        dcp.load(state, storage_reader=reader, checkpoint_id=checkpoint_id)
        assert_same(state, numbered(step))


def test_async_save(directory):
    dcp.async_save(numbered(1), storage_writer=Writer(directory, RECIPIENT)).result()
    assert_same(load_all(directory), numbered(1))


def test_loading_into_an_empty_state_dict(tmp_path):
    state = {"model": {"layers": [torch.ones(2), {"a.b": torch.zeros(1)}], "../up\n": 1}, "step": 3}
    save(copy.deepcopy(state), tmp_path)
    assert_same(load_all(tmp_path), state)
    assert_same(load_all(tmp_path, keys={"model.layers"}), {"model": {"layers": state["model"]["layers"]}})


def test_values_under_keys_that_are_not_text(tmp_path):
    def state(n):
        return {"state": {0: {"step": n, "average": torch.full([2], n)}}, "milestones": Counter({30: n}), 1.5: [n]}

    save(state(7), tmp_path)
    assert_same(load(state(1), tmp_path), state(7))


def test_planners_that_do_not_flatten(tmp_path):
    options = {"flatten_state_dict": False, "flatten_sharded_tensors": False}
    state = {"nested": {1: torch.ones(2), "counts": Counter("aab")}, "weight": torch.ones(1)}
    save(state, tmp_path, planner=dcp.DefaultSavePlanner(**options))
    target = {"nested": None, "weight": torch.zeros(1)}
    assert_same(load(target, tmp_path, planner=dcp.DefaultLoadPlanner(**options)), state)


def test_a_planners_hooks_for_tensors_and_its_own_data(tmp_path):
    class Halving(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            plan = super().create_local_plan()
            return dataclasses.replace(plan, planner_data=plan.planner_data | {"scale": 2})

        def transform_object(self, item, tensor):
            return (tensor / 2).half()

    class Doubling(dcp.DefaultLoadPlanner):
        def commit_tensor(self, item, tensor):
            tensor *= self.metadata.planner_data["scale"]

    save({"weight": torch.ones(3)}, tmp_path, planner=Halving())
    assert load({"weight": torch.zeros(3)}, tmp_path, planner=Doubling())["weight"].tolist() == [1, 1, 1]


def test_a_planner_that_would_need_load_bytes_is_refused(tmp_path):
    class Renaming(dcp.DefaultLoadPlanner):
        def set_up_planner(self, state_dict, metadata, is_coordinator):
            super().set_up_planner({"step": state_dict["old"]}, metadata, is_coordinator)
            self.original_state_dict = state_dict

    save(numbered(1), tmp_path)
    with pytest.raises(TypeError, match="does not rename it"):
        load({"old": 0}, tmp_path, planner=Renaming())


class Part(dcp.DefaultLoadPlanner):
    """Loads a box of "matrix", as one rank of many would."""

    def __init__(self, *offsets):
        super().__init__()
        self.offsets = torch.Size(offsets)

    def create_local_plan(self):
        chunks = [ChunkStorageMetadata(self.offsets, self.state_dict["matrix"].shape)]
        stored = self.metadata.state_dict_metadata["matrix"]
        return dcp.LoadPlan(create_read_items_for_chunk_list("matrix", stored, chunks))

    def lookup_tensor(self, index):
        return self.state_dict["matrix"]


@pytest.mark.parametrize(("offsets", "shape", "most"), [((5, 0), (1, 1 << 20), 17), ((0, 70_000), (8, 100), 8)])
def test_a_part_decrypts_only_its_chunks(tmp_path, device, monkeypatch, offsets, shape, most):
    matrix, opened, open_chunks = seeded("matrix", 8, 1 << 20), [], ops.open_chunks
    save({"other": torch.ones(1 << 20), "matrix": matrix.to(device)}, tmp_path)
    monkeypatch.setattr(ops, "open_chunks", lambda *arguments: opened.append(open_chunks(*arguments)) or opened[-1])

    part = load({"matrix": torch.empty(shape, dtype=torch.uint8, device=device)}, tmp_path, planner=Part(*offsets))

    assert_same(part["matrix"], matrix[offsets[0] :, offsets[1] :][: shape[0], : shape[1]])
    assert sum(map(len, opened)) <= most + 6  # the index, and the shard's first and last chunks
    assert opened[-1].device.type == device


class Planted:
    def __reduce__(self):
        return pytest.fail, ("a planted pickle was run",)


def test_a_planted_pickle_reaches_no_unpickler(tmp_path, monkeypatch):
    torch.save(Planted(), file := io.BytesIO())
    planted = {"raw": pickle.dumps(Planted()), "zip": file.getvalue()}
    save(planted, tmp_path)
    (tmp_path / ".metadata").write_bytes(planted["raw"])
    for owner, name in [(dcp.DefaultLoadPlanner, "load_bytes"), (torch, "load"), (pickle, "load"), (pickle, "loads")]:
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("an unpickler was called"))

    assert load(dict.fromkeys(planted), tmp_path) == load_all(tmp_path) == planted
    for pickled in planted.values():
        for path in sorted(tmp_path.glob("*.age"), reverse=True):
            path.write_bytes(encrypted(pickled))
            with pytest.raises(CorruptFileError):
                load_all(tmp_path)


@pytest.mark.parametrize("caching", [False, True])
def test_saving_again_replaces_our_files_and_no_others(directory, caching):
    planner = type(f"Planner{uuid.uuid4().hex}", (dcp.DefaultSavePlanner,), {})(enable_plan_caching=caching)
    writer = Writer(directory, RECIPIENT)
    save(numbered(1), writer, planner=planner)
    index, shard = names_in(directory)
    others = ["notes.txt", "model.age", "dcp-rank0.age", f"{shard}.bak", f"old-{shard}", ".metadata", "__0_0.distcp"]
    for name in others:
        with fsspec.url_to_fs(str(directory))[0].open(f"{directory}/{name}", "wb") as file:
            file.write(b"theirs")

    for step in (2, 3):
        save(numbered(step), writer, planner=planner)
        assert_same(load_all(directory), numbered(step))
    assert len(set(names_in(directory)) - {index, shard}) == len(others) + 1
    assert set(others) < set(names_in(directory)) - {shard}
    assert shard not in names_in(directory)


def test_a_save_that_fails_at_any_write_leaves_the_earlier_one(directory, monkeypatch):
    save(numbered(1), directory)
    write_all = saving.write_all
    for allowed in range(4):  # a header and a window, for the shard and for the index
        room = iter(range(allowed))

        def fill_disk(file, data, room=room):
            if next(room, None) is None:
                write_all(file, data[:5])
                raise OSError("no space left")
            write_all(file, data)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="no space left"):
            patch.setattr(saving, "write_all", fill_disk)
            save(numbered(2), directory)
        assert_same(load_all(directory), numbered(1))
    save(numbered(3), directory)
    assert len(names_in(directory)) == 2


def test_a_kill_at_any_step_leaves_one_whole_checkpoint(tmp_path, monkeypatch):
    """The directory is copied as it stands before each call that changes or syncs it."""
    folder, steps = tmp_path / "run", []
    save(numbered(1), folder)

    def watched(name, call):
        def step(*arguments, **options):
            steps.append((name, shutil.copytree(folder, tmp_path / str(len(steps)))))
            return call(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "remove"):
            patch.setattr(os, name, watched(name, getattr(os, name)))
        save(numbered(2), folder)

    # The claim, the shard and the draft are each durable before the index is replaced, and that is before any removal.
    assert [name for name, _ in steps] == ["fsync", "replace", "fsync"] * 3 + ["replace", "fsync"] + ["remove"] * 3
    assert [load_all(copy)["step"] for _, copy in steps] == [1] * 10 + [2] * 4


def test_an_interrupted_first_save_does_not_look_complete(directory, monkeypatch):
    monkeypatch.setattr(Writer, "finish", lambda *_, **__: sys.exit())
    with pytest.raises(SystemExit):
        save(numbered(1), directory)
    with pytest.raises(CorruptFileError, match="did not finish"):
        Reader(directory, IDENTITY)


def test_saving_over_links_leaves_what_they_point_to(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    save(numbered(1), first)
    shutil.copytree(first, second, copy_function=os.symlink)
    assert_same(load_all(second), numbered(1))
    save(numbered(2), second)
    assert [load_all(folder)["step"] for folder in (first, second)] == [1, 2]
