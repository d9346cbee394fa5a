"""Running a function as the ranks of a gloo group on loopback, and what the tests of torchkem.dcp run there."""

import datetime
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, assert_same
from signing import SIGNER, TRUSTED
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import torchkem
from torchkem.dcp import Reader, Writer

# Ranks are forked from one process that has done the slow imports.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch._dynamo", "torch.distributed.fsdp", "torchkem.dcp"])


def run(count, function, *arguments):
    """Each rank's result."""
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(count, CONTEXT) as pool:
        ranks = [pool.submit(_rank, rank, count, folder, function, arguments) for rank in range(count)]
        return [rank.result() for rank in ranks]


def _rank(rank, count, folder, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(minutes=5), count, rank)
    try:
        return function(*arguments)
    finally:
        dist.destroy_process_group()


def failures(call, *arguments, **options):
    """The errors inside torch's exception, by rank."""
    with pytest.raises(dcp.CheckpointException) as caught:
        call(*arguments, **options)
    return {rank: error for rank, (error, _) in caught.value.failures.items()}


def gathered(state):
    if isinstance(state, dict):
        return {key: gathered(value) for key, value in state.items()}
    if isinstance(state, torch.Tensor):
        return (state.full_tensor() if isinstance(state, DTensor) else state).numpy().copy()
    return state


class Job:
    """FSDP2 shards that are uneven, and empty on some ranks, beside a matrix that is sharded along `dimension`."""

    def __init__(self, seed, dimension):
        torch.manual_seed(seed)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self.model = fully_shard(nn.Sequential(nn.Linear(300, 301), nn.Tanh(), nn.Linear(301, 1)), mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01 + seed, betas=(0.5 / (1 + seed), 0.9))
        self.matrix = distribute_tensor(torch.randn(50, 1001), mesh, [Shard(dimension)])

    def step(self):
        self.model(torch.randn(4, 300)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "matrix": self.matrix}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])


def train_and_save(folder):
    job = Job(seed=0, dimension=0)
    job.step()
    expected = gathered(job.state_dict())
    dcp.save({"job": job}, storage_writer=Writer(folder / "sync", RECIPIENT))
    saving = dcp.async_save(
        {"job": job}, storage_writer=Writer(f"file://{folder}/async", RECIPIENT), process_group=dist.new_group()
    )
    job.step()
    saving.result()
    return expected


def load_and_compare(folder, expected):
    for kind in ("sync", "async"):
        job = Job(seed=1, dimension=1)
        dcp.load({"job": job}, storage_reader=Reader(folder / kind, IDENTITY))
        assert_same(gathered(job.state_dict()), expected)
        job.step()


def save_a_sharded_tensor(folder):
    """torch's older kind of shard."""
    spec = ChunkShardingSpec(0, [f"rank:{rank}/cpu" for rank in range(dist.get_world_size())])
    saved, loaded = sharded_tensor.rand(spec, 5, 3), sharded_tensor.zeros(spec, 5, 3)
    expected = saved.local_tensor().clone()
    saving = dcp.async_save({"w": saved}, storage_writer=Writer(folder, RECIPIENT))
    saved.local_tensor().zero_()
    saving.result()
    dcp.load({"w": loaded}, storage_reader=Reader(folder, IDENTITY))
    return torch.equal(loaded.local_tensor(), expected)


def fail_in_turn(folder):
    """What goes wrong on one rank of two, as each rank hears of it."""
    rank, heard = dist.get_rank(), {}

    def state(value):
        return {f"own{rank}": torch.full([3], value), "shared": torch.full([2], value)}

    def save(state, writer):
        dcp.save(state, storage_writer=writer)

    save(state(1), Writer(folder, RECIPIENT))
    bad = state(2) | {f"more{rank}": object() if rank else 0}
    heard["unsupported"] = failures(save, bad, Writer(folder, RECIPIENT))
    heard["in a thread"] = failures(dcp.async_save(bad, storage_writer=Writer(folder, RECIPIENT)).result)
    heard["own keys"] = failures(save, state(3), Writer(folder, torchkem.Identity.generate().recipient))
    heard["own directories"] = failures(save, state(4), Writer(folder / "elsewhere" if rank else folder, RECIPIENT))

    loaded = state(0)
    dcp.load(loaded, storage_reader=Reader(folder, IDENTITY))
    assert_same(loaded, state(1))

    save(state(5), Writer(folder, RECIPIENT))
    if rank == 0:
        assert len(list(folder.glob("*.age"))) == 3
        next(folder.glob("dcp-rank1-*")).unlink()
    dist.barrier()
    heard["missing"] = failures(dcp.load, {}, storage_reader=Reader(folder, IDENTITY))
    return {case: {rank: type(error) for rank, error in errors.items()} for case, errors in heard.items()}


def sign_and_verify(folder):
    rank, job, heard = dist.get_rank(), Job(seed=0, dimension=0), {}
    job.step()
    expected = gathered(job.state_dict())
    for name, state in [("run", {"job": job}), ("other", {"step": 1})]:
        dcp.save(state, storage_writer=Writer(folder / name, RECIPIENT, signer=None if rank else SIGNER))
    job = Job(seed=1, dimension=1)
    dcp.load({"job": job}, storage_reader=Reader(folder / "run", IDENTITY, trusted=TRUSTED))
    assert_same(gathered(job.state_dict()), expected)

    writer = Writer(folder / "half", RECIPIENT, signer=SIGNER if rank else None)
    heard["not the coordinator"] = failures(dcp.save, {"step": 1}, storage_writer=writer)
    reader = Reader(folder / ("other" if rank else "run"), IDENTITY, trusted=TRUSTED)
    heard["two saves"] = failures(dcp.load, {}, storage_reader=reader)
    return {case: {rank: type(error) for rank, error in errors.items()} for case, errors in heard.items()}
