"""Writing an age file."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchkem import ops
from torchkem.age import header, stanzas
from torchkem.age.host import random_bytes, to_tensor
from torchkem.age.keys import Recipient
from torchkem.ops.ciphers import CHUNK_BYTES, TAG_BYTES

NONCE_BYTES = 16

_FIRST_IN_MEMORY_BYTES = 1 << 30


def window_bytes(device: torch.device) -> int:
    """How much plaintext goes to or from a file at a time."""
    # 511 sealed chunks fit 32 MiB, and pinned memory comes in powers of two. The CPU's windows stay in cache.
    return CHUNK_BYTES * (511 if device.type == "cuda" else 64)


def ranges(begin: int, end: int, step: int | None) -> Iterator[tuple[int, int]]:
    """Windows of `step` bytes or, where no file or copy bounds them, growing ones.

    A GPU then works on one while Python prepares the next, and few launches end with it partly idle.
    """
    size = step or _FIRST_IN_MEMORY_BYTES
    while begin < end:
        yield begin, min(begin + size, end)
        begin, size = begin + size, step or 4 * size


def sealed_size(plain_bytes: int) -> int:
    return plain_bytes + TAG_BYTES * max(1, -(-plain_bytes // CHUNK_BYTES))


def payload_key(file_key: bytes, nonce: bytes) -> Tensor:
    return to_tensor(stanzas.hkdf(file_key, nonce, "payload"))


def fingerprint(file_key: bytes, nonce: bytes) -> bytes:
    """Tells a file from those made by someone who holds only the public key.

    It does not cover the payload. The writer and every recipient know the file key, so any of them can make another
    file with the same fingerprint.
    """
    return stanzas.hkdf(file_key, nonce, "torchkem/fingerprint")


def header_mac(file_key: bytes, authenticated: bytes) -> bytes:
    return stanzas.hmac_sha256(stanzas.hkdf(file_key, b"", "header"), authenticated)


class Encryptor:
    """One file under a new file key: `preamble()`, then its payload. Chunk numbers only go up, so none repeats."""

    def __init__(self, recipients: Sequence[Recipient]) -> None:
        self._recipients, secret = recipients, random_bytes(stanzas.FILE_KEY_BYTES + NONCE_BYTES)
        self._file_key, self._nonce = secret[:-NONCE_BYTES], secret[-NONCE_BYTES:]
        self._key = payload_key(self._file_key, self._nonce)
        self._next_chunk = 0
        self.preamble_size = len(header.write(stanzas.placeholders(recipients), lambda _: bytes(32))) + NONCE_BYTES

    def preamble(self) -> bytes:
        """The header and the nonce. The payload does not depend on them, so a GPU can be sealing it meanwhile."""
        wrapped = stanzas.wrap(self._file_key, self._recipients)
        return header.write(wrapped, lambda text: header_mac(self._file_key, text)) + self._nonce

    def fingerprint(self) -> bytes:
        return fingerprint(self._file_key, self._nonce)

    def seal(self, plain: Sequence[Tensor], start: int, sealed: Tensor, last: bool) -> Tensor:
        """Fills `sealed` with the next chunks. `plain` lies end to end from byte `start` of the plaintext."""
        first_chunk = self._next_chunk
        self._next_chunk += -(-len(sealed) // (CHUNK_BYTES + TAG_BYTES))
        ops.seal_chunks(self._key, first_chunk, last, plain, start, sealed)
        return sealed
