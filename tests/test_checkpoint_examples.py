"""The examples of encrypted data and distributed training."""

import re

import pytest
from checkpoints import RECIPIENT, STORED
from test_package import python

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node"]


@pytest.mark.long
def test_forked_and_spawned_workers_give_each_sample_once(device):
    forked, spawned = python("examples/encrypted_dataloader.py", "--device", device).splitlines()
    assert forked.startswith(f"fork: 2048 samples on {device}, 2048 distinct")
    assert spawned == forked.replace("fork", "spawn")


@pytest.mark.long
def test_torchrun_resumes_on_other_ranks_with_the_same_loss(tmp_path, device, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "public.txt").write_text(str(RECIPIENT))

    def losses(ranks, *flags):
        script = ["examples/distributed_training.py", tmp_path / "run", "-R", tmp_path / "public.txt"]
        output = python(*TORCHRUN, ranks, *script, "--device", device, *flags)
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) .* loss ([\d.]+)", output)}

    straight = losses(2 if device == "cpu" else 1)  # NCCL wants a GPU for each rank
    resumed = losses(1, "-i", STORED / "x-wing.key")
    assert (list(straight), list(resumed)) == ([5, 10, 15], [15, 20, 25])
    assert resumed[15] == pytest.approx(straight[15], rel=1e-4)


@pytest.mark.long
def test_a_server_follows_the_trainers_weights(device, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    output = python(*TORCHRUN, 2, "examples/weight_sync.py", "--device", device)
    trainer, server = (re.findall(rf"{role} on {device}: output (\S+)", output) for role in ("trainer", "server"))
    assert trainer == server
    assert len(set(server)) == 3
