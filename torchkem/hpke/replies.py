"""Streams of replies: the part of each call that torch.compile traces. No call waits for the GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch.checks import Checks, describe_fields
from torchkem.batch.strings import MAX_ROW_BYTES, bounded, per_row, public_bytes
from torchkem.eager import dispatches_plainly, outside_graphs
from torchkem.hpke import tables
from torchkem.hpke.checks import MAX_LABEL_BYTES, MAX_ROWS, few_enough
from torchkem.hpke.contexts import Contexts, Unique
from torchkem.hpke.schedule import reply_nonce_bytes
from torchkem.ops.ciphers import TAG_BYTES
from torchkem.ops.replies import ENDED

LABEL = b"message/bhttp chunked response"  # that of chunked Oblivious HTTP


class Chunks(NamedTuple):
    sealed: Tensor
    lengths: Tensor


class OpenedChunks(NamedTuple):
    chunks: Tensor
    lengths: Tensor
    ok: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


class OfSuite(Protocol):
    def _names(self) -> str: ...


class ServerContexts(Contexts):
    def reply(self, *, label: bytes = LABEL) -> tuple["ReplyWriter", Tensor]:
        """Starts a reply to each row: their writer, and the nonce to send ahead of each."""
        writer = ReplyWriter(self, self._ok.numel(), self._ok.device, label=label)
        return writer, writer.join(self)


class ClientContexts(Contexts):
    def receive(self, nonces: Tensor, *, label: bytes = LABEL) -> "ReplyReader":
        """The reader of the replies that start with these nonces."""
        reader = ReplyReader(self, self._ok.numel(), self._ok.device, label=label)
        reader.join(self, nonces)
        return reader


class _Replies(Unique):
    """`capacity` rows, each vacant or in the midst of a reply.

    `rows` is an integer tensor that says which of them each row of a batch is for. Without it, the batch has them all,
    in order. A number outside the capacity, such as -1, names none.
    """

    @outside_graphs
    def __init__(
        self, suite: OfSuite, capacity: int, device: torch.device | str | None = None, *, label: bytes = LABEL
    ) -> None:
        checks = Checks(f"HPKE {type(self).__name__}")
        if not hasattr(suite, "_names"):
            raise TypeError(f"{checks.where}: suite must be a torchkem.hpke.Suite, got {type(suite).__name__}.")
        self.capacity: int = checks.integer(capacity, "capacity must be an int")
        if not 0 <= self.capacity <= MAX_ROWS:
            raise ValueError(f"{checks.where}: capacity must lie in [0, {MAX_ROWS}], got {capacity}.")
        self._suite, self._label = suite._names(), public_bytes(checks, label, "label", MAX_LABEL_BYTES)
        checks.device(device := torch.get_default_device() if device is None else ops.as_device(device))
        self._table = tables.Table(self._suite, self.capacity, device)
        self._handle, self.device = self._table.handle, self._table.rows.device

    def leave(self, rows: Tensor) -> None:
        """Drops these rows' replies, and clears their keys."""
        checks, batch = Checks("HPKE leave"), rows.shape if isinstance(rows, Tensor) else ()
        few_enough(checks, batch)
        rows = self._per_row(checks, rows, "rows", batch)
        nothing = rows.new_empty((*batch, 0), dtype=torch.uint8)
        tables.hpke_seal_chunks(nothing, rows, torch.full_like(rows, -1), None, False, self._handle)

    def _join(self, contexts: Contexts, kind: type[Contexts], nonces: Tensor | None, rows: Tensor | None) -> Tensor:
        checks = Checks("HPKE join")
        if not isinstance(contexts, kind):
            source = "accept" if kind is ServerContexts else "request"
            raise TypeError(f"{checks.where}: contexts must come from `{source}`, got {type(contexts).__name__}.")
        if contexts._suite != self._suite:
            raise ValueError(f"{checks.where}: contexts must be of {self._suite}, got {contexts._suite}.")
        secret, enc, ok = contexts._secret, contexts._enc, contexts._ok
        checks.same_device(ok, "contexts", self.device, "like the replies")
        if kind is ClientContexts:
            nonces = checks.strings(nonces, "nonces", reply_nonce_bytes(self._suite))
            checks.same_device(nonces, "nonces", self.device, "like the replies")
        for name, shape in (
            ("nonces", None if nonces is None else nonces.shape[:-1]),
            ("rows", getattr(rows, "shape", None)),
        ):
            if shape is not None and shape != ok.shape:
                raise ValueError(
                    f"{checks.where}: {name} must have the contexts' batch shape, {list(ok.shape)}, got {list(shape)}."
                )
        rows = self._rows(checks, rows, ok.shape)
        return tables.hpke_join(secret, enc, ok, nonces, rows, self._label, self._suite, self._handle)

    def _step(
        self, checks: Checks, data: Tensor, rows: Tensor | None, lengths: Tensor | None, last: Tensor | bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, bool, int]:
        """The arguments of an op on chunks."""
        batch = data.shape[:-1]
        few_enough(checks, batch)
        checks.same_device(data, "the chunks", self.device, "like the replies")
        lengths = None if lengths is None else self._per_row(checks, lengths, "lengths", batch)
        marks = None if isinstance(last, bool) else self._per_row(checks, last, "last", batch, torch.bool)
        return data, self._rows(checks, rows, batch), lengths, marks, last is True, self._handle

    def _rows(self, checks: Checks, rows: Tensor | None, batch: Sequence[int]) -> Tensor | None:
        if rows is None and math.prod(batch) != self.capacity:
            raise ValueError(
                f"{checks.where}: without `rows`, the batch must have all {self.capacity} rows, got {list(batch)}."
            )
        return None if rows is None else self._per_row(checks, rows, "rows", batch)

    def _per_row(
        self, checks: Checks, value: object, name: str, batch: Sequence[int], dtype: torch.dtype = torch.int64
    ) -> Tensor:
        values = per_row(checks, value, name, batch, dtype)
        checks.same_device(values, name, self.device, "like the replies")
        return values

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.capacity} rows of {self._suite} on {self.device}>"


class ReplyWriter(_Replies):
    """The server's side of up to `capacity` replies, which may start and end at any step."""

    def join(self, contexts: ServerContexts, rows: Tensor | None = None) -> Tensor:
        """Starts a reply to each context, in place of any that its row held. Gives the nonce to send ahead of each.

        A request that failed to open leaves its row vacant, and its nonce is zeros.
        """
        return self._join(contexts, ServerContexts, None, rows)

    def seal(
        self, chunks: Tensor, lengths: Tensor | None = None, *, rows: Tensor | None = None, last: Tensor | bool = False
    ) -> Chunks:
        """Seals each row, or its first `lengths` bytes, as the next chunk of its reply. `last` marks the end.

        A result of length 0 is nothing to send: its row has no reply, or the chunk is empty and not the last.
        """
        if dispatches_plainly() and (results := tables.seal_as_given(chunks, rows, lengths, last, self._handle)):
            return Chunks(*results)
        checks = Checks("HPKE seal of replies")
        chunks = bounded(checks, chunks, "chunks", MAX_ROW_BYTES - TAG_BYTES)
        return Chunks(*tables.hpke_seal_chunks(*self._step(checks, chunks, rows, lengths, last)))


class ReplyReader(_Replies):
    """The client's side of up to `capacity` replies."""

    def join(self, contexts: ClientContexts, nonces: Tensor, rows: Tensor | None = None) -> None:
        """Expects the reply that starts with each nonce, in place of any that its row held."""
        self._join(contexts, ClientContexts, nonces, rows)

    def open(
        self, sealed: Tensor, lengths: Tensor | None = None, *, rows: Tensor | None = None, last: Tensor | bool = False
    ) -> OpenedChunks:
        """Opens each row, or its first `lengths` bytes, as the next chunk of its reply. A length of 0 is no chunk.

        A chunk that fails is zeros, with `ok` false, and so are its reply's other chunks in this call and later ones.
        """
        checks = Checks("HPKE open of replies")
        sealed = bounded(checks, sealed, "sealed", MAX_ROW_BYTES)
        return OpenedChunks(*tables.hpke_open_chunks(*self._step(checks, sealed, rows, lengths, last)))

    @outside_graphs
    def finished(self) -> Tensor:
        """bool [capacity]: whether each reply has opened whole, up to its last chunk."""
        return tables.find(self._handle).states() == ENDED
