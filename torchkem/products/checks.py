"""Checks of the arguments that `convolve` and `matmul` share."""

import operator
from collections.abc import Sequence

from torch import Tensor

from torchkem.batch.checks import Checks, describe
from torchkem.batch.strings import INTEGERS

MAX_Q = 65536


class ProductChecks(Checks):
    def operands(self, a: Tensor, b: Tensor, engine: str, engines: Sequence[str]) -> None:
        for wanted, operand in (("a must be an integer tensor", a), ("b must be an integer tensor", b)):
            if self.tensor(operand, wanted, INTEGERS).dim() == 0:
                raise ValueError(f"{self.where}: {wanted} of at least one dimension, got {describe(operand)}.")
        if (device := a.device) != b.device:
            raise ValueError(f"{self.where}: a and b must be on one device, got {a.device} and {b.device}.")
        self.choice("engine", engine, ("auto", *engines))
        self.device(device, engine)

    def modulus(self, q: int) -> int:
        q = operator.index(self.integer(q, "q must be an int"))
        if not 2 <= q <= MAX_Q:
            raise ValueError(f"{self.where}: q must be from 2 to {MAX_Q}, got {q}.")
        return q

    def bound(self, b_bound: int | None) -> int:
        """MAX_Q stands for no promise."""
        bound = MAX_Q if b_bound is None else operator.index(self.integer(b_bound, "b_bound must be an int"))
        if bound < 0:
            raise ValueError(f"{self.where}: b_bound must not be negative, got {bound}.")
        return min(bound, MAX_Q)
