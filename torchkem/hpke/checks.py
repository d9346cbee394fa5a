"""Checks of what callers pass to HPKE. Only `check_lengths` looks at a tensor's values."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.batch.broadcasting import expands_to
from torchkem.batch.checks import Checks, describe
from torchkem.hpke.schedule import KDFS
from torchkem.kem import KEM, Decapsulator, Encapsulator
from torchkem.kem.checks import KemChecks

# What one launch takes; see csrc/bindings/common/call.h.
MAX_ROWS = MAX_ROW_BYTES = 1 << 24
MAX_LABEL_BYTES = 65535

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64)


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


def public_bytes(checks: Checks, value: object, name: str, limit: int | None, why: str = "") -> list[int]:
    if not isinstance(value, bytes | bytearray):
        hint = " Call .encode() on it." if isinstance(value, str) else ""
        raise TypeError(f"{checks.where}: {name} must be bytes, got {type(value).__name__}.{hint}")
    if limit is not None and len(value) > limit:
        raise ValueError(f"{checks.where}: {name} may be at most {limit} bytes{why}, got {len(value)}.")
    return list(value)


def bounded(checks: Checks, value: object, name: str, limit: int) -> Tensor:
    value = checks.strings(value, name)
    if value.shape[-1] > limit:
        raise ValueError(
            f"{checks.where}: a row of {name} may be at most {limit} bytes, got {value.shape[-1]}.\n"
            "torchkem.seal encrypts tensors of any size."
        )
    return value


def few_enough(checks: Checks, batch: Sequence[int]) -> None:
    if math.prod(batch) > MAX_ROWS:
        raise ValueError(f"{checks.where}: a call takes at most {MAX_ROWS} rows, got {list(batch)}. Split the batch.")


def per_row(checks: Checks, value: object, name: str, batch: Sequence[int], dtype: torch.dtype = torch.int64) -> Tensor:
    """Integers of any dtype, or bools, as `dtype` in the batch shape."""
    kind = "a bool" if dtype is torch.bool else "an integer"
    wanted = f"{name} must be {kind} tensor with a value for each row"
    value = checks.tensor(value, wanted, (dtype,) if dtype is torch.bool else _INTEGERS)
    # Unlike other arguments, it may not enlarge the batch: [rows, 1] would silently give rows * rows results.
    if not expands_to(value.shape, batch):
        raise ValueError(f"{checks.where}: {wanted} of {list(batch)}, got {describe(value)}.")
    return (value if dtype is torch.bool else value.long()).expand(batch)


def check_lengths(checks: Checks, lengths: Tensor, width: int, name: str) -> None:
    """It waits for the GPU."""
    bad = (lengths < 0) | (lengths > width)
    if bad.any():
        first = tuple(bad.nonzero()[0].tolist())
        place = f" in row {first[0] if len(first) == 1 else first}" if first else ""
        raise ValueError(
            f"{checks.where}: lengths must lie in [0, {width}], the width of {name}, got {int(lengths[first])}{place}."
        )
