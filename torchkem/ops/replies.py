"""Streams of numbered chunks, whose keys and counters stay in a table on the device.

`names` says which stream each row is for. Without them, row i is for stream i. They, `lengths`, `last` and `wanted`
have one dimension.
"""

import torch
from torch import Tensor

from torchkem.ops.ciphers import TAG_BYTES
from torchkem.ops.library import native_writing, result

# A row of a table, as in csrc/core/replies/jobs.h.
REPLY_BYTES, STATE_AT = 64, 56
VACANT, LIVE, ENDED = range(3)


@native_writing("table")
def start_replies(table: Tensor, names: Tensor | None, cipher: str, key: Tensor, nonce: Tensor, wanted: Tensor) -> None:
    """Starts each stream at chunk 0, or leaves it vacant where `wanted` is false."""


@native_writing("table")
def seal_replies(
    table: Tensor,
    names: Tensor | None,
    cipher: str,
    plain: Tensor,
    lengths: Tensor | None,
    last: Tensor | None,
    all_last: bool,
) -> tuple[Tensor, Tensor]:
    """Each row as the next chunk of its stream, and its size. `all_last` counts if there is no `last`."""
    return result([plain], plain.shape[1] + TAG_BYTES), result([plain], 1, torch.int64)


@native_writing("table")
def open_replies(
    table: Tensor,
    names: Tensor | None,
    cipher: str,
    sealed: Tensor,
    lengths: Tensor | None,
    last: Tensor | None,
    all_last: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The reverse, and whether each chunk opened. One that did not has still taken its number."""
    width = torch.sym_max(0, sealed.shape[1] - TAG_BYTES)
    return result([sealed], width), result([sealed], 1, torch.int64), result([sealed], 1, torch.bool)
