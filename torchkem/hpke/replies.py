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
    """What `ReplyWriter.seal` returns.

    Attributes:
        sealed: The encrypted chunks, uint8 [..., width + 16], padded with zeros.
        lengths: int64 [...]: how many bytes of each to send. 0 means that there is nothing to send.
    """

    sealed: Tensor
    lengths: Tensor


class OpenedChunks(NamedTuple):
    """What `ReplyReader.open` returns. Its `repr` shows shapes only.

    Attributes:
        chunks: The decrypted chunks, uint8 [..., width], padded with zeros. One that failed is all zeros.
        lengths: int64 [...]: each one's length, or 0 if it failed.
        ok: bool [...]: whether each one opened. Check it, since a failure raises nothing.
    """

    chunks: Tensor
    lengths: Tensor
    ok: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


class OfSuite(Protocol):
    def _names(self) -> str: ...


class ServerContexts(Contexts):
    """The server's `Contexts`, from `Suite.accept`. They let it encrypt a reply to each request."""

    def reply(self, *, label: bytes = LABEL) -> tuple["ReplyWriter", Tensor]:
        """Starts a reply to each request. For replies that start at different times, see `ReplyWriter`.

        Args:
            label: Bytes that name the protocol. The client must give the same. The default is Oblivious HTTP's.

        Returns:
            A `ReplyWriter` with a row for each request, and the nonces, uint8 [..., suite.reply_nonce_bytes]. Send each
            nonce ahead of its reply.

        Raises:
            TypeError, ValueError: `label` is not bytes, or has over 65,535 of them.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> writer.capacity, nonces.shape
            (2, torch.Size([2, 32]))
        """
        writer = ReplyWriter(self, self._ok.numel(), self._ok.device, label=label)
        return writer, writer.join(self)


class ClientContexts(Contexts):
    """The client's `Contexts`, from `Suite.request`. They let it decrypt the reply to each request."""

    def receive(self, nonces: Tensor, *, label: bytes = LABEL) -> "ReplyReader":
        """Gets ready to decrypt the reply to each request.

        Args:
            nonces: What the server sent ahead of each reply, uint8 [..., suite.reply_nonce_bytes].
            label: What the server gave to `reply`.

        Returns:
            A `ReplyReader` with a row for each request.

        Raises:
            TypeError: `nonces` is not a uint8 tensor, or `label` is not bytes.
            ValueError: `nonces` has the wrong length, batch shape or device, or `label` is too long.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> client.receive(nonces)
            <ReplyReader of 2 rows of x-wing hkdf-sha256 chacha20-poly1305 on cpu>
        """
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
        """Drops unfinished replies, say when a client has gone, and clears their keys. Their rows become vacant.

        Args:
            rows: An integer tensor of row numbers. One outside the capacity, such as -1, is ignored.

        Raises:
            TypeError, ValueError: `rows` is not an integer tensor on this object's device.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> writer.leave(torch.tensor([0]))
            >>> writer.seal(*torchkem.hpke.pack([b"good", b"day"])).lengths
            tensor([ 0, 19])
        """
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
    """Encrypts a server's replies, a piece ("chunk") at a time. Replies may start and end at any step.

    It has `capacity` numbered rows, like the slots of a KV cache, and each is vacant or holds one reply. No call waits
    for the GPU. It cannot be copied or pickled, and one that a forked child inherits raises RuntimeError.

    Args:
        suite: The `Suite` of the requests.
        capacity: How many replies it can hold at once, up to 2**24. All its rows start vacant.
        device: Where it keeps its keys, and where its arguments must be. None is torch's default device.
        label: Bytes that name the protocol. Both sides must give the same. The default is Oblivious HTTP's.

    Raises:
        TypeError: `suite`, `capacity` or `label` has the wrong type.
        ValueError: `capacity` is out of range, `label` has over 65,535 bytes, or `device` is neither the CPU nor CUDA.

    Example:
        >>> torchkem.hpke.ReplyWriter(torchkem.hpke.Suite(), 256)
        <ReplyWriter of 256 rows of x-wing hkdf-sha256 chacha20-poly1305 on cpu>
    """

    def join(self, contexts: ServerContexts, rows: Tensor | None = None) -> Tensor:
        """Starts a reply to each request, in place of any reply that its row held.

        Args:
            contexts: The requests' contexts, from `Suite.accept`.
            rows: An integer tensor of the contexts' batch shape: the writer's row for each. A number outside the
                capacity, such as -1, names none. None means all the writer's rows, in order.

        Returns:
            The nonce to send ahead of each reply, uint8 [..., suite.reply_nonce_bytes]. A request that failed to open
            leaves its row vacant, and its nonce is zeros.

        Raises:
            TypeError: `contexts` are not a server's, or `rows` is not an integer tensor.
            ValueError: The suite, a batch shape or a device is wrong. Without `rows`, the batch must fill the capacity.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer = torchkem.hpke.ReplyWriter(suite, 256)
            >>> writer.join(suite.accept(secret_key, sealed).contexts, rows=torch.tensor([7, 3])).shape
            torch.Size([2, 32])
        """
        return self._join(contexts, ServerContexts, None, rows)

    def seal(
        self, chunks: Tensor, lengths: Tensor | None = None, *, rows: Tensor | None = None, last: Tensor | bool = False
    ) -> Chunks:
        """Encrypts the next chunk of each reply.

        Args:
            chunks: uint8 [..., width], of up to 16 MiB each once sealed.
            lengths: For padded chunks, an integer tensor of the batch shape: how many bytes of each to encrypt. A
                length outside [0, width] drops its reply.
            rows: The writer's row for each chunk, as for `join`.
            last: Whether the chunk ends its reply: one bool for all, or a bool tensor of the batch shape.

        Returns:
            A named tuple of `sealed`, uint8 [..., width + 16], and `lengths`, the bytes of each to send. A length of 0
            is nothing to send: its row has no reply, or the chunk is empty and not the last.

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: A size, batch shape or device is wrong. Without `rows`, the batch must fill the capacity.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> writer.seal(*torchkem.hpke.pack([b"good", b"day"]), last=True).lengths
            tensor([20, 19])
        """
        if dispatches_plainly() and (results := tables.seal_as_given(chunks, rows, lengths, last, self._handle)):
            return Chunks(*results)
        checks = Checks("HPKE seal of replies")
        chunks = bounded(checks, chunks, "chunks", MAX_ROW_BYTES - TAG_BYTES)
        return Chunks(*tables.hpke_seal_chunks(*self._step(checks, chunks, rows, lengths, last)))


class ReplyReader(_Replies):
    """Decrypts the replies that a client gets, a piece ("chunk") at a time. It has rows, as a `ReplyWriter` does.

    Args:
        suite, capacity, device, label: As for `ReplyWriter`.

    Raises:
        TypeError, ValueError: As for `ReplyWriter`.

    Example:
        >>> torchkem.hpke.ReplyReader(torchkem.hpke.Suite(), 256)
        <ReplyReader of 256 rows of x-wing hkdf-sha256 chacha20-poly1305 on cpu>
    """

    def join(self, contexts: ClientContexts, nonces: Tensor, rows: Tensor | None = None) -> None:
        """Gets ready for the reply to each request, in place of any reply that its row held.

        Args:
            contexts: The requests' contexts, from `Suite.request`.
            nonces: What the server sent ahead of each reply, uint8 [..., suite.reply_nonce_bytes].
            rows: The reader's row for each, as for `ReplyWriter.join`. They need not be the rows that the server uses.

        Raises:
            TypeError: `contexts` are not a client's, or a tensor has the wrong type or dtype.
            ValueError: The nonces have the wrong length, or as for `ReplyWriter.join`.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(1, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> reader, rows = torchkem.hpke.ReplyReader(suite, 256), torch.tensor([7])
            >>> reader.join(client, nonces, rows)
            >>> reader.open(*writer.seal(*torchkem.hpke.pack([b"hello"])), rows=rows).ok
            tensor([True])
        """
        self._join(contexts, ClientContexts, nonces, rows)

    def open(
        self, sealed: Tensor, lengths: Tensor | None = None, *, rows: Tensor | None = None, last: Tensor | bool = False
    ) -> OpenedChunks:
        """Decrypts the next chunk of each reply.

        A chunk that fails is zeros, with `ok` false, and so are its reply's other chunks in this call and later ones.

        Args:
            sealed: The encrypted chunks, uint8 [..., width + 16].
            lengths: For padded chunks, an integer tensor of the batch shape: each one's sealed length. A length of 0 is
                no chunk: its `ok` is false, but the reply goes on.
            rows: The reader's row for each chunk, as for `join`.
            last: Whether the chunk ends its reply, as the server marked it in `ReplyWriter.seal`.

        Returns:
            A named tuple of `chunks`, uint8 [..., width], their `lengths`, and `ok`, a bool for each.

        Raises:
            TypeError, ValueError: As for `ReplyWriter.seal`.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> reader = client.receive(nonces)
            >>> chunks, lengths, ok = reader.open(*writer.seal(*torchkem.hpke.pack([b"good", b"day"])))
            >>> torchkem.hpke.unpack(chunks, lengths), ok.tolist()
            ([b'good', b'day'], [True, True])
        """
        checks = Checks("HPKE open of replies")
        sealed = bounded(checks, sealed, "sealed", MAX_ROW_BYTES)
        return OpenedChunks(*tables.hpke_open_chunks(*self._step(checks, sealed, rows, lengths, last)))

    @outside_graphs
    def finished(self) -> Tensor:
        """Tells which replies are complete. Check it, or a reply that was cut off goes unnoticed.

        Returns:
            bool [capacity]: whether each row's reply has opened whole, up to its last chunk.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> writer, nonces = suite.accept(secret_key, sealed).contexts.reply()
            >>> reader, last = client.receive(nonces), torch.tensor([True, False])
            >>> opened = reader.open(*writer.seal(*torchkem.hpke.pack([b"bye", b"and"]), last=last), last=last)
            >>> reader.finished()
            tensor([ True, False])
        """
        return tables.find(self._handle).states() == ENDED
