"""The tables that hold the keys and counters of replies, and the ops on them.

No graph ever holds a table, since compilers and CUDA graphs copy their inputs, and a copy would number its chunks
again. An op is given a handle, which means nothing in another process, and finds the table when it runs.
Every tensor has the whole batch shape.
"""

import os
import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchkem import ops
from torchkem.batch.broadcasting import as_rows
from torchkem.eager import is_capturing, outside_graphs
from torchkem.hpke.schedule import aead_of, reply_keys, reply_nonce_bytes
from torchkem.ops.ciphers import TAG_BYTES
from torchkem.ops.opaque import Empty, Plan, with_effects
from torchkem.ops.replies import REPLY_BYTES, STATE_AT, VACANT


class Table:
    """An op works on it inside a `with` block."""

    def __init__(self, suite: str, capacity: int, device: torch.device) -> None:
        self.suite, self.cipher = suite, aead_of(suite)
        self.rows = torch.zeros((capacity, REPLY_BYTES), dtype=torch.uint8, device=device)
        self._lock = threading.Lock()  # ops release the GIL
        self.handle = secrets.randbits(62)
        _TABLES[os.getpid(), self.handle] = self

    def __enter__(self) -> Self:
        self._lock.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        if self.rows.is_cuda and is_capturing():
            _CAPTURED.add(self)

    def states(self) -> Tensor:
        return self.rows[:, STATE_AT]


_TABLES: weakref.WeakValueDictionary[tuple[int, int], Table] = weakref.WeakValueDictionary()
_CAPTURED: set[Table] = set()  # a CUDA graph may outlive their owners
os.register_at_fork(after_in_child=_TABLES.clear)  # a descendant may be given this process's number


def find(handle: int) -> Table:
    table = _TABLES.get((os.getpid(), handle))
    if table is None:
        raise RuntimeError(
            "HPKE replies: this writer or reader is gone, or is that of another process, which holds its nonces.\n"
            "Make one in this process, and keep it for as long as a graph calls it."
        )
    return table


@with_effects
def hpke_join(
    secret: Tensor,
    enc: Tensor,
    ok: Tensor,
    nonces: Tensor | None,
    rows: Tensor | None,
    label: Sequence[int],
    suite: str,
    handle: int,
) -> Plan[Tensor]:
    """The nonces, which are drawn here unless they are given, so that no graph can repeat them."""
    size = reply_nonce_bytes(suite)

    def compute() -> list[Tensor]:
        wanted = ops.declassify(ok.reshape(-1), "only a request that opened gets a reply")
        with find(handle) as table, ops.Wiping():
            salt = ops.coins_from_seed(ops.entropy(ok), 0, ok.numel(), size) if nonces is None else as_rows(nonces)
            key, nonce = reply_keys(table.suite, as_rows(secret), as_rows(enc), salt, bytes(label))
            ops.start_replies(table.rows, _flat(rows), table.cipher, key, nonce, wanted)
            return [(salt * wanted[:, None]).contiguous()]

    return Plan([Empty((*ok.shape, size))], compute)


@outside_graphs
def seal_as_given(chunks: Any, rows: Any, lengths: Any, last: Any, handle: int) -> tuple[Tensor, Tensor] | None:
    """An eager step without the checks and the op below, which would double its time on the host.

    The native op refuses, before it changes anything, whatever is wrong or needs converting. This then gives None.
    """
    with find(handle) as table:
        marks = None if isinstance(last, bool) else last
        try:
            if rows is None and getattr(chunks, "shape", ())[:-1] != table.rows.shape[:-1]:
                return None
            sealed, sizes = ops.seal_replies(table.rows, rows, table.cipher, chunks, lengths, marks, last is True)
        except RuntimeError:
            return None
    return sealed, sizes.squeeze(1)


@with_effects
def hpke_seal_chunks(
    chunks: Tensor, rows: Tensor | None, lengths: Tensor | None, last: Tensor | None, all_last: bool, handle: int
) -> Plan[tuple[Tensor, Tensor]]:
    *batch, width = chunks.shape

    def compute() -> Sequence[Tensor]:
        with find(handle) as table:
            streams = table.rows, _flat(rows), table.cipher
            return ops.seal_replies(*streams, as_rows(chunks), _flat(lengths), _flat(last), all_last)

    return Plan([Empty((*batch, width + TAG_BYTES)), Empty(batch, torch.int64)], compute)


@with_effects
def hpke_open_chunks(
    sealed: Tensor, rows: Tensor | None, lengths: Tensor | None, last: Tensor | None, all_last: bool, handle: int
) -> Plan[tuple[Tensor, Tensor, Tensor]]:
    *batch, width = sealed.shape

    def compute() -> Sequence[Tensor]:
        names, given = _flat(rows), _flat(lengths)
        with find(handle) as table:
            streams = table.rows, names, table.cipher
            plain, sizes, valid = ops.open_replies(*streams, as_rows(sealed), given, _flat(last), all_last)
            valid = ops.declassify(valid, "a chunk that fails ends its reply")[:, 0]
            # A length of -1 drops a stream, and one of 0 leaves it alone.
            verdicts = (valid | (width == 0 if given is None else given == 0)).long() - 1
            ops.open_replies(*streams, plain[:, :0], verdicts, None, False)
            states = table.states()
            if names is not None:
                states = nn.functional.pad(states, (0, 1))[names.clamp(-1, len(states))]
            ok = (valid & (states != VACANT))[:, None]
        return plain.mul_(ok), sizes.mul_(ok), ok

    results = Empty((*batch, torch.sym_max(0, width - TAG_BYTES))), Empty(batch, torch.int64), Empty(batch, torch.bool)
    return Plan(results, compute)


def _flat(values: Tensor | None) -> Tensor | None:
    return values if values is None or values.dim() == 1 else values.reshape(-1)
