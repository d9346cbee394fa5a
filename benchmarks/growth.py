"""How time and memory grow with a checkpoint's tensors and recipients."""

import ctypes
import gc
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch

import torchkem
from benchmarks.checkpoints import STORAGE, extra_host_mib, weights
from benchmarks.measure import Result

Costs = dict[str, tuple[float, float, float]]  # by call, one of each kind
KINDS = {"time": "ms", "time outside Python's collector": "ms", "memory": "MiB"}


def cost(call: Callable[[], object], repeats: int) -> tuple[float, float, float]:
    """Its least CPU times, and its first peak."""

    def once() -> tuple[float, float, float]:
        marks = [time.process_time()]  # then the start and the end of each collection
        gc.callbacks.append(lambda *_: marks.append(time.process_time()))
        peak = extra_host_mib(call)
        gc.callbacks.pop()
        marks.append(time.process_time())
        return 1e3 * (marks[-1] - marks[0]), 1e3 * (sum(marks[1::2]) - sum(marks[::2])), peak

    gc.collect()
    gc.freeze()  # or only the larger size would pay for a collection that walks all of torch
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or it would reuse what the last call freed, unseen
    times, own_times, peaks = zip(*(once() for _ in range(repeats)), strict=True)
    return min(times), min(own_times), peaks[0]


def of_tensors(count: int, folder: str) -> Costs:
    from torch.distributed import checkpoint  # slow, and only this process needs it

    identity, state, path = torchkem.Identity.generate(), weights(count, 64, "cpu"), f"{folder}/file"
    calls = {
        "save": lambda: torchkem.save(state, path, identity.recipient),
        "load": lambda: torchkem.load(path, identity),
        "safe_open": lambda: torchkem.safe_open(path, identity).close(),
        "dcp.save": lambda: checkpoint.save(state, storage_writer=torchkem.dcp.Writer(folder, identity.recipient)),
        "dcp.load": lambda: checkpoint.load(state, storage_reader=torchkem.dcp.Reader(folder, identity)),
    }
    return {name: cost(call, repeats=1) for name, call in calls.items()}


def of_recipients(count: int, folder: str) -> Costs:
    identities, path = [torchkem.Identity.generate() for _ in range(count)], f"{folder}/file"
    calls = {
        "save": lambda: torchkem.save({}, path, [identity.recipient for identity in identities]),
        "load": lambda: torchkem.load(path, identities[-1]),
    }
    return {name: cost(call, repeats=20) for name, call in calls.items()}


def at_two_sizes(measure: Callable[[int, str], Costs], small: int) -> list[Costs]:
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=STORAGE) as folder:
        return [measure(count, folder) for count in (2, small, 10 * small)][1:]  # the first warms up


def with_size(names: list[str]) -> Iterator[Result]:
    """CPU time and peak memory at ten times the size, on one thread. Linear growth is at most about 10x."""
    for what, measure, small in [("tensors", of_tensors, 10_000), ("recipients", of_recipients, 10)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            before, after = pool.submit(at_two_sizes, measure, small).result()
        for call in before:
            for (kind, unit), low, high in zip(KINDS.items(), before[call], after[call], strict=True):
                growth = f", so {high / low:.1f}x" if low else ""
                yield Result(f"{call} {10 * small:,} {what}, {kind}", high, unit, None, f"{small:,}: {low:.4g}{growth}")
