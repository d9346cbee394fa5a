"""`protect` with torch.save and safetensors: what it covers, what it refuses, and what it leaves behind."""

import functools
import gc
import gzip
import inspect
import io
import multiprocessing
import os
import pickle
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch
from checkpoints import IDENTITY, RECIPIENT, assert_same, decrypted, encrypted, protect, raw, run, stored_state
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open as imported_before
from safetensors.torch import load_file, load_model, save_file, save_model
from support import jit, seeded
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import torchkem
from torchkem.age.header import INTRO
from torchkem.integrations import torch_files
from torchkem.storage import place_of

ONES = {"a": torch.ones(3)}
OTHER = torchkem.Identity.generate()
CODECS = pytest.mark.parametrize(("save", "load"), [(torch.save, torch.load), (save_file, load_file)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")


def is_encrypted(path):
    return Path(path).read_bytes().startswith(INTRO)


class Custom:
    """It saves a tensor of its own while it is being pickled."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __getstate__(self):
        torch.save(self.tensor, file := io.BytesIO())
        return file.getvalue()

    def __setstate__(self, data):
        self.tensor = torch.load(io.BytesIO(data))


def views(device):
    base = seeded("base", 3, 800_000, device=device).view(torch.int32)
    return {"base": base, "view": base[1:, ::3], "empty": base[:0].clone(), "odd": seeded("odd", 7), "last": base + 1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("on_gpu", [False, True])
def test_torch_save_stores_whatever_it_could(device, on_gpu):
    ones = torch.ones(2, 2, device=device)
    state = {
        "views": views(device),
        "wide": ones.to(torch.complex128),
        "sparse": ones.to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.ones(4), 0.5, 0, torch.qint8),
        "nested": torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        "meta": ones.to("meta"),
        "subclass": TwoTensor(ones, ones + 1),
        "module": torch.nn.Linear(2, 2, device=device),
        "custom": Custom(torch.arange(5)),
        "default": defaultdict(list, a=[np.float32(1)]),
        "storage": ones.clone().untyped_storage(),
    }
    with protect(device=device if on_gpu else None):
        torch.save(state, "out/a.pt")
        ours = torch.load("out/a.pt", weights_only=False)

    for found in ours, torch.load(io.BytesIO(decrypted(Path("out/a.pt").read_bytes())), weights_only=False):
        assert_same(found["views"], state["views"])
        assert found["views"]["view"].untyped_storage() is found["views"]["base"].untyped_storage()
        assert [one.device for one in found["views"].values()] == [one.device for one in state["views"].values()]
        assert torch.equal(found["module"].weight, state["module"].weight)
        assert torch.equal(found["custom"].tensor, torch.arange(5))
        assert found["storage"].tolist() == state["storage"].tolist()
        for name in state.keys() - {"views", "custom", "storage"}:
            assert repr(found[name]) == repr(state[name])


@given(sizes=st.lists(st.sampled_from([0, 1, 30, 63, 4096, 65_536, 1_100_000]), max_size=5))
def test_the_plaintext_is_torchs_zip_but_for_checksums(sizes):
    state = [seeded(i, size) for i, size in enumerate(sizes)]
    with protect():
        torch.save(state, "out/a.pt")
        assert_same(torch.load("out/a.pt"), state)
    torch.save(state, plain := io.BytesIO())
    ours = decrypted(Path("out/a.pt").read_bytes())
    assert_same(torch.load(io.BytesIO(ours)), state)
    assert zipfile.ZipFile(io.BytesIO(ours)).namelist() == zipfile.ZipFile(plain).namelist()

    # What a GPU does, on the CPU: each storage is read only when torch places it.
    for data in ours, plain.getvalue():
        with torch_files._Archive(io.BytesIO(encrypted(data)), [IDENTITY]) as file:
            file.start(None), file.leave_storages_to(torch.device("cpu"))
            assert_same(file.checked(functools.partial(torch.load, file)), state)
            assert (len(file._unread), torch_files._UNREAD) == (sum(map(bool, sizes)), {})


def test_a_save_keeps_no_tensor_alive():
    gc.disable()
    try:
        storage = weakref.ref((tensor := torch.ones(9)).untyped_storage())
        with protect():
            torch.save(tensor, "out/a.pt")
        del tensor
        assert storage() is None
    finally:
        gc.enable()


def test_weights_only_holds_and_torchkem_load_unpickles_nothing():
    with protect():
        torch.save(Custom(torch.ones(1)), "out/a.pt")
        with pytest.raises(pickle.UnpicklingError, match="Weights only"):
            torch.load("out/a.pt")
        with torch.serialization.safe_globals([Custom]):
            assert type(torch.load("out/a.pt")) is Custom
        with pytest.raises(torchkem.CorruptFileError, match=r"torch\.save file"):
            torchkem.load("out/a.pt", IDENTITY)


def test_the_arguments_of_torch_save_and_load():
    with protect():
        torch.save(obj=ONES, f=Path("out/a.pt"), pickle_protocol=4, _use_new_zipfile_serialization=False)
        assert b"\x80\x04" in decrypted(Path("out/a.pt").read_bytes())[:70]
        torch.save(ONES, "out/a.pt", pickle, 2)
        assert_same(torch.load(f="out/a.pt", mmap=True), ONES)
        assert_same(torch.load("out/a.pt", lambda storage, _: storage, pickle, encoding="latin1"), ONES)
        assert torch.load("out/a.pt", map_location="meta")["a"].is_meta
        with pytest.raises(FileNotFoundError):
            torch.load("out/missing.pt")


def test_torch_load_opens_a_legacy_pickle_and_torchkems_own_files():
    torch.save(ONES, old := io.BytesIO(), _use_new_zipfile_serialization=False)
    Path("out/old.pt").write_bytes(encrypted(old.getvalue()))
    torchkem.save(stored_state(), "out/state.age", RECIPIENT)
    with protect():
        assert_same(torch.load("out/old.pt", weights_only=False), ONES)
        assert_same(torch.load("out/state.age"), stored_state())
        assert_same(torch.load(io.BytesIO(Path("out/old.pt").read_bytes()), weights_only=False), ONES)


@pytest.mark.parametrize("opened", [open, gzip.open, lambda *how: fsspec.open(*how).open()])
def test_open_files_are_covered(opened):
    with protect():
        with opened("out/a", "wb") as file:
            torch.save(ONES, file)
            with pytest.raises(ValueError, match="takes a whole file"):
                torch.save(ONES, file)
        with opened("out/a", "rb") as file:
            assert_same(torch.load(file), ONES)
    with opened("out/a", "rb") as file:
        assert file.read().startswith(INTRO)


@CODECS
@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_a_flipped_bit_is_a_corrupt_file(save, load, share, device):
    with protect(device=device):
        save({"a": seeded("a", 3_000_000, device=device), "b": seeded("b", 200_000, device=device)}, "out/a")
        data = bytearray(Path("out/a").read_bytes())
        data[int(share * len(data))] ^= 1
        Path("out/a").write_bytes(data)
        with pytest.raises(torchkem.CorruptFileError):
            load("out/a")
    assert not torch_files._UNREAD


@pytest.mark.parametrize("metadata", [None, {"format": "pt", "torchkem": "anything"}])
def test_safetensors_reads_what_save_file_encrypts(metadata, device):
    state = {name: tensor.contiguous() for name, tensor in views(device).items()}
    with protect():
        save_file(tensors=state, filename="out/a", metadata=metadata)
    Path("plain").write_bytes(decrypted(Path("out/a").read_bytes()))
    assert safetensors.safe_open("plain", "pt").metadata() == metadata
    assert_same(sorted(load_file("plain").items()), sorted(state.items()))


def test_the_rest_of_safetensors():
    model, other = (torch.nn.Sequential(layer := torch.nn.Linear(2, 2), layer) for _ in "ab")
    with protect():
        save_model(model, "out/model")
        load_model(other, "out/model")
        safetensors.numpy.save_file({"a": np.arange(3, dtype=">i4")}, "out/arrays")
        assert safetensors.numpy.load_file("out/arrays")["a"].tolist() == [0, 1, 2]
        with imported_before(filename="out/model", framework="pt") as file:
            rows = file.get_slice("0.weight")
            with pytest.raises(safetensors.SafetensorError):
                file.get_tensor("missing")
        assert torch.equal(rows[1:], model[0].weight[1:])
        assert safetensors.torch.load(Path("out/model").read_bytes()).keys() == {"0.weight", "0.bias"}
        for bad in [ONES], {"a": 1}, {"__metadata__": torch.ones(1)}, {"a": torch.ones(1).to_sparse()}:
            with pytest.raises(ValueError, match=r"tensors|cannot be stored"):
                save_file(bad, "out/bad")
    assert torch.equal(other[1].weight, model[0].weight)
    assert all(map(is_encrypted, Path("out").iterdir()))


@CODECS
def test_every_way_to_spell_a_path(save, load, tmp_path):
    for name in "outer", "beyond":
        os.mkdir(name)
    os.symlink("out", "link"), os.symlink("../beyond", "out/mount"), os.symlink("out/target", "pointer")
    os.symlink("../beyond/blob", "out/blob")
    inside = [
        "out/a",
        "./out//b",
        tmp_path / "out/c",
        "outer/../out/d",
        "link/e",
        "out/mount/f",
        "pointer",
        "link/blob",
    ]
    for spelling in "out", "link/", tmp_path / "out", f"file://{tmp_path}/out":
        with protect(spelling):
            for path in (*inside, *(outside := ["outer/a", "out/../b"])):
                save(ONES, path)
                assert_same(load(path), ONES)
        assert all(map(is_encrypted, inside))
        assert not any(map(is_encrypted, outside))
        for path in inside:
            os.remove(os.path.realpath(path))


def test_a_folder_that_becomes_a_link():
    with protect("later"):
        os.symlink("out", "later")
        torch.save(ONES, "later/a")
    assert is_encrypted("out/a")


@CODECS
def test_a_default_device_changes_nothing(save, load, device):
    with torch.device("meta" if device == "cpu" else device), protect():
        save(ONES, "out/a")
        assert load("out/a")["a"].is_cpu
        torchkem.rekey("out", IDENTITY, RECIPIENT)
        assert load("out/a")["a"].tolist() == [1, 1, 1]


def test_other_files_behave_as_ever():
    with protect(), tempfile.SpooledTemporaryFile() as spooled:
        torch.save(ONES, spooled), torch.save(ONES, "a.pt"), save_file(ONES, "a"), np.save("a.npy", [1])
        assert spooled.name is None
        assert_same(torch.load("a.pt", mmap=True), ONES)
        assert isinstance(imported_before("a", "pt"), safetensors.safe_open)
        assert "weights_only" in inspect.signature(torch.load).parameters
        assert pickle.loads(pickle.dumps(torch.save)) is torch.save


@CODECS
def test_it_fails_closed(save, load):
    save(ONES, "out/plain")
    with protect(recipients=None), pytest.raises(ValueError, match=r"out/a is protected.*recipients="):
        save(ONES, "out/a")
    assert os.listdir("out") == ["plain"]
    with protect(identities=None):
        save(ONES, "out/a")
        with pytest.raises(torchkem.WrongKeyError, match="identities="):
            load("out/a")
    with protect(identities=OTHER):
        with pytest.raises(torchkem.WrongKeyError, match="out/a: no identity"):
            load("out/a")
        with pytest.raises(torchkem.CorruptFileError, match=r"out/plain: .*not an encrypted one"):
            load("out/plain")


def dump(path):
    Path(path).write_bytes(pickle.dumps(ONES))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: Path(path).write_bytes(safetensors.torch.save(ONES)),
        lambda path: (torch.save(ONES, "elsewhere"), shutil.move("elsewhere", path)),
        lambda path: (np.savez("elsewhere.npz", a=[1]), shutil.copy("elsewhere.npz", path)),
        lambda path: safetensors.serialize_file({}, path),
        dump,
    ],
)
def test_leaving_raises_if_a_plain_tensor_file_has_appeared(write):
    os.mkdir("out/sub"), write("out/old"), Path("out/sub/changed").touch()
    with pytest.raises(RuntimeError, match=r"UNENCRYPTED to \S+/out/new, \S+/out/sub/changed, by"), protect():
        write("out/new"), write("out/sub/changed"), Path("out/config.json").write_text("{}")
    with pytest.raises(KeyError, match="UNENCRYPTED"), protect():  # as a note
        write("out/third")
        raise KeyError
    assert len(os.listdir("out")) == 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.save(path, [1]),
        lambda path: np.savez(file=path, a=[1]),
        lambda path: np.savez_compressed(Path(path), a=[1]),
        lambda path: jit().save(jit().script(torch.nn.Linear(1, 1)), path),
        lambda path: jit().trace(torch.nn.Linear(1, 1), torch.ones(1)).save(path),
        lambda path: torch.export.save(None, path),
        lambda path: torch.onnx.export(torch.nn.Linear(1, 1), (torch.ones(1),), path),
    ],
)
def test_formats_that_it_cannot_encrypt_are_refused(write):
    with protect(), pytest.raises(ValueError, match="would not encrypt it"):
        write("out/a")
    assert os.listdir("out") == []


def test_several_folders_and_the_innermost_wins():
    os.mkdir("out/inner"), os.mkdir("second")
    inner, second = protect("out/inner", recipients=OTHER.recipient), protect("second")
    with inner, protect():
        second.__enter__()
        torch.save(ONES, "out/a"), torch.save(ONES, "out/inner/a")
    torch.save(ONES, "second/a"), torch.save(ONES, "out/b")
    second.__exit__(None, None, None)

    torchkem.verify("out/a", IDENTITY), torchkem.verify("out/inner", OTHER), torchkem.verify("second", IDENTITY)
    assert not is_encrypted("out/b")


def test_it_holds_for_other_threads_earlier_references_and_after_chdir():
    saves = [functools.partial(torch.save, ONES), lambda path, save=save_file: save(ONES, path)] * 8
    with ThreadPoolExecutor(4) as pool, protect():
        os.chdir("out")
        list(pool.map(lambda save, name: save(name), saves, "abcdefghijklmnop"))
    assert sum(map(is_encrypted, os.listdir())) == 16


def copy_in_child():
    torch.save(torch.load("out/a"), "out/b")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_is_covered(method):
    unpicklable = torchkem.Identity.external(OTHER.recipient, lambda _: bytes(32))
    with protect(identities=[unpicklable, IDENTITY]):
        torch.save(ONES, "out/a")
        (child := multiprocessing.get_context(method).Process(target=copy_in_child)).start()
        child.join(120)
        assert_same(torch.load("out/b"), ONES)


def snapshot():
    functions = [torch.save, torch.load, save_file, np.save, multiprocessing.Process.start]
    of_functions = [(one, inspect.unwrap(one).__code__, inspect.unwrap(one).__kwdefaults__) for one in functions]
    return of_functions, dict(vars(torch.save)), safetensors.safe_open, imported_before, list(sys.meta_path)


def test_everything_is_as_before_on_leaving():
    before = snapshot()
    with pytest.raises(KeyError), protect(), protect():
        assert snapshot() != before
        raise KeyError
    assert snapshot() == before


IMPORTED_INSIDE = """
frameworks = {"safetensors", "transformers", "accelerate", "peft", "lightning", "vllm", "torch.distributed.checkpoint"}
torchkem.protect("forgotten").__enter__()  # which must outlive its last reference
with torchkem.protect("out", me.recipient, me):
    assert not frameworks & sys.modules.keys()
    from safetensors.torch import load_file, save_file
    from safetensors import safe_open
    import torch.distributed.checkpoint as dcp

    save_file({"a": torch.ones(1)}, "out/a")
    dcp.save(load_file("out/a"), checkpoint_id="out/dcp")
    assert safe_open("out/a", "pt").keys() == ["a"]
    assert type(dcp.filesystem.__spec__.loader.exec_module).__name__ == "method"
torchkem.verify("out", me)
try:
    torch.save(1, "forgotten/a")
except ValueError:
    torchkem.integrations.routes.PATCHES.remove()
    print(safe_open.__name__, type(safe_open).__name__, save_file.__code__.co_name)
"""


@pytest.mark.long
def test_no_framework_is_imported_and_those_imported_inside_are_covered_and_restored():
    result = run(IMPORTED_INSIDE)
    assert result.stdout == "safe_open type save_file\n", result.stderr


def test_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/out"
    with protect(url):
        with fsspec.open(f"{url}/a.pt", "wb") as file:
            torch.save(ONES, file)
        with fsspec.open(f"{url}/a.pt") as file:
            assert_same(torch.load(file), ONES)
    assert place_of(f"{url}/a.pt").start(len(INTRO)) == INTRO


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"folder": ""}, ValueError),
        ({"folder": __file__}, ValueError),
        ({"recipients": IDENTITY}, TypeError),
        ({"recipients": []}, ValueError),
        ({"identities": RECIPIENT}, TypeError),
        ({"device": "meta"}, ValueError),
        ({"folder": IDENTITY.secret_text()}, torchkem.InvalidKeyError),
    ],
)
def test_wrong_arguments(options, error):
    with pytest.raises(error):
        protect(**options)


def crossing(call):
    """Its result, and all the bytes that it copied between the host and a GPU."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            is_copy = op in (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)
            if is_copy and len({one.device for one in (*args, result) if isinstance(one, torch.Tensor)}) > 1:
                torch.cuda.synchronize()
                crossed.append(raw(result).numpy().tobytes())
            return result

    crossed = []
    with Watch():
        return call(), b"".join(crossed)


@pytest.mark.cuda
@pytest.mark.parametrize("where", [None, "cpu", "cuda:0", lambda storage, _: storage])
def test_only_ciphertext_crosses_between_host_and_gpu(where):
    state = {"weight": seeded("weight", 40_000_000, device="cuda"), "random": torch.get_rng_state()}
    sample = seeded("weight", 40_000_000)[20_000_000:][:64].numpy().tobytes()
    calls = [
        lambda: torch.save(state, "out/a"),
        lambda: save_file(state, "out/b"),
        lambda: load_file("out/b"),
        lambda: torch.load("out/a", where),
    ]
    with protect(device="cuda"):
        results, crossed = zip(*map(crossing, calls), strict=True)

    assert all(len(data) > 40_000_000 and sample not in data for data in crossed)
    assert sample in crossing(state["weight"].cpu)[1]
    assert_same(results[3], state)
    assert results[2]["weight"].is_cuda and results[3]["weight"].is_cuda
    assert results[3]["random"].is_cuda == (where == "cuda:0")
