"""Calls and open handles in forked and spawned processes, and after the main thread has ended."""

import io
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import dcp_support
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, assert_same, decrypted, in_forked_child, run
from support import seeded

import torchkem

STATE = {name: seeded(name, 3_000_001).repeat(3) for name in "ab"}


@pytest.fixture
def path(tmp_path):
    torchkem.save(STATE, tmp_path / "a.age", RECIPIENT)
    return tmp_path / "a.age"


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_every_call_works_in_a_child_whose_parent_has_made_it(path):
    def calls():
        torchkem.save(STATE, path, RECIPIENT)
        torchkem.async_save(torchkem.load(path, IDENTITY), path, RECIPIENT).result()
        dcp_support.save(torchkem.safe_open(path, IDENTITY).get_tensors(), path.parent / "run")
        blob = torchkem.seal(dcp_support.load_all(path.parent / "run"), RECIPIENT)
        assert_same(torchkem.unseal(blob, IDENTITY), STATE)
        kem = torchkem.get("ml-kem-512")
        public_key, secret_key = kem.keygen(2000)
        ciphertext, secret = kem.encaps(public_key)
        assert torch.equal(kem.decaps(secret_key, ciphertext), secret)

    calls()
    in_forked_child(lambda: (calls(), in_forked_child(calls)))
    calls()


class Subclass(io.BufferedReader):
    """Which may change what is read, so its own methods are used."""


SOURCES = {
    "path": lambda path: path,
    "file": lambda path: path.open("rb"),
    "subclass": lambda path: Subclass(io.FileIO(path)),
    "memory": lambda path: io.BytesIO(path.read_bytes()),
}


@pytest.mark.long
@pytest.mark.parametrize("source", SOURCES)
def test_open_handles_are_shared_with_children_while_a_thread_reads(path, source):
    tensors = torchkem.safe_open(SOURCES[source](path), IDENTITY)
    stream, plain = torchkem.open(SOURCES[source](path), identities=IDENTITY), decrypted(path.read_bytes())
    stop, rounds = threading.Event(), []

    def read():
        assert_same(tensors.get_tensors(), STATE)
        stream.seek(5)
        assert stream.read() == plain[5:]

    def keep_reading():
        while not stop.is_set():
            rounds.append(False)
            read()
            rounds[-1] = True

    (thread := threading.Thread(target=keep_reading)).start()
    try:
        for _ in range(4):
            in_forked_child(read)
    finally:
        stop.set()
        thread.join()
    assert set(rounds) == {True}


def test_a_child_does_not_wait_for_a_read_that_its_parent_is_in(path):
    class Stalling(io.BytesIO):
        def read(self, size):
            if threading.current_thread() is thread:
                stalled.set()
                resume.wait(120)
            return super().read(size)

    stalled, resume = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: file.get_tensor("a"))
    file = torchkem.safe_open(Stalling(path.read_bytes()), IDENTITY)
    thread.start()
    try:
        assert stalled.wait(120)
        in_forked_child(lambda: assert_same(file.get_tensor("b"), STATE["b"]))
    finally:
        resume.set()
        thread.join()


def test_a_spawned_worker_gets_safe_open_as_a_pickle(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    file = torchkem.safe_open(path.name, IDENTITY, framework="numpy")
    monkeypatch.chdir("/")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(methodcaller("get_tensor", "b"), file).result(), STATE["b"].numpy())
    assert_same(pickle.loads(pickle.dumps(file.get_slice("a")))[:9], STATE["a"][:9].numpy())


def test_a_pickle_never_opens_another_file(path):
    pickled = pickle.dumps(torchkem.safe_open(path, IDENTITY))
    torchkem.save(STATE, path, RECIPIENT)
    with pytest.raises(ValueError, match="has been replaced"):
        pickle.loads(pickled)
    with pytest.raises(TypeError, match="only if it was given a path or a URL"):
        pickle.dumps(torchkem.safe_open(io.BytesIO(path.read_bytes()), IDENTITY))


LATE = """
import atexit, threading
def calls(when):
    state = torchkem.load(sys.argv[1], me)
    torchkem.save(state, sys.argv[1], me.recipient)
    torchkem.async_save(state, sys.argv[1], me.recipient).result()
    print(when, torch.equal(torchkem.safe_open(sys.argv[1], me).get_tensor("b"), state["b"]), flush=True)
def after_the_main_thread():
    threading.main_thread().join()
    calls("thread")
if sys.argv[2] == "used":
    calls("main")
atexit.register(calls, "exit")
threading.Thread(target=after_the_main_thread).start()
"""


@pytest.mark.long
@pytest.mark.parametrize("before", ["used", "unused"])
def test_after_the_main_thread_has_ended(path, before):
    ended = run(LATE, path, before)
    assert (ended.stdout.removeprefix("main True\n"), ended.stderr) == ("thread True\nexit True\n", "")
