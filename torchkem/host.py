"""Host memory: between Python's bytes and CPU tensors."""

import numpy as np
import torch
from torch import Tensor

from torchkem import ops
from torchkem.memory import CPU


def to_tensor(data: bytes | bytearray) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def to_rows(strings: list[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(strings), np.uint8).reshape(len(strings), -1))


def to_bytes(tensor: Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def take_rows(secrets: Tensor) -> list[bytes]:
    """Moves secrets out of a tensor, which is cleared."""
    rows = [row.tobytes() for row in secrets.numpy()]
    ops.wipe([secrets])
    return rows


def random_bytes(size: int) -> bytes:
    seed = ops.entropy(torch.empty(0, device=CPU))
    coins = ops.coins_from_seed(seed, 0, 1, size)
    drawn = to_bytes(coins)
    ops.wipe([seed, coins])
    return drawn
