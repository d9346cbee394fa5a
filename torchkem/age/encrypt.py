"""Writing an age file."""

import copy
import functools
import hmac
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchkem import ops
from torchkem.age import header, stanzas
from torchkem.age.file_key import FILE_KEY_BYTES, hkdf
from torchkem.host import random_bytes, to_tensor
from torchkem.ops.ciphers import CHUNK_BYTES, SEALED_CHUNK_BYTES, TAG_BYTES

NONCE_BYTES = 16

_FIRST_IN_MEMORY_BYTES, _FIRST_IN_MEMORY_TENSORS = 256 << 20, 16


def window_bytes(device: torch.device) -> int:
    """How much plaintext goes to or from a file at a time."""
    # 511 sealed chunks fit 32 MiB, and pinned memory comes in powers of two. The CPU's windows stay in cache.
    return CHUNK_BYTES * (511 if device.type == "cuda" else 64)


def ranges(begin: int, end: int, step: int, growth: int = 1) -> Iterator[tuple[int, int]]:
    while begin < end:
        yield begin, min(begin + step, end)
        begin, step = begin + step, growth * step


def growing_ranges(begin: int, end: int, tensors: int) -> Iterator[tuple[int, int]]:
    """Windows that no file or copy bounds, over the bytes of so many tensors.

    A GPU works on one while Python prepares the next one's tensors. They are few, since each leaves it partly idle.
    """
    first = max(_FIRST_IN_MEMORY_BYTES, (end - begin) * _FIRST_IN_MEMORY_TENSORS // max(1, tensors))
    return ranges(begin, end, first + -first % CHUNK_BYTES, growth=4)


def sealed_size(plain_bytes: int) -> int:
    return plain_bytes + TAG_BYTES * max(1, -(-plain_bytes // CHUNK_BYTES))


def payload_key(file_key: bytes, nonce: bytes) -> Tensor:
    return to_tensor(hkdf(file_key, nonce, "payload"))


def fingerprint(file_key: bytes, nonce: bytes) -> bytes:
    """Tells a file from those made by someone who holds only the public key.

    It does not cover the payload. The writer and every recipient know the file key, so any of them can make another
    file with the same fingerprint.
    """
    return hkdf(file_key, nonce, "torchkem/fingerprint")


def header_mac(file_key: bytes, authenticated: bytes) -> bytes:
    return hmac.digest(hkdf(file_key, b"", "header"), authenticated, "sha256")


@functools.lru_cache(16)
def _preamble_size(*recipients: stanzas.Wrapper) -> int:
    return len(header.write(stanzas.placeholders(recipients), lambda _: bytes(32))) + NONCE_BYTES


class Encryptor:
    """One file under a new file key: `preamble()`, then its payload. Chunk numbers only go up, so none repeats."""

    def __init__(self, recipients: Sequence[stanzas.Wrapper]) -> None:
        self._recipients, secret = recipients, random_bytes(FILE_KEY_BYTES + NONCE_BYTES)
        self._file_key, self._nonce = secret[:-NONCE_BYTES], secret[-NONCE_BYTES:]
        self._key = payload_key(self._file_key, self._nonce)
        self._next_chunk, self._stop = 0, math.inf
        self.preamble_size = _preamble_size(*recipients)

    def preamble(self) -> bytes:
        """The header and the nonce. The payload does not depend on them, so a GPU can be sealing it meanwhile."""
        wrapped = [recipient.wrap(self._file_key) for recipient in self._recipients]
        return header.write(wrapped, lambda text: header_mac(self._file_key, text)) + self._nonce

    def fingerprint(self) -> bytes:
        return fingerprint(self._file_key, self._nonce)

    def set_aside(self, chunks: int) -> "Encryptor":
        """Skips the next chunks, and gives the encryptor for them alone."""
        other, self._next_chunk = copy.copy(self), self._next_chunk + chunks
        other._stop = self._next_chunk
        return other

    def seal(self, plain: Sequence[Tensor], start: int, sealed: Tensor, last: bool) -> Tensor:
        """Fills `sealed` with the next chunks. `plain` lies end to end from byte `start` of the plaintext."""
        first_chunk = self._next_chunk
        self._next_chunk += -(-sealed.numel() // SEALED_CHUNK_BYTES)
        assert self._next_chunk <= self._stop, "a chunk's number would repeat"
        ops.seal_chunks(self._key, first_chunk, last, plain, start, sealed)
        return sealed
