"""Checks of what callers pass to HPKE. None looks at a tensor's values."""

import math
from collections.abc import Sequence

from torch import Tensor

from torchkem.batch.checks import Checks
from torchkem.batch.strings import MAX_ROW_BYTES, bounded, per_row, public_bytes
from torchkem.hpke.schedule import KDFS
from torchkem.kem import KEM, Decapsulator, Encapsulator
from torchkem.kem.checks import KemChecks

MAX_ROWS = 1 << 24  # what one launch takes; see csrc/bindings/common/call.h
MAX_LABEL_BYTES = 65535


class SuiteChecks(KemChecks):
    def __init__(self, kem: KEM, kdf: str, call: str) -> None:
        super().__init__(kem._scheme, call)
        self.where = f"HPKE {call} with {self.scheme.title}"
        self.kdf = kdf

    def key(self, key: object, field: str, module: type[Encapsulator | Decapsulator]) -> Tensor:
        """A tensor with the key's batch shape and device."""
        if not isinstance(key, Encapsulator | Decapsulator):
            return self.bytes(key, field)
        if not isinstance(key, module):
            wanted = f"a tensor or its {module.__name__.lower()}"
            raise TypeError(f"{self.where}: {field} must be {wanted}, got the other kind of module.")
        if key._scheme.name != self.scheme.name:
            raise ValueError(f"{self.where}: {field} must be for this KEM, got a module for {key._scheme.title}.")
        return key._key[0]

    def info(self, info: object) -> list[int]:
        return public_bytes(self, info, "info", KDFS[self.kdf].max_info_bytes, f" with {self.kdf}")

    def rows(
        self, key: Tensor, data: object, name: str, aad: object, lengths: object, growth: int
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """`data`, `aad` and `lengths` in the batch shape of the call. A row of `data` will gain `growth` bytes."""
        data = bounded(self, data, name, MAX_ROW_BYTES - growth)
        aad = data.new_empty(0) if aad is None else bounded(self, aad, "aad", MAX_ROW_BYTES)
        batch = self.broadcast(key.shape[:-1], data.shape[:-1], ("the keys", name))
        batch = self.broadcast(batch, aad.shape[:-1], (f"the keys and {name}", "aad"))
        few_enough(self, batch)
        lengths = None if lengths is None else per_row(self, lengths, "lengths", batch)
        for label, tensor in ((name, data), ("aad", aad), ("lengths", lengths)):
            if tensor is not None:
                self.same_device(tensor, label, key.device, "like the key")
        return data.expand(*batch, -1), aad.expand(*batch, -1), lengths


def few_enough(checks: Checks, batch: Sequence[int]) -> None:
    if math.prod(batch) > MAX_ROWS:
        raise ValueError(f"{checks.where}: a call takes at most {MAX_ROWS} rows, got {list(batch)}. Split the batch.")
