"""Distributed saves that run beside training, or beside each other."""

import functools
import itertools
import os
import pickle
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import RECIPIENT, assert_same, in_forked_child
from dcp_support import load_all, numbered, save, unwrapped
from support import seeded

from torchkem.dcp import Writer
from torchkem.storage.local import LocalPath

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


class Held(dcp.DefaultSavePlanner):
    """It stands for a slow disk."""

    def __init__(self, hook):
        super().__init__()
        self.reached, self.resume, method = threading.Event(), threading.Event(), getattr(self, hook)

        @functools.wraps(method)
        def held(*arguments, **options):
            self.reached.set()
            assert self.resume.wait(120)
            return method(*arguments, **options)

        setattr(self, hook, held)


@pytest.mark.parametrize("staging", ["host", "device"])
def test_async_save_stores_the_state_as_it_was(tmp_path, device, staging):
    def state():
        big = seeded("big", 1001, 1000, device=device).repeat(90 if device == "cuda" else 10, 1)
        tensors = {"big": big, "tied": big, "strided": big[:99].T, "empty": big[:0], "cpu": torch.ones(3)}
        return tensors | {"values": {"list": [1], "pair": (torch.ones(2), bytearray(b"a"))}}

    changing, planner = state(), Held("set_up_planner")
    future = dcp.async_save(changing, storage_writer=Writer(tmp_path, RECIPIENT, staging=staging), planner=planner)
    for tensor in (changing["big"], changing["cpu"], changing["values"]["pair"][0]):
        tensor.zero_()
    changing["values"]["list"].append(2)
    changing["values"]["pair"][1].clear()
    planner.resume.set()
    unwrapped(future.result)

    assert_same(load_all(tmp_path), state())


def test_a_planner_may_compute_with_staged_tensors(tmp_path, device):
    class Changing(dcp.DefaultSavePlanner):
        def transform_object(self, item, tensor):
            return {"a": lambda: tensor.T / 2, "b": lambda: tensor.mul_(3), "c": tensor.cpu}[item.index.fqn]()

    matrix = torch.arange(4.0, device=device).view(2, 2)
    state = {name: matrix.clone() for name in "abc"}
    unwrapped(dcp.async_save(state, storage_writer=Writer(tmp_path, RECIPIENT), planner=Changing()).result)
    assert_same(load_all(tmp_path), {"a": matrix.T / 2, "b": 3 * matrix, "c": matrix})
    assert_same(state["b"], matrix)


def test_a_staged_state_pickles_as_for_a_save_in_another_process_and_holds_no_plaintext(tmp_path, device):
    writer, state = Writer(tmp_path, RECIPIENT), {"w": torch.tensor(list(b"confidential" * 9), dtype=torch.uint8)}
    pickled = pickle.dumps((writer.stage({"w": state["w"].to(device)}), writer))
    save(*pickle.loads(pickled))
    assert b"confidential" not in pickled
    assert_same(load_all(tmp_path), state)


@pytest.mark.parametrize("hook", ["set_up_planner", "resolve_data"])
@pytest.mark.parametrize("same_writer", [False, True])
def test_an_older_save_never_lands_on_a_newer_one(tmp_path, hook, same_writer):
    writer, planner = Writer(tmp_path, RECIPIENT), Held(hook)
    future = dcp.async_save(numbered(1), storage_writer=writer, planner=planner)
    try:
        assert planner.reached.wait(120)
        save(numbered(2), writer if same_writer else tmp_path)
    finally:
        planner.resume.set()

    with pytest.raises(FileNotFoundError, match="one save must end before the next"):
        unwrapped(future.result)
    assert_same(load_all(tmp_path), numbered(2))
    save(numbered(3), tmp_path)
    assert len(os.listdir(tmp_path)) == 2


def test_a_save_that_is_overtaken_just_before_its_index_fails_too(tmp_path):
    class Overtaken(Writer):
        def finish(self, metadata, results):
            save(numbered(2), tmp_path)
            super().finish(metadata, results)

    with pytest.raises(FileNotFoundError, match="one save must end before the next"):
        unwrapped(dcp.async_save(numbered(1), storage_writer=Overtaken(tmp_path, RECIPIENT)).result)
    assert_same(load_all(tmp_path), numbered(2))


STEPS = ["names", "size", "reading", "writing", "move", "remove"]


@pytest.mark.long
def test_another_process_may_save_between_any_two_steps(tmp_path, monkeypatch):
    def watched(call):
        def step(*arguments, **options):
            if os.getpid() == process and next(count) == turn:
                in_forked_child(lambda: save(numbered(3), folder))
                assert_same(load_all(folder), numbered(3))
            return call(*arguments, **options)

        return step

    process, outcomes = os.getpid(), []
    for turn in itertools.count():
        save(numbered(1), folder := tmp_path / str(turn))
        count, succeeded = itertools.count(), True
        with monkeypatch.context() as patch:
            for name in STEPS:
                patch.setattr(LocalPath, name, watched(getattr(LocalPath, name)))
            try:
                save(numbered(2), folder)
            except OSError:
                succeeded = False
        if next(count) <= turn:
            break
        state = load_all(folder)
        assert_same(state, numbered(state["step"]))
        outcomes.append((succeeded, state["step"]))

    # The other came first, overtook this one, or came after it.
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [(True, 2), (False, 3), (True, 3)]
