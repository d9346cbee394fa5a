"""X25519, AES, ChaCha20-Poly1305 over the chunks of an age payload, and that or AES-GCM over records."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.ops.library import native, native_writing, result

PREPARED_POINT_BYTES = 3136
CHUNK_BYTES = 65536
TAG_BYTES = 16
KEY_BYTES = {"chacha20-poly1305": 32, "aes-128-gcm": 16, "aes-256-gcm": 32}  # by cipher
SEALED_CHUNK_BYTES = CHUNK_BYTES + TAG_BYTES


@native
def x25519(scalar: Tensor, point: Tensor) -> Tensor:
    """RFC 7748. A point of low order gives zeros. `point` is 32 bytes, or comes from `x25519_prepare`."""
    return result([scalar, point], 32)


@native
def x25519_prepare(point: Tensor) -> Tensor:
    """The point's 32 bytes, and then a table of its multiples. That costs five `x25519`, and halves each later one."""
    return result([point], PREPARED_POINT_BYTES)


@native
def x25519_base(scalar: Tensor) -> Tensor:
    """`x25519` of the base point 9."""
    return result([scalar], 32)


@native
def aes256_ctr(key: Tensor, size: int) -> Tensor:
    """Whole blocks of the keystream, from counter 0. The key may be secret."""
    return result([key], size)


@native_writing("sealed")
def seal_chunks(
    key: Tensor, first_chunk: int, ends_stream: bool, plain: Sequence[Tensor], start: int, sealed: Tensor
) -> None:
    """Fills `sealed` with chunks from number `first_chunk` on. The key is on the CPU, wherever the rest is.

    `plain` is contiguous tensors of any dtype, whose bytes lie end to end from byte `start` of the stream.
    """


@native_writing("plain")
def open_chunks(
    key: Tensor, first_chunk: int, ends_stream: bool, plain: Sequence[Tensor], start: int, sealed: Tensor
) -> Tensor:
    """The reverse, and whether each chunk opened. One that did not gives zeros. Bytes outside `plain` are dropped."""
    return sealed.new_empty((-(-sealed.numel() // SEALED_CHUNK_BYTES), 1), dtype=torch.bool)


@native
def seal_records(
    cipher: str, key: Tensor, nonce: Tensor, aad: Tensor, header: Tensor, plain: Tensor, lengths: Tensor | None
) -> Tensor:
    """header || ciphertext || tag || zeros, for the first `lengths` (int64 [rows, 1]) bytes of each row."""
    return result([key, nonce, aad, header, plain, lengths], header.shape[1] + plain.shape[1] + TAG_BYTES)


@native
def open_records(
    cipher: str, key: Tensor, nonce: Tensor, aad: Tensor, header_bytes: int, sealed: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The reverse, and whether each row opened. One that did not is zeros. `lengths` counts sealed bytes."""
    operands = [key, nonce, aad, sealed, lengths]
    width = torch.sym_max(0, sealed.shape[1] - header_bytes - TAG_BYTES)
    return result(operands, width), result(operands, 1, torch.bool)
