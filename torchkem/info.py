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
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(index)
            facts = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
            lines[f"cuda:{index}"] = facts + _obstacle(index)
    else:
        lines["cuda"] = "no device" + (_obstacle(0) if torch.version.cuda else ", since this torch has no CUDA")
    return "\n".join(f"{label:<14}{value}" for label, value in lines.items())


def _obstacle(index: int) -> str:
    sentence = gpus.obstacle(torch.device("cuda", index))
    return f": {sentence}" if sentence else ""
