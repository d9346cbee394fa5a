"""The examples of encrypted data and distributed training."""

import re
from functools import partial

import pytest
from checkpoints import RECIPIENT, STORED
from support import TORCHRUN
from test_package import python

# A gloo thread that lives into Python's shutdown aborts the process now and then. This makes it fail every time.
STRICT_EXIT = """
import atexit, os, pathlib

@atexit.register
def check():
    if any("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")):
        os.write(2, b"Python is shutting down while gloo's threads run.\\n")
        os._exit(1)
"""


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(STRICT_EXIT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return partial(python, *TORCHRUN)


@pytest.mark.long
def test_forked_and_spawned_workers_give_each_sample_once(device):
    forked, spawned = python("examples/encrypted_dataloader.py", "--device", device).splitlines()
    assert forked.startswith(f"fork: 2048 samples on {device}, 2048 distinct")
    assert spawned == forked.replace("fork", "spawn")


@pytest.mark.long
def test_torchrun_resumes_on_other_ranks_with_the_same_loss(tmp_path, device, torchrun):
    (tmp_path / "public.txt").write_text(str(RECIPIENT))

    def losses(ranks, *flags):
        script = ["examples/distributed_training.py", tmp_path / "run", "-R", tmp_path / "public.txt"]
        output = torchrun(ranks, *script, "--device", device, *flags)
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) .* loss ([\d.]+)", output)}

    straight = losses(2 if device == "cpu" else 1)  # NCCL wants a GPU for each rank
    resumed = losses(1, "-i", STORED / "x-wing.key")
    assert (list(straight), list(resumed)) == ([5, 10, 15], [15, 20, 25])
    assert resumed[15] == pytest.approx(straight[15], rel=1e-4)


@pytest.mark.long
def test_a_server_follows_the_trainers_weights(device, torchrun):
    output = torchrun(2, "examples/weight_sync.py", "--device", device)
    trainer, server = (re.findall(rf"{role} on {device}: output (\S+)", output) for role in ("trainer", "server"))
    assert trainer == server
    assert len(set(server)) == 3
