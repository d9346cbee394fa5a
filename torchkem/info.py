"""How this copy of torchkem was built, and what it can run on."""

import platform

import torch

from torchkem import __version__, ops


def describe() -> str:
    try:
        from torchkem._build_info import compiler, cuda_architectures
    except ImportError:
        compiler = cuda_architectures = "unknown (built for another Python version)"

    lines = {
        "torchkem": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "compiler": compiler,
        "CUDA kernels": cuda_architectures if ops.HAS_CUDA else "none (built without nvcc)",
        "cpu": f"{ops.CPU_LEVEL}, {torch.get_num_threads()} threads",
    }
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        lines[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
    if not torch.cuda.device_count():
        lines["cuda"] = "no device"
    return "\n".join(f"{label:<14}{value}" for label, value in lines.items())
