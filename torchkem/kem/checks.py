"""Checks of what callers pass. An error says what was wanted and what came, and never shows a key's bytes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchkem import ops
from torchkem.eager import is_capturing
from torchkem.errors import InvalidKeyError
from torchkem.kem.registry import SCHEMES
from torchkem.kem.scheme import Scheme, Sizes

Batch = int | Sequence[int]

_ROWS_NAMED = 5


def describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def engines(scheme: Scheme, device: torch.device) -> list[str]:
    if device.type == "cuda" and ops.HAS_CUDA:
        return ["auto", *scheme.cuda_engines]
    return ["auto"] if device.type == "cpu" else []


class Checks:
    """The checks of one call, which its errors name: "ML-KEM-768 decaps: ..."."""

    def __init__(self, scheme: Scheme, call: str) -> None:
        self.scheme = scheme
        self.where = f"{scheme.title} {call}"

    def bytes(self, value: object, field: str) -> Tensor:
        """`value` must be rows of the field of `Sizes` with this name."""
        size = getattr(self.scheme.sizes, field)
        name = "coins" if field.endswith("coins") else field
        wanted = f"{self.where}: {name} must be uint8 [batch, {size}]"
        value = self.uint8(value, wanted)
        if value.dim() == 0 or value.shape[-1] != size:
            raise ValueError(f"{wanted}, got {describe(value)}.{self._guess(value, field)}")
        return value

    def uint8(self, value: object, wanted: str) -> Tensor:
        if not isinstance(value, Tensor):
            is_buffer = isinstance(value, bytes | bytearray | memoryview)
            hint = "\nWrap it with torch.frombuffer(bytearray(data), dtype=torch.uint8)." if is_buffer else ""
            raise TypeError(f"{wanted}, got {type(value).__name__}.{hint}")
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{wanted}, got a sparse or nested tensor.")
        if value.dtype != torch.uint8:
            raise TypeError(f"{wanted}, got {describe(value)}.")
        return value

    def device(self, device: torch.device) -> None:
        ops.require_device(self.where, device)

    def engine(self, device: torch.device) -> None:
        ops.require_device(self.where, device, self.scheme.engine)

    def same_device(self, tensor: Tensor, name: str, device: torch.device, owner: str) -> None:
        if tensor.device != device:
            raise ValueError(f"{self.where}: {name} must be on {device}, {owner}, got {tensor.device}.")

    def batch(self, batch: Any) -> list[int]:
        sizes = [self._size(size) for size in (batch if isinstance(batch, tuple | list) else [batch])]
        if any(size < 0 for size in sizes):
            raise ValueError(f"{self.where}: batch must not be negative, got {sizes}.")
        return sizes

    def result_shape(self, key: Sequence[int], coins: Sequence[int] | None, batch: Sequence[int] | None) -> list[int]:
        """The batch shape of keygen's or encaps's results, from those of its arguments."""
        if coins is not None and batch is not None and list(coins) != list(batch):
            raise ValueError(
                f"{self.where}: coins must have the batch shape {list(batch)}, got {list(coins)}.\n"
                "Coins never broadcast, since that would repeat secrets."
            )
        shape = list(coins if coins is not None else batch if batch is not None else key)
        if len(key) > len(shape) or any(k not in (1, s) for k, s in zip(key[::-1], shape[::-1], strict=False)):
            raise ValueError(
                f"{self.where}: keys of batch shape {list(key)} must broadcast to {shape}, "
                + (
                    "the batch."
                    if coins is None
                    else "that of the coins.\nCoins never broadcast: give each row its own."
                )
            )
        return shape

    def broadcast(
        self, first: Sequence[int], second: Sequence[int], names: tuple[str, str] = ("the keys", "the ciphertexts")
    ) -> list[int]:
        rank = max(len(first), len(second))
        pairs = list(zip(*([1] * (rank - len(shape)) + list(shape) for shape in (first, second)), strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(
                f"{self.where}: the batch shapes of {names[0]}, {list(first)}, "
                f"and of {names[1]}, {list(second)}, must broadcast."
            )
        return [b if a == 1 else a for a, b in pairs]

    def may_wait(self, key: Tensor) -> None:
        if key.is_cuda and is_capturing():
            raise RuntimeError(
                f"{self.where}: checking keys waits for the GPU, which a CUDA graph cannot do.\n"
                "Pass check_keys=False, or capture a module that was prepared beforehand."
            )

    def keys_valid(self, valid: Tensor, field: str) -> None:
        """Waits for `valid`, a bool per key."""
        if valid.all():
            return
        bad = (~valid).nonzero()
        rows = ", ".join(str(row[0] if len(row) == 1 else tuple(row)) for row in bad[:_ROWS_NAMED].tolist())
        more = f" and {len(bad) - _ROWS_NAMED} more" if len(bad) > _ROWS_NAMED else ""
        place = f" in row{'s' if len(bad) > 1 else ''} {rows}{more}" if valid.dim() else ""
        hint = "\nis_valid_public_key tells which rows to drop." if field == "public_key" and valid.dim() else ""
        raise InvalidKeyError(
            f"{self.where}: {field} is invalid{place}: {getattr(self.scheme, field + '_fault')}.{hint}"
        )

    def _size(self, size: Any) -> Any:
        wanted = f"{self.where}: batch must be an int or a tuple of ints"
        if isinstance(size, int | torch.SymInt) and not isinstance(size, bool):
            return size  # operator.index would fix a size that torch.compile is treating as dynamic
        if isinstance(size, Tensor) and size.dim():
            raise TypeError(f"{wanted}, got a tensor. Is it `coins=`?")
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"{wanted}, got {type(size).__name__}.")
        return operator.index(size)

    def _guess(self, value: Tensor, field: str) -> str:
        """Names what has this length, if anything does."""
        if value.dim() == 0 or field.endswith("coins"):
            return ""
        size = value.shape[-1]
        for other in SCHEMES:
            if getattr(other.sizes, field) == size:
                article = "an" if other.title.startswith(("E", "ML", "NT", "X")) else "a"
                return (
                    f"\nThat is the length of {article} {other.title} {field.replace('_', ' ')}; "
                    "check that both sides use the same parameter set."
                )
        for other_field in Sizes._fields[:3]:
            if getattr(self.scheme.sizes, other_field) == size:
                return f"\nThat is the length of a {other_field.replace('_', ' ')}; check the order of the arguments."
        if field == "secret_key" and size == self.scheme.sizes.keygen_coins:
            return "\nThat is the length of a key's seed; expand it with keygen(coins=seed)."
        return ""
