"""Which devices and engines this build can run on."""

from collections.abc import Sequence

import torch

from torchkem import ops
from torchkem.errors import quoted
from torchkem.ops import gpus


def as_device(device: torch.device | str | int) -> torch.device:
    if isinstance(device, str | bytes) and len(device) > 16:  # no device's name, and torch's error would repeat it
        raise RuntimeError(f"the device must be cpu or cuda, got {quoted(device)}.")
    return torch.device(device)


def require_device(where: str, device: torch.device, engine: str = "auto") -> None:
    """Raises an error that starts with `where`, unless ops can run on `device` with this engine."""
    if device.type == "cuda" and (obstacle := gpus.obstacle(device)):
        raise RuntimeError(f"{where}: {obstacle}")
    require_build(where, device, engine)


def require_build(where: str, device: torch.device, engine: str = "auto") -> None:
    """The part of `require_device` that does not initialise CUDA, which would stop a later fork."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"{where}: the device must be cpu or cuda, got {device}.")
    if device.type == "cuda" and not ops.HAS_CUDA:
        raise RuntimeError(
            f"{where}: this torchkem was built without CUDA, so it cannot run on {device}.\n"
            "Install it again with nvcc on PATH, or use CPU tensors."
        )
    if device.type == "cpu" and engine != "auto":
        raise ValueError(
            f"{where}: engine '{engine}' runs on CUDA, but the device is cpu.\nThe CPU has only engine 'auto'."
        )


def engines(device: torch.device, on_cuda: Sequence[str]) -> list[str]:
    """Those that run on `device`, for work that has these CUDA engines."""
    if device.type == "cuda" and ops.HAS_CUDA:
        return ["auto", *on_cuda]
    return ["auto"] if device.type == "cpu" else []
