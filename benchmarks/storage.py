"""A model's weights between a GPU and a file, beside plain loaders. A suite's docstring is its heading."""

import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

import torchkem
from benchmarks import targets
from benchmarks.checkpoints import MIB, STORAGE, extra_host_mib
from benchmarks.measure import REPEATS, Result

LAYER = {"q": (4096, 4096), "k": (1024, 4096), "v": (1024, 4096), "o": (4096, 4096), "norm1": (4096,), "norm2": (4096,)}
LAYER |= {"gate": (14336, 4096), "up": (14336, 4096), "down": (4096, 14336)}
PART = 8 * MIB

State = dict[str, Tensor]


def llama(layers: int = 15) -> State:
    """6.5 GB in 135 tensors."""
    return {
        f"layers.{i}.{name}.weight": torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for i in range(layers)
        for name, shape in LAYER.items()
    }


def gigabytes(state: State) -> float:
    return sum(tensor.nbytes for tensor in state.values()) / 1e9


def in_turns(calls: dict[str, Callable[[], object]], before: Callable[[], object] = lambda: None) -> dict[str, float]:
    """Each call's median seconds, after a warm-up. Taking turns spreads any other load evenly."""

    def once(call: Callable[[], object]) -> float:
        before()
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    rounds = [list(map(once, calls.values())) for _ in range(1 + REPEATS)]
    return dict(zip(calls, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def with_instanttensor(path: str) -> object:
    import instanttensor

    with instanttensor.safe_open(path, framework="pt", device=0) as file:
        return dict(file.tensors())


def with_fastsafetensors(path: str) -> object:
    import fastsafetensors

    with fastsafetensors.fastsafe_open(filenames=[path], device="cuda:0", nogds=True) as file:
        return {name: file.get_tensor(name).shape for name in file.keys()}  # noqa: SIM118 (no dict)


def with_runai(path: str) -> object:
    import runai_model_streamer

    with runai_model_streamer.SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        return {name: tensor.to("cuda") for name, tensor in streamer.get_tensors()}


PEERS = {
    "instanttensor": with_instanttensor,
    "fastsafetensors": with_fastsafetensors,
    "runai_model_streamer": with_runai,
    "safetensors": partial(safetensors.torch.load_file, device="cuda"),
}


def by_name(path: str, identity: torchkem.Identity) -> State:
    with torchkem.safe_open(path, identity, device="cuda") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)


def loads(state: State, folder: str, identity: torchkem.Identity) -> Iterator[Result]:
    ours, theirs = f"{folder}/ours", f"{folder}/theirs"
    torchkem.save(state, ours, identity.recipient)
    safetensors.torch.save_file(state, theirs)
    calls = {name: partial(load, theirs) for name, load in PEERS.items() if importlib.util.find_spec(name)}
    calls["load"] = partial(torchkem.load, ours, identity, device="cuda")
    calls["load, into="] = partial(torchkem.load, ours, identity, into=state)
    calls["safe_open, every tensor by name"] = partial(by_name, ours, identity)
    rates = {name: gigabytes(state) / seconds for name, seconds in in_turns(calls).items()}
    best = max(rates.get(name, 0) for name in PEERS)
    yield from (Result(f"plain load: {name}", rates[name], "GB/s") for name in PEERS if name in rates)
    absent = ", ".join(name for name in PEERS if name not in rates)
    yield Result("load", rates["load"], "GB/s", best, absent and f"not installed: {absent}")
    yield Result("load, into=", rates["load, into="], "GB/s")
    name = "safe_open, every tensor by name"
    yield Result(name, rates[name], "GB/s", targets.BY_NAME_SHARE * best)


def write_plainly(path: str, data: memoryview) -> None:
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(data), PART):
            file.write(data[start : start + PART])


def saves(state: State, folder: str, identity: torchkem.Identity) -> Iterator[Result]:
    data = torch.cat([tensor.flatten() for tensor in state.values()]).view(torch.uint8).cpu().numpy().data
    path = f"{folder}/saved"
    calls = {
        "ours": partial(torchkem.save, state, path, identity.recipient),
        "plain": partial(write_plainly, path, data),
    }
    ours, plain = (gigabytes(state) / seconds for seconds in in_turns(calls, partial(remove, path)).values())
    yield Result("save", ours, "GB/s", targets.SAVE_SHARE * plain, f"plain writes from host memory {plain:.3g}")


def remove(path: str) -> None:
    Path(path).unlink(missing_ok=True)


def pauses(state: State, folder: str, identity: torchkem.Identity) -> Iterator[Result]:
    from torch.distributed import checkpoint

    warnings.filterwarnings("ignore", "torch.distributed is disabled")

    def distributed(writer: checkpoint.StorageWriter) -> Callable[[], object]:
        return partial(checkpoint.async_save, state, storage_writer=writer)

    path, run, recipient = f"{folder}/file", f"{folder}/run", identity.recipient
    cached = checkpoint.FileSystemWriter(f"{folder}/plain", cache_staged_state_dict=True)
    calls: dict[str, tuple[Callable[[], object], float | None]] = {
        "plain: torch.save": (partial(torch.save, state, path), None),
        "plain: safetensors": (partial(safetensors.torch.save_file, state, path), None),
        "plain: dcp.async_save": (distributed(checkpoint.FileSystemWriter(f"{folder}/plain")), None),
        "plain: dcp.async_save, cached staging": (distributed(cached), None),
        "save": (partial(torchkem.save, state, path, recipient), None),
    }
    for staging, limit in targets.PAUSE_MS.items():
        calls[f"async_save, {staging}"] = partial(torchkem.async_save, state, path, recipient, staging=staging), limit
        writer = torchkem.dcp.Writer(run, recipient, staging=staging)
        calls[f"dcp.async_save, {staging}"] = distributed(writer), limit + targets.DCP_PAUSE_MS
    for name, (call, target) in calls.items():
        first, *later = (pause_and_total(call) for _ in range(4))
        pause, total = map(statistics.median, zip(*later, strict=True))
        note = f"the first pauses for {first[0]:.0f} ms; the file is written after {total:.0f}"
        yield Result(f"{name}: pause (lower is better)", pause, "ms", target, note)


def pause_and_total(call: Callable[[], object]) -> tuple[float, float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = call()
    torch.cuda.current_stream().synchronize()
    pause = time.perf_counter() - start
    if isinstance(result, Future):
        result.result()
    return 1e3 * pause, 1e3 * (time.perf_counter() - start)


def memory(path: str) -> list[Result]:
    """Runs in a new process, so that nothing is cached from earlier calls."""
    identity, state, kept, results = torchkem.Identity.generate(), llama(), [], []
    for name, call in {
        "save": lambda: torchkem.save(state, path, identity.recipient),
        "load": lambda: kept.append(torchkem.load(path, identity, device="cuda")),
        "load, into=": lambda: torchkem.load(path, identity, into=state),
    }.items():
        torch.cuda.reset_peak_memory_stats()
        host = extra_host_mib(call)
        gpu = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / MIB
        for side, extra in ("host", host), ("GPU", gpu):
            results.append(Result(f"{name}: extra memory, {side} (lower is better)", extra, "MiB", targets.EXTRA_MIB))
    return results


def in_memory(names: list[str]) -> Iterator[Result]:
    """6.5 GB in 135 CUDA tensors, on memory-backed storage. The peers run here too, and do not encrypt."""
    identity, state = torchkem.Identity.generate(), llama()
    for measure in loads, saves, pauses:
        with tempfile.TemporaryDirectory(dir=STORAGE) as folder:
            yield from measure(state, folder, identity)
    with (
        tempfile.TemporaryDirectory(dir=STORAGE) as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        yield from pool.submit(memory, f"{folder}/ours").result()


def read_plainly(path: str, threads: int, flags: int = 0) -> None:
    descriptor, size = os.open(path, os.O_RDONLY | flags), os.path.getsize(path)

    def read(first: int) -> None:
        buffer = torch.empty(PART, dtype=torch.uint8, pin_memory=True).numpy().data
        for offset in range(first * PART, size, threads * PART):
            os.preadv(descriptor, [buffer], offset)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    os.close(descriptor)


def evict(path: str) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def on_disk(names: list[str]) -> Iterator[Result]:
    """2.2 GB to the GPU from the disk of TMPDIR, with a cold cache. Plain reads stop at host memory."""
    identity, state = torchkem.Identity.generate(), llama(5)
    with tempfile.NamedTemporaryFile() as file:
        torchkem.save(state, path := file.name, identity.recipient)
        calls = {
            "load": partial(torchkem.load, path, identity, device="cuda"),
            "1 thread": partial(read_plainly, path, 1),
            "16 threads": partial(read_plainly, path, 16),
            "16, direct": partial(read_plainly, path, 16, os.O_DIRECT),
        }
        rates = {name: gigabytes(state) / seconds for name, seconds in in_turns(calls, partial(evict, path)).items()}
    ours = rates.pop("load")
    yield Result(
        "load", ours, "GB/s", None, "plain reads: " + "; ".join(f"{name} {rate:.3g}" for name, rate in rates.items())
    )
