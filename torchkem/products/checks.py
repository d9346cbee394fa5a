"""Checks of the arguments that `convolve` and `matmul` share."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchkem import ops
from torchkem.kem.checks import describe

MAX_Q = 65536

_INTEGERS = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.uint64, torch.int64)


class Checks:
    """The checks of one call, which its errors name."""

    def __init__(self, where: str) -> None:
        self.where = where

    def operands(self, a: Tensor, b: Tensor, engine: str, engines: Sequence[str]) -> None:
        for name, operand in (("a", a), ("b", b)):
            wanted = f"{self.where}: {name} must be an integer tensor"
            if not isinstance(operand, Tensor):
                raise TypeError(f"{wanted}, got {type(operand).__name__}.")
            if operand.layout != torch.strided or operand.is_nested:
                raise TypeError(f"{wanted}, got a sparse or nested one.")
            if operand.dtype not in _INTEGERS:
                raise TypeError(f"{wanted}, got {describe(operand)}.")
            if operand.dim() == 0:
                raise ValueError(f"{wanted} of at least one dimension, got {describe(operand)}.")
        if a.device != b.device:
            raise ValueError(f"{self.where}: a and b must be on one device, got {a.device} and {b.device}.")
        self.choice("engine", engine, ("auto", *engines))
        ops.require_device(self.where, a.device, engine)

    def choice(self, name: str, value: str, choices: Sequence[str]) -> None:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{self.where}: there is no {name} {value!r}; choose from {', '.join(choices)}.")

    def modulus(self, q: int) -> int:
        q = self._integer("q", q)
        if not 2 <= q <= MAX_Q:
            raise ValueError(f"{self.where}: q must be from 2 to {MAX_Q}, got {q}.")
        return q

    def bound(self, b_bound: int | None) -> int:
        """MAX_Q stands for no promise."""
        bound = MAX_Q if b_bound is None else self._integer("b_bound", b_bound)
        if bound < 0:
            raise ValueError(f"{self.where}: b_bound must not be negative, got {bound}.")
        return min(bound, MAX_Q)

    def _integer(self, name: str, value: Any) -> int:
        if isinstance(value, int | torch.SymInt) and not isinstance(value, bool):
            return operator.index(value)
        if isinstance(value, bool | Tensor) or not hasattr(value, "__index__"):
            raise TypeError(f"{self.where}: {name} must be an int, got {type(value).__name__}.")
        return operator.index(value)
