"""Reading an age file."""

import copy
import hmac
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Self

import torch
from torch import Tensor

from torchkem import ops
from torchkem.age import armor, header, stanzas
from torchkem.age.encrypt import NONCE_BYTES, fingerprint, growing_ranges, header_mac, payload_key, ranges, window_bytes
from torchkem.errors import CorruptFileError
from torchkem.host import to_bytes
from torchkem.ops.ciphers import CHUNK_BYTES, SEALED_CHUNK_BYTES, TAG_BYTES
from torchkem.storage.sources import Source, Span
from torchkem.storage.transfer import Uploader

# Given a range of the plaintext, the tensors that take its bytes, and the position where the first of them starts.
Destination = Callable[[int, int], tuple[Sequence[Tensor], int]]

_CREDIT = 16  # the bytes of memory that a pipe may claim for each byte that it has delivered
_UNCHECKED_WINDOWS = 64  # a check waits for a GPU, but a damaged file should not be read to its end
_WINDOWS_AHEAD = 7  # on the CPU, the most that malloc serves without fresh pages


def cut_short() -> CorruptFileError:
    return CorruptFileError("the file is cut short, or has bytes added at its end. Copy or download it again.")


def _false_claim() -> CorruptFileError:
    return CorruptFileError("the file holds fewer bytes than its index claims: it is cut short, or not a checkpoint.")


def _plain_size(sealed_bytes: int) -> int:
    """Of a whole stream. Only an empty one may end in an empty chunk."""
    chunks, rest = divmod(sealed_bytes - 1, SEALED_CHUNK_BYTES)
    if sealed_bytes != TAG_BYTES and (chunks < 0 or rest < TAG_BYTES):
        raise cut_short()
    return sealed_bytes - (chunks + 1) * TAG_BYTES


class Decryptor:
    """Random access to the plaintext, which is decrypted on `device`. A pipe must be read in order.

    A caller that `reads_all` comes to the last chunk anyway, so `check_end` is left to it.
    """

    unit = CHUNK_BYTES  # the least that a read costs

    def __init__(
        self, source: Source, identities: Sequence[stanzas.Unwrapper], device: torch.device, reads_all: bool = False
    ) -> None:
        source, head = armor.read_header(source)
        file_key = stanzas.unwrap(head.stanzas, identities)
        if not hmac.compare_digest(header_mac(file_key, head.authenticated), head.mac):
            raise header.damaged("its MAC is wrong")
        nonce = head.following[:NONCE_BYTES]
        if len(nonce) < NONCE_BYTES and len(nonce := source.read_bytes(head.size, NONCE_BYTES)) < NONCE_BYTES:
            raise cut_short()

        self.stanzas = head.stanzas
        self.fingerprint = fingerprint(file_key, nonce)
        self.size: int | None = None  # of the plaintext, once the source's end has been seen
        self._source, self._start, self._key = source, head.size + NONCE_BYTES, payload_key(file_key, nonce)
        self.device, self._ahead = device, range(0)
        if source.size is not None:
            self.size = _plain_size(source.size - self._start)
            if not reads_all:
                self.check_end()

    def check_end(self) -> None:
        """The last chunk vouches for the length of a file that can seek, which may then be trusted."""
        last_chunk = max(0, (self.size or 0) - 1) // CHUNK_BYTES
        if 0 in to_bytes(self._read_chunks(last_chunk, 1, lambda *_: ([], 0))):
            raise cut_short() from None

    @property
    def can_seek(self) -> bool:
        return self._source.size is not None

    def on(self, device: torch.device) -> Self:
        """The same file, which must be able to seek, decrypted on another device."""
        other = copy.copy(self)
        other.device = device
        return other

    def check_claim(self, end: int) -> None:
        """Comes before memory is taken for plaintext up to `end`. A pipe must deliver a share of those bytes first."""
        self._expect(end)
        if not self._source.has_at_least(self._start + end // _CREDIT):
            raise _false_claim()

    def read(self, begin: int, end: int) -> Tensor:
        self.check_claim(end)
        plain = torch.empty(end - begin, dtype=torch.uint8, device=self.device)
        self.read_into(plain, begin)
        return plain

    def read_into(self, out: Tensor, begin: int) -> None:
        """Fills contiguous bytes from byte `begin` on. A chunk that is not authentic leaves zeros, and raises."""
        with self.reading(lambda *_: ([out], begin), begin, begin + out.numel()):
            pass

    @contextmanager
    def reading(
        self,
        destination: Destination,
        begin: int,
        end: int,
        advance: Callable[[int], object] = lambda _: None,
        tensors: int = 1,
    ) -> Iterator[None]:
        """Decrypts bytes begin ... end-1. The block runs while a GPU is at work. Not all is verified until it ends."""
        self._expect(end)
        first, upload = begin // CHUNK_BYTES, Uploader(self.device)
        bounds, in_memory = (first * CHUNK_BYTES, end if begin < end else 0), self._source.device == self.device
        windows, ahead = itertools.tee(
            growing_ranges(*bounds, tensors) if in_memory else ranges(*bounds, window_bytes(self.device))
        )
        lock = threading.Lock()

        def in_turn(low: int, high: int) -> tuple[Sequence[Tensor], int]:
            with lock:
                return destination(low, high)

        def open_window(span: Span, sealed: Tensor) -> Tensor:
            return self._open(span, upload(sealed), in_turn)

        results: list[Tensor] = []  # of the chunks from `first` on
        with closing(self._source.map(open_window, itertools.starmap(self._span, ahead), self.device)) as opened:
            for low, high in windows:
                if len(results) == _UNCHECKED_WINDOWS:
                    self._verify(results, first)
                    first, results = low // CHUNK_BYTES, []
                results.append(next(opened))
                advance(high - max(begin, low))
                self._expect(end)
        yield
        if results:
            self._verify(results, first)

    def prefetch(self, wanted: Iterable[tuple[int, int]]) -> None:
        """Starts to fetch the chunks of these ranges. The next reads should each lie within one."""
        self._source.prefetch(itertools.starmap(self._span, wanted), self.device)

    def read_ahead(self, begin: int) -> None:
        """For a reader that takes one window after another, from this byte on."""
        if begin not in self._ahead:
            self._ahead = range(begin, begin + _WINDOWS_AHEAD * window_bytes(self.device))
            self.prefetch([(begin, self._ahead.stop)])

    def window(self, chunk: int, count: int) -> Tensor:
        """The plaintext of up to `count` chunks, verified. It sets `size` if they are the last."""
        plain, start = torch.empty(count * CHUNK_BYTES, dtype=torch.uint8, device=self.device), chunk * CHUNK_BYTES
        self._verify([self._read_chunks(chunk, count, lambda *_: ([plain], start))], chunk)
        return plain if self.size is None else plain[: self.size - start]

    def windows(self, begin: int = 0) -> Iterator[Tensor]:
        """The plaintext from the chunk that holds byte `begin` on, a verified window at a time."""
        count = window_bytes(self.device) // CHUNK_BYTES
        for chunk in itertools.count(begin // CHUNK_BYTES, count):
            plain, end = self.window(chunk, count), (chunk + count) * CHUNK_BYTES
            self.read_ahead(end)
            yield plain
            if self.size is not None and self.size <= end:
                return

    def _span(self, begin: int, end: int) -> Span:
        """Where the chunks that hold these bytes lie in the file."""
        first, stop = begin // CHUNK_BYTES, -(-end // CHUNK_BYTES)
        return self._start + first * SEALED_CHUNK_BYTES, (stop - first) * SEALED_CHUNK_BYTES

    def _read_chunks(self, chunk: int, count: int, destination: Destination) -> Tensor:
        span = self._span(chunk * CHUNK_BYTES, (chunk + count) * CHUNK_BYTES)
        return self._open(span, Uploader(self.device)(self._source.read(*span, self.device)), destination)

    def _open(self, span: Span, sealed: Tensor, destination: Destination) -> Tensor:
        """Whether each chunk is authentic. `sealed` is what the source has of the span."""
        offset, size = span
        chunk = (offset - self._start) // SEALED_CHUNK_BYTES
        held = sealed.numel()
        ends = held < size or not self._source.has_at_least(offset + size + 1)
        begin, end = chunk * CHUNK_BYTES, (chunk + held // SEALED_CHUNK_BYTES) * CHUNK_BYTES
        if ends:
            end = _plain_size(offset + held - self._start)
            if held == 0 or self.size not in (None, end):
                raise cut_short()
            self.size = end
        valid = ops.open_chunks(self._key, chunk, ends, *destination(begin, end), sealed)
        return ops.declassify(valid, "the caller is told whether a file is authentic")

    def _expect(self, end: int) -> None:
        if self.size is not None and self.size < end:
            raise _false_claim()

    def _verify(self, results: list[Tensor], first_chunk: int) -> None:
        valid = to_bytes(torch.cat(results) if len(results) > 1 else results[0])
        if 0 in valid:
            chunk = first_chunk + valid.index(0)
            offset = self._start + chunk * SEALED_CHUNK_BYTES
            raise CorruptFileError(
                f"the file is damaged or cut short: chunk {chunk}, from byte {offset}, is not authentic. "
                "Copy or download it again."
            )
