"""Paths, pipes, sockets and other file objects; atomic saves; memory."""

import errno
import io
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, loaded, run, saved
from support import seeded

import torchkem
from torchkem.checkpoint import saving


@pytest.fixture
def state(device):
    """Several windows on either device."""
    big = seeded("big", 1001, 1000, device=device).repeat(90 if device == "cuda" else 10, 1)
    return {"big": big, "small": torch.ones(3, device=device), "step": 4}


def test_path(state, device, tmp_path):
    torchkem.save(state, tmp_path / "a.age", RECIPIENT)
    found = torchkem.load(str(tmp_path / "a.age"), IDENTITY, device=device)
    assert_same(found, state)
    assert found["big"].device.type == device
    assert torchkem.load(tmp_path / "a.age", IDENTITY)["big"].is_cpu
    assert os.listdir(tmp_path) == ["a.age"]


def test_short_reads_and_writes(state, device):
    for value, most in [(state, 70_001), (state["small"], 1)]:
        output = Trickle(most=most)
        torchkem.save(value, output, RECIPIENT)
        assert_same(torchkem.load(Trickle(output.file.getvalue(), most), IDENTITY, device=device), value)


def test_objects_with_nothing_but_read_or_write(state, device):
    parts = []
    torchkem.save(state, type("Writer", (), {"write": staticmethod(parts.append)})(), RECIPIENT)
    reader = type("Reader", (), {"read": io.BytesIO(b"".join(parts)).read})()
    assert_same(torchkem.load(reader, IDENTITY, device=device), state)


@pytest.mark.parametrize("kind", ["pipe", "socket", "fifo"])
def test_pipe_socket_and_fifo(state, device, tmp_path, kind):
    if kind == "fifo":
        os.mkfifo(source := tmp_path / "fifo")
        sink = source
    else:
        source, sink = socket.socketpair() if kind == "socket" else map(os.fdopen, os.pipe(), ["rb", "wb"])

    def send():
        torchkem.save(state, sink, RECIPIENT)
        if kind != "fifo":
            sink.close()

    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(send)
        assert_same(torchkem.load(source, IDENTITY, device=device), state)
        sent.result()


@pytest.mark.parametrize("protocol", ["memory", "file", "simplecache::file"])
def test_fsspec(state, device, tmp_path, protocol):
    with fsspec.open(f"{protocol}://{tmp_path}/a.age", "wb") as file:
        torchkem.save(state, file, RECIPIENT)
    with fsspec.open(f"{protocol}://{tmp_path}/a.age", "rb") as file:
        assert_same(torchkem.load(file, IDENTITY, device=device), state)


def test_a_file_is_read_from_where_it_stands_and_left_open():
    file = io.BytesIO(b"prefix" + saved([1, 2]))
    file.seek(6)
    assert torchkem.load(file, IDENTITY) == [1, 2]
    assert not file.closed


def test_files_that_cannot_serve(tmp_path):
    for directory in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError):
            torchkem.save(0, directory, RECIPIENT)
    with pytest.raises(TypeError, match="binary mode"):
        torchkem.save(0, io.StringIO(), RECIPIENT)
    with pytest.raises(TypeError, match="a path or a file"):
        torchkem.load(saved(0), IDENTITY)
    source, sink = socket.socketpair()
    source.setblocking(False)
    with source, sink, pytest.raises(BlockingIOError):
        torchkem.load(source, IDENTITY)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["write", "fsync", "replace"])
@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure, step, unnamed_files):
    def fail(*args, **kwargs):
        raise failure

    if not unnamed_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # what a kernel without them sees
    torchkem.save("old", tmp_path / "a.age", RECIPIENT)
    monkeypatch.setattr(*((saving, "write_all") if step == "write" else (os, step)), fail)

    with pytest.raises(type(failure)):
        torchkem.save("new", tmp_path / "a.age", RECIPIENT)

    assert torchkem.load(tmp_path / "a.age", IDENTITY) == "old"
    assert os.listdir(tmp_path) == ["a.age"]


def test_a_kill_in_the_middle_leaves_the_old_file(tmp_path):
    torchkem.save("old", tmp_path / "a.age", RECIPIENT)
    killed = run(
        "signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n"
        "torchkem.save(torch.ones(1 << 22), sys.argv[1], me.recipient)",
        tmp_path / "a.age",
    )
    assert killed.returncode == -signal.SIGKILL
    assert torchkem.load(tmp_path / "a.age", IDENTITY) == "old"


def test_the_file_and_then_its_directory_are_synced(tmp_path, monkeypatch):
    seen, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (seen.append((os.path.isdir(fd), os.listdir(tmp_path))), fsync(fd)))
    torchkem.save(0, tmp_path / "a.age", RECIPIENT)
    assert [(is_directory, "a.age" in names) for is_directory, names in seen] == [(False, False), (True, True)]


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    torchkem.save(5, tmp_path / "link", RECIPIENT)
    assert torchkem.load(tmp_path / "real", IDENTITY) == 5
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_progress(capsys):
    data = saved(torch.ones(1000))
    assert not capsys.readouterr().err
    saved(torch.ones(1000), progress=True)
    loaded(data, progress=True)
    shown = capsys.readouterr().err
    assert "encrypting: 100%" in shown
    assert "decrypting: 100%" in shown


@pytest.mark.long
def test_saving_takes_little_memory_whatever_the_strides():
    measured = run(
        "state = [torch.ones(50_000_000), torch.ones(7000, 7000).T]\n"
        "before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss\n"
        "torchkem.save(state, os.devnull, me.recipient)\n"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)"
    )
    assert int(measured.stdout) < 64 << 10, measured.stderr


@pytest.mark.cuda
def test_2_gib_take_little_gpu_memory_and_are_never_plaintext_on_the_host(tmp_path, monkeypatch):
    state = [torch.ones(2**28, device="cuda"), torch.ones(2**14, 2**14, device="cuda").T, torch.ones(5)]
    devices = set()
    for name in ("seal_chunks", "open_chunks"):
        op = getattr(torchkem.ops, name)
        monkeypatch.setattr(torchkem.ops, name, lambda *args, op=op: (devices.add(args[-1].device.type), op(*args))[1])

    for call in (
        lambda: torchkem.save(state, tmp_path / "a.age", RECIPIENT),
        lambda: torchkem.load(tmp_path / "a.age", IDENTITY, device="cuda"),
    ):
        torch.cuda.reset_peak_memory_stats()
        found = call()
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 512 << 20

    assert devices == {"cuda"}
    assert all(torch.equal(a, b.cuda()) for a, b in zip(found, state, strict=True))


@pytest.mark.cuda
def test_work_follows_what_is_queued_on_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(2**24, device="cuda")
        torch.cuda._sleep(100_000_000)
        data = saved(tensor.add_(1))
        torch.cuda._sleep(100_000_000)
        assert loaded(data, device="cuda").min() == 1


@pytest.mark.long
def test_a_tensor_over_4_gib(device, tmp_path):
    # On the CPU, a repeated row keeps the source small, and only slices are read back.
    row = seeded("row", 1_000_003, device=device)
    tensor = row.expand(4400, -1).contiguous() if device == "cuda" else row.expand(4400, -1)
    torchkem.save({"big": tensor, "after": row[:5]}, tmp_path / "big.age", RECIPIENT)

    with torchkem.safe_open(tmp_path / "big.age", IDENTITY, device=device) as file:
        assert torch.equal(file.get_slice("big")[2147::1074], row.expand(3, -1))
        assert torch.equal(file.get_tensor("after"), row[:5])
    if device == "cuda":
        assert torch.equal(torchkem.load(tmp_path / "big.age", IDENTITY, device=device)["big"], tensor)
        assert torch.equal(torchkem.unseal(torchkem.seal(tensor, RECIPIENT), IDENTITY), tensor)
    (tmp_path / "big.age").unlink()
