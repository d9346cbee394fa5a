"""Checks of byte strings of any length, and of the values that go with each. Only `check_lengths` looks at values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.batch.broadcasting import expands_to
from torchkem.batch.checks import Checks, describe

MAX_ROW_BYTES = 1 << 24  # what an op takes; see csrc/bindings/common/call.h

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64)


def public_bytes(checks: Checks, value: object, name: str, limit: int | None, why: str = "") -> list[int]:
    if not isinstance(value, bytes | bytearray):
        hint = " Call .encode() on it." if isinstance(value, str) else ""
        raise TypeError(f"{checks.where}: {name} must be bytes, got {type(value).__name__}.{hint}")
    if limit is not None and len(value) > limit:
        raise ValueError(f"{checks.where}: {name} may be at most {limit} bytes{why}, got {len(value)}.")
    return list(value)


def bounded(
    checks: Checks, value: object, name: str, limit: int, advice: str = "torchkem.seal encrypts tensors of any size."
) -> Tensor:
    value = checks.strings(value, name)
    if value.shape[-1] > limit:
        raise ValueError(
            f"{checks.where}: a row of {name} may be at most {limit} bytes, got {value.shape[-1]}.\n{advice}"
        )
    return value


def per_row(checks: Checks, value: object, name: str, batch: Sequence[int], dtype: torch.dtype = torch.int64) -> Tensor:
    """Integers of any dtype, or bools, as `dtype` in the batch shape."""
    kind = "a bool" if dtype is torch.bool else "an integer"
    wanted = f"{name} must be {kind} tensor with a value for each row"
    value = checks.tensor(value, wanted, (dtype,) if dtype is torch.bool else INTEGERS)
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
