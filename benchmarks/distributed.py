"""Distributed checkpoints beside torch's unencrypted ones, on memory-backed storage."""

import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.distributed as dist

import torchkem
from benchmarks import targets
from benchmarks.checkpoints import MIB, STORAGE
from benchmarks.measure import REPEATS, Result

RANKS = 2
CASES = {"512 MiB in 32 tensors": (32, 16 * MIB), "64 MiB in 1,024 tensors": (1024, MIB // 16)}


def in_turns(*calls: Callable[[], object]) -> list[float]:
    """Each call's median seconds on all ranks, after a warm-up. Taking turns spreads any other load evenly."""

    def once(call: Callable[[], object]) -> float:
        dist.barrier()
        start = time.perf_counter()
        call()  # which ends in a collective
        return time.perf_counter() - start

    rounds = [[once(call) for call in calls] for _ in range(1 + REPEATS)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def compare(case: str, folder: str, identity: torchkem.Identity) -> Iterator[Result]:
    from torch.distributed import checkpoint, tensor  # slow, and only the ranks need them

    (count, size), mesh = CASES[case], dist.init_device_mesh("cpu", (RANKS,))
    shards = (torch.randn(size // 4 // 128 // RANKS, 128) for _ in range(count))
    state = {
        f"layers.{i}.weight": tensor.DTensor.from_local(one, mesh, [tensor.Shard(0)]) for i, one in enumerate(shards)
    }
    ours, theirs = f"{folder}/ours", f"{folder}/theirs"
    saves = in_turns(
        lambda: checkpoint.save(state, storage_writer=torchkem.dcp.Writer(ours, identity.recipient)),
        lambda: checkpoint.save(state, storage_writer=checkpoint.FileSystemWriter(theirs)),
    )
    loads = in_turns(
        lambda: checkpoint.load(state, storage_reader=torchkem.dcp.Reader(ours, identity)),
        lambda: checkpoint.load(state, storage_reader=checkpoint.FileSystemReader(theirs)),
    )
    for call, peer, times in [("save", "FileSystemWriter", saves), ("load", "FileSystemReader", loads)]:
        rate, their_rate = (count * size / 1e9 / seconds for seconds in times)
        yield Result(f"{call} {case}", rate, "GB/s", targets.DISTRIBUTED_SHARE * their_rate, f"{peer} {their_rate:.3g}")


def one_rank(rank: int, folder: str, identity: torchkem.Identity) -> list[Result]:
    warnings.filterwarnings("ignore", "Detected an existing checkpoint")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    results = [result for case in CASES for result in compare(case, folder, identity)]
    dist.destroy_process_group()
    return results


def on_two_ranks(names: list[str]) -> Iterator[Result]:
    """Distributed save and load, two CPU ranks of one thread. The peer runs here too, and does not encrypt."""
    identity = torchkem.Identity.generate()
    with (
        tempfile.TemporaryDirectory(dir=STORAGE) as folder,
        ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as pool,
    ):
        first, *_ = pool.map(one_rank, range(RANKS), [folder] * RANKS, [identity] * RANKS)
    yield from first
