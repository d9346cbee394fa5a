"""Checks of what callers pass to `seal` and `open`. None looks at a tensor's values."""

import math

import torch
from torch import Tensor

from torchkem.batch.checks import describe
from torchkem.hpke.schedule import KDFS
from torchkem.kem import KEM, Decapsulator, Encapsulator
from torchkem.kem.checks import KemChecks

# What one launch takes; see csrc/bindings/common/call.h.
MAX_ROWS = MAX_ROW_BYTES = 1 << 24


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
        if not isinstance(info, bytes | bytearray):
            hint = " Call .encode() on it." if isinstance(info, str) else ""
            raise TypeError(f"{self.where}: info must be bytes, got {type(info).__name__}.{hint}")
        limit = KDFS[self.kdf].max_info_bytes
        if limit is not None and len(info) > limit:
            raise ValueError(f"{self.where}: info may be at most {limit} bytes with {self.kdf}, got {len(info)}.")
        return list(info)

    def rows(
        self, key: Tensor, data: object, name: str, aad: object, lengths: object, growth: int
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """`data`, `aad` and `lengths` in the batch shape of the call. A row of `data` will gain `growth` bytes."""
        data = self._bounded(data, name, key, MAX_ROW_BYTES - growth)
        aad = data.new_empty(0) if aad is None else self._bounded(aad, "aad", key, MAX_ROW_BYTES)
        batch = self.broadcast(key.shape[:-1], data.shape[:-1], ("the keys", name))
        batch = self.broadcast(batch, aad.shape[:-1], (f"the keys and {name}", "aad"))
        if math.prod(batch) > MAX_ROWS:
            raise ValueError(f"{self.where}: a call takes at most {MAX_ROWS} rows, got {batch}. Split the batch.")
        lengths = None if lengths is None else self._lengths(lengths, key, batch)
        return data.expand(*batch, -1), aad.expand(*batch, -1), lengths

    def _bounded(self, value: object, name: str, key: Tensor, limit: int) -> Tensor:
        value = self.strings(value, name)
        if value.shape[-1] > limit:
            raise ValueError(
                f"{self.where}: a row of {name} may be at most {limit} bytes, got {value.shape[-1]}.\n"
                "torchkem.seal encrypts tensors of any size."
            )
        self.same_device(value, name, key.device, "like the key")
        return value

    def _lengths(self, value: object, key: Tensor, batch: list[int]) -> Tensor:
        wanted = f"{self.where}: lengths must be an integer tensor with a length for each row"
        if not isinstance(value, Tensor):
            raise TypeError(f"{wanted}, got {type(value).__name__}.")
        if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
            raise TypeError(f"{wanted}, got {describe(value)}.")
        # Unlike the others, it may not enlarge the batch: [rows, 1] would silently give rows * rows results.
        if self.broadcast(batch, value.shape, ("the rows", "lengths")) != batch:
            raise ValueError(f"{wanted} of {batch}, got {describe(value)}.")
        self.same_device(value, "lengths", key.device, "like the key")
        return value.long().expand(batch)
