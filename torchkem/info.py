"""How this copy of torchkem was built, and what it can run on."""

import platform

import torch

from torchkem import __version__
from torchkem.ops import gpus, library


def describe() -> str:
    driver = gpus.driver()
    lines = {
        "torchkem": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "compiler": library.COMPILER,
        "nvcc": library.NVCC_VERSION or "none",
        "CUDA kernels": " ".join(library.CUDA_ARCHITECTURES) or "none (built for the CPU alone)",
        "driver": f"{driver.release}, for CUDA up to {driver.cuda[0]}.{driver.cuda[1]}" if driver else "none",
        "cpu": f"{library.CPU_LEVEL}, {torch.get_num_threads()} threads",
    }
    if not torch.cuda.is_available():
        lines["cuda"] = "no device" if torch.version.cuda else "no device (this torch was built without CUDA)"
    for index in range(0 if "cuda" in lines else torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        lines[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
        if obstacle := gpus.obstacle(torch.device("cuda", index)):
            lines[f"cuda:{index}"] += f": {obstacle}"
    return "\n".join(f"{label:<14}{value}" for label, value in lines.items())
