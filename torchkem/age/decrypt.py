"""Reading an age file."""

import copy
import hmac
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from torchkem import ops
from torchkem.age import header, stanzas
from torchkem.age.encrypt import NONCE_BYTES, fingerprint, header_mac, payload_key, ranges, window_bytes
from torchkem.age.keys import Identity
from torchkem.age.sources import Source
from torchkem.age.transfer import Uploader
from torchkem.errors import CorruptFileError
from torchkem.ops.ciphers import CHUNK_BYTES, SEALED_CHUNK_BYTES, TAG_BYTES

# Given a range of the plaintext, the tensors that take its bytes, and the position where the first of them starts.
Destination = Callable[[int, int], tuple[Sequence[Tensor], int]]

_CREDIT = 16  # the bytes of memory that a pipe may claim for each byte that it has delivered
_UNCHECKED_WINDOWS = 64  # a check waits for a GPU, but a damaged file should not be read to its end


def cut_short() -> CorruptFileError:
    return CorruptFileError("the file is cut short, or has bytes added at its end. Copy or download it again.")


def _false_claim() -> CorruptFileError:
    return CorruptFileError("the file holds fewer bytes than its index claims: it is cut short, or not a checkpoint.")


class Decryptor:
    """Random access to the plaintext, which is decrypted on `device`. A pipe must be read in order."""

    def __init__(self, source: Source, identities: Sequence[Identity], device: torch.device) -> None:
        head = header.read(source.read_bytes)
        file_key = stanzas.unwrap(head.stanzas, identities)
        if not hmac.compare_digest(header_mac(file_key, head.authenticated), head.mac):
            raise header.damaged("its MAC is wrong")
        nonce = source.read_bytes(head.size, NONCE_BYTES)
        if len(nonce) < NONCE_BYTES:
            raise cut_short()

        self.stanzas = head.stanzas
        self.fingerprint = fingerprint(file_key, nonce)
        self.size: int | None = None  # of the plaintext, once the last chunk has been seen
        self._source, self._start, self._key = source, head.size + NONCE_BYTES, payload_key(file_key, nonce)
        self._lock = threading.Lock()
        self._work_on(device)
        if source.size is not None:
            # The last chunk vouches for the length, which may then be trusted.
            last_chunk = max(0, source.size - self._start - 1) // SEALED_CHUNK_BYTES
            if not self._open(last_chunk, 1, lambda *_: ([], 0)).all() or self.size is None:
                raise cut_short()

    def _work_on(self, device: torch.device) -> None:
        self.device, self._upload = device, Uploader(device)
        self._window = None if self._source.in_memory else window_bytes(device)

    def on(self, device: torch.device) -> "Decryptor":
        """The same file, which must be able to seek, decrypted on another device."""
        other = copy.copy(self)
        other._work_on(device)
        return other

    def check_claim(self, end: int) -> None:
        """Comes before memory is taken for plaintext up to `end`. A pipe must deliver a share of those bytes first."""
        self._expect(end)
        if not self._source.has_at_least(self._start + end // _CREDIT):
            raise _false_claim()

    def read(self, begin: int, end: int) -> Tensor:
        self.check_claim(end)
        plain = torch.empty(end - begin, dtype=torch.uint8, device=self.device)
        self.read_into(lambda *_: ([plain], begin), begin, end)
        return plain

    def read_into(self, destination: Destination, begin: int, end: int) -> None:
        """Decrypts the chunks that hold bytes begin ... end-1. If it raises, the destination must be thrown away."""
        with self.reading(destination, begin, end):
            pass

    @contextmanager
    def reading(
        self, destination: Destination, begin: int, end: int, advance: Callable[[int], object] = lambda _: None
    ) -> Iterator[None]:
        """`read_into`, with a block that runs while a GPU is still at work. Not all is verified until it ends."""
        first = begin // CHUNK_BYTES
        results: list[Tensor] = []  # of the chunks from `first` on
        for low, high in ranges(first * CHUNK_BYTES, end if begin < end else 0, self._window):
            self._expect(end)
            if len(results) == _UNCHECKED_WINDOWS:
                self._verify(results, first)
                first, results = low // CHUNK_BYTES, []
            results.append(self._open(low // CHUNK_BYTES, -(-(high - low) // CHUNK_BYTES), destination))
            advance(high - max(begin, low))
        self._expect(end)
        yield
        if results:
            self._verify(results, first)

    def windows(self, begin: int = 0) -> Iterator[Tensor]:
        """The plaintext from the chunk that holds byte `begin` on, a verified window at a time."""
        chunk, size = begin // CHUNK_BYTES, window_bytes(self.device)
        while True:
            plain, start = torch.empty(size, dtype=torch.uint8, device=self.device), chunk * CHUNK_BYTES
            valid = self._open(chunk, size // CHUNK_BYTES, lambda *_: ([plain], start))  # noqa: B023 (called at once)
            self._verify([valid], chunk)
            if self.size is not None and self.size <= start + size:
                yield plain[: self.size - start]
                return
            yield plain
            chunk += len(valid)

    def _open(self, chunk: int, count: int, destination: Destination) -> Tensor:
        """Whether each of up to `count` chunks is authentic."""
        size = count * SEALED_CHUNK_BYTES
        with self._lock:
            # One byte more tells whether the stream ends here.
            sealed = self._source.read(self._start + chunk * SEALED_CHUNK_BYTES, size + 1, self.device)
            sealed, ends = self._upload(sealed[:size]), len(sealed) <= size
        count = -(-len(sealed) // SEALED_CHUNK_BYTES)
        begin, end = chunk * CHUNK_BYTES, chunk * CHUNK_BYTES + len(sealed) - count * TAG_BYTES
        if ends:
            # Only an empty stream may end in an empty chunk.
            last_bytes = end - (chunk + count - 1) * CHUNK_BYTES
            if count == 0 or last_bytes < 0 or (last_bytes == 0 and end > 0) or self.size not in (None, end):
                raise cut_short()
            self.size = end
        valid = ops.open_chunks(self._key, chunk, ends, *destination(begin, end), sealed)
        return ops.declassify(valid, "the caller is told whether a file is authentic")

    def _expect(self, end: int) -> None:
        if self.size is not None and self.size < end:
            raise _false_claim()

    def _verify(self, results: list[Tensor], first_chunk: int) -> None:
        valid = torch.cat(results) if len(results) > 1 else results[0]
        if not valid.all():
            chunk = first_chunk + int((~valid).nonzero()[0, 0])
            offset = self._start + chunk * SEALED_CHUNK_BYTES
            raise CorruptFileError(
                f"the file is damaged or cut short: chunk {chunk}, from byte {offset}, is not authentic. "
                "Copy or download it again."
            )
