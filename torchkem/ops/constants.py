"""Short constants on a device."""

import torch
from torch import Tensor


def constant(data: bytes, device: torch.device) -> Tensor:
    """uint8 [1, len(data)]. A GPU's is written by fills, because a copy from the host would wait for it."""
    if device.type == "cpu":
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)[None]
    words = torch.zeros(-(-len(data) // 8), dtype=torch.int64, device=device)
    for i in range(len(words)):
        if word := int.from_bytes(data[8 * i : 8 * i + 8].ljust(8, b"\0"), "little", signed=True):
            words[i].fill_(word)
    return words.view(torch.uint8)[None, : len(data)]
