"""How everything is timed: wall clock around the Python call, the median of five after a warm-up."""

import platform
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

REPEATS = 5
MOST_WARM_UPS, WARM_UP_SECONDS = 10, 0.1


@dataclass(frozen=True)
class Result:
    case: str
    value: float
    unit: str
    target: float | None = None
    peer: str = ""


def seconds(call: Callable[[], object], device: str, repeats: int = REPEATS) -> float:
    wait = torch.get_device_module(device).synchronize

    def once() -> float:
        wait()
        start = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - start

    # One call does not warm the host: a short call's time in Python keeps falling for about five.
    spent = once()
    for _ in range(MOST_WARM_UPS - 1):
        if spent < WARM_UP_SECONDS:
            spent += once()
    return statistics.median(once() for _ in range(repeats))


def microseconds(call: Callable[[], object], device: str) -> float:
    """For a call so short that five runs would not tell."""
    return seconds(call, device, repeats=101) * 1e6


def millions_per_second(call: Callable[[], object], rows: int) -> float:
    return rows / seconds(call, "cuda") / 1e6


def scratch_gib(call: Callable[[], object]) -> float:
    """The most GPU memory that the call holds beyond its inputs and outputs."""
    torch.cuda.reset_peak_memory_stats()
    _results = call()
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**30


def kernel_times(case: str, call: Callable[[], object], rows: int) -> Iterator[Result]:
    """Each kernel's time per row."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        call()
        torch.cuda.synchronize()
    times: Counter[str] = Counter()
    for event in profile.key_averages():
        kernel = re.sub(r"void |\(anonymous namespace\)::|\w+::", "", event.key).partition("(")[0][:40]
        times[kernel] += event.device_time_total * 1e3 / rows
    yield from (Result(f"{case}: {kernel}", spent, "ns") for kernel, spent in times.most_common() if spent >= 0.05)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def processor_name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()
