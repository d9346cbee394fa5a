"""Whether this build's kernels can run on a GPU, and if not, what the user should do."""

import ctypes
import functools
import re
from typing import NamedTuple

import torch

from torchkem.eager import outside_graphs
from torchkem.ops import library

Version = tuple[int, int]
OLDEST_GPU = (8, 0)


class Driver(NamedTuple):
    release: str
    cuda: Version  # the newest that it supports


@functools.cache
def driver() -> Driver | None:
    """NVIDIA's driver, if one is running. Asking does not initialise CUDA."""
    try:
        nvml, cuda = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    release, number = ctypes.create_string_buffer(80), ctypes.c_int()
    if nvml.nvmlInit_v2():
        return None
    nvml.nvmlSystemGetDriverVersion(release, len(release))
    nvml.nvmlShutdown()
    # Not NVML's figure: with NVIDIA's compatibility package, libcuda is newer than the driver.
    cuda.cuDriverGetVersion(ctypes.byref(number))
    return Driver(release.value.decode(), (number.value // 1000, number.value % 1000 // 10))


def obstacle(device: torch.device) -> str | None:
    """A sentence on why the kernels cannot run on this GPU. None if they can, or if torch has the better error."""
    if device.index is None and torch.cuda.is_available():
        return _obstacle(torch.cuda.current_device())
    return _obstacle(device.index or 0)


# What torch.compiler.assume_constant_result does, which would import the compiler.
obstacle.__dict__["_dynamo_marked_constant"] = True


@outside_graphs
@functools.cache
def _obstacle(index: int) -> str | None:
    if not torch.cuda.is_available() or index >= torch.cuda.device_count():
        return _old_driver(for_ptx=False)  # which may be too old for torch as well
    gpu = torch.cuda.get_device_capability(index)
    name = f"{torch.cuda.get_device_name(index)} (sm_{gpu[0]}{gpu[1]})"
    if gpu < OLDEST_GPU:
        return f"torchkem needs sm_80 (Ampere) or newer, and this GPU is {name}, so use a newer one or the CPU."
    kinds = {code.partition("_")[0] for code in library.CUDA_ARCHITECTURES if _runs(code, gpu)}
    if library.CUDA_ARCHITECTURES and not kinds:
        return (
            f"this torchkem has no code for {name}, "
            f"so install it again from source with TORCH_CUDA_ARCH_LIST={gpu[0]}.{gpu[1]}."
        )
    return _old_driver(for_ptx="sm" not in kinds)


def _old_driver(for_ptx: bool) -> str | None:
    """Machine code runs on any driver for its major version of CUDA. PTX needs one that knows the minor version too."""
    if not library.NVCC_VERSION or not (found := driver()):
        return None
    major, minor, _ = map(int, library.NVCC_VERSION.split("."))
    if found.cuda >= (needed := (major, minor if for_ptx else 0)):
        return None
    return (
        "this torchkem needs a driver for CUDA {}.{}, and driver {} stops at {}.{}, so update the driver, "
        "or install torchkem from source with an older nvcc."
    ).format(*needed, found.release, *found.cuda)


def _runs(code: str, gpu: Version) -> bool:
    """Whether machine code such as sm_86, or PTX such as compute_90, runs on a GPU."""
    [(kind, major, minor, suffix)] = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", code)
    built = int(major), int(minor)
    if suffix == "a":
        return built == gpu
    return built <= gpu and (built[0] == gpu[0] or (kind, suffix) == ("compute", ""))
