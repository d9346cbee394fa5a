"""Saves that go on after their call has returned."""

import gc
import io
import os
import threading
from concurrent.futures import Future

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, assert_same, in_forked_child, loaded, run
from support import seeded

import torchkem
from torchkem.checkpoint import saving


@pytest.fixture
def gate(monkeypatch):
    """The first write waits until this is set."""
    event, turns, write_rows = threading.Event(), iter([True]), saving._write_rows

    def held(*arguments):
        if next(turns, False):
            reached.set()
            assert event.wait(120)
        write_rows(*arguments)

    event.reached = reached = threading.Event()
    monkeypatch.setattr(saving, "_write_rows", held)
    yield event
    event.set()


@pytest.mark.parametrize("staging", ["host", "device"])
def test_the_state_may_change_as_soon_as_the_call_returns(device, staging, gate, tmp_path):
    def state():
        big = seeded("big", 1001, 1000, device=device).repeat(90 if device == "cuda" else 10, 1)
        return {"big": big, "strided": big[:99].T.clone(), "cpu": torch.ones(3), "list": [bytearray(b"a")]}

    changing = state()
    future = torchkem.async_save(changing, tmp_path / "a.age", RECIPIENT, staging=staging, metadata={"run": "a"})
    for name in ("big", "strided", "cpu"):
        changing[name].zero_()
    changing["list"].pop()[0] = 0

    assert isinstance(future, Future)
    assert not future.done()
    assert not future.cancel()
    gate.set()
    assert future.result() is None
    assert_same(torchkem.load(tmp_path / "a.age", IDENTITY), state())
    assert torchkem.safe_open(tmp_path / "a.age", IDENTITY).metadata() == {"run": "a"}


@pytest.mark.cuda
@pytest.mark.parametrize("staging", ["host", "device"])
def test_it_follows_the_current_stream_and_waits_where_it_was_told_to(staging, gate):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor, before = torch.zeros(2**26, device="cuda"), torch.cuda.memory_allocated()
        torch.cuda._sleep(100_000_000)
        future = torchkem.async_save(tensor.add_(1), file := io.BytesIO(), RECIPIENT, staging=staging)
    tensor.zero_()  # on another stream
    assert (torch.cuda.memory_allocated() - before >= tensor.nbytes) == (staging == "device")
    gate.set()
    future.result()
    assert loaded(file.getvalue()).min() == 1


@pytest.mark.parametrize("later", [torchkem.async_save, torchkem.save])
def test_saves_to_one_file_land_in_order_however_it_is_spelled(tmp_path, monkeypatch, gate, later):
    monkeypatch.chdir(tmp_path)
    os.symlink("a.age", "link")
    first = torchkem.async_save(1, "a.age", RECIPIENT)
    assert gate.reached.wait(120)
    torchkem.async_save(0, "other.age", RECIPIENT).result()  # which waits for nothing
    second = torchkem.async_save(2, f"file://{tmp_path}/a.age", RECIPIENT)
    monkeypatch.chdir("/")
    threading.Timer(0.2, gate.set).start()

    third = later(3, tmp_path / "link", RECIPIENT)

    assert [future.result() for future in (first, second, third) if future] in ([None] * 2, [None] * 3)
    assert torchkem.load(tmp_path / "a.age", IDENTITY) == 3


def test_bad_arguments_raise_at_once(tmp_path):
    for state, file, options, error in [
        (object(), tmp_path / "a.age", {}, TypeError),
        (1, tmp_path / "a.age", {"staging": "disk"}, ValueError),
        (1, io.StringIO(), {}, TypeError),
    ]:
        with pytest.raises(error):
            torchkem.async_save(state, file, RECIPIENT, **options)
    assert not os.listdir(tmp_path)


def test_a_failure_goes_to_whoever_asks_or_else_to_standard_error(tmp_path, capsys):
    path, ended = tmp_path / "missing" / "a.age", threading.Event()
    with pytest.raises(FileNotFoundError):
        torchkem.async_save(1, path, RECIPIENT).result()
    gc.collect()
    assert not capsys.readouterr().err

    torchkem.async_save(1, path, RECIPIENT).add_done_callback(lambda _: ended.set())
    assert ended.wait(120)
    for thread in threading.enumerate():
        if thread.name == "torchkem-writer":
            thread.join()
    gc.collect()
    assert f"async_save to {path} failed: FileNotFoundError" in capsys.readouterr().err

    path.parent.mkdir()
    torchkem.async_save(2, path, RECIPIENT).result()
    assert torchkem.load(path, IDENTITY) == 2


AT_EXIT = """
import atexit, time
fsync = os.fsync
os.fsync = lambda descriptor: (time.sleep(0.2), fsync(descriptor))
os.chdir(sys.argv[1])
atexit.register(torchkem.async_save, 3, "hook.age", me.recipient)
for step in (1, 2):
    torchkem.async_save(step, "a.age", me.recipient)
kept = torchkem.async_save(0, "missing/a.age", me.recipient)
"""


@pytest.mark.long
def test_the_interpreter_waits_at_exit_and_reports_a_failure_that_nobody_collected(tmp_path):
    ended = run(AT_EXIT, tmp_path)
    assert [torchkem.load(tmp_path / name, IDENTITY) for name in ("a.age", "hook.age")] == [2, 3]
    assert ended.stderr.count("\n") == ended.stderr.count("missing/a.age failed: FileNotFoundError") == 1


def test_a_forked_child_waits_for_its_own_saves_and_not_for_its_parents(tmp_path, gate):
    future = torchkem.async_save("parent", tmp_path / "a.age", RECIPIENT)
    assert gate.reached.wait(120)
    in_forked_child(lambda: torchkem.async_save("child", tmp_path / "a.age", RECIPIENT))
    assert torchkem.load(tmp_path / "a.age", IDENTITY) == "child"
    gate.set()
    future.result()
    assert torchkem.load(tmp_path / "a.age", IDENTITY) == "parent"
