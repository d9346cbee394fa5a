"""Making, hashing, joining, comparing, choosing and clearing byte strings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem.ops.library import native, native_writing, result

PIECE_BYTES, DIGEST_BYTES = 1 << 20, 32

_SHA3_SUFFIX, _SHAKE_SUFFIX = 0x06, 0x1F
_SHORT_CONSTANT_BYTES = 256


@native
def short_constant(anchor: Tensor, data: Sequence[int]) -> Tensor:
    return anchor.new_empty((1, len(data)), dtype=torch.uint8)


def constant(data: bytes, anchor: Tensor) -> Tensor:
    """One row of public bytes on the anchor's device. They travel as a kernel's arguments, so nothing waits."""
    if len(data) <= _SHORT_CONSTANT_BYTES:
        return short_constant(anchor, list(data))
    half = -(-len(data) // (2 * _SHORT_CONSTANT_BYTES)) * _SHORT_CONSTANT_BYTES
    return concat([constant(data[:half], anchor), constant(data[half:], anchor)])


@native
def sponge(message: Sequence[Tensor], rate: int, suffix: int, size: int, lengths: Tensor | None = None) -> Tensor:
    """`size` bytes of the Keccak sponge over the joined segments.

    `lengths` is a public int64 column, which cuts each row of the last segment. It is clamped to that segment's width.
    """
    return result([*message, lengths], size)


def sha3_256(*message: Tensor) -> Tensor:
    return sponge(message, 136, _SHA3_SUFFIX, 32)


def sha3_512(*message: Tensor) -> Tensor:
    return sponge(message, 72, _SHA3_SUFFIX, 64)


def shake128(*message: Tensor, size: int) -> Tensor:
    return sponge(message, 168, _SHAKE_SUFFIX, size)


def shake256(*message: Tensor, size: int, lengths: Tensor | None = None) -> Tensor:
    return sponge(message, 136, _SHAKE_SUFFIX, size, lengths)


@native
def hash_sha2(key: Tensor | None, message: Sequence[Tensor], size: int) -> Tensor:
    """The SHA-2 digest of 32, 48 or 64 bytes of the joined segments or, with a key of up to a block, their HMAC."""
    return result([key, *message], size)


def sha256(*message: Tensor) -> Tensor:
    return hash_sha2(None, message, 32)


@native
def blake3_pieces(tensors: Sequence[Tensor]) -> Tensor:
    """A row with the BLAKE3 of each piece of these contiguous tensors. Each is cut into MiB from its own start."""
    pieces = sum((tensor.numel() * tensor.itemsize + PIECE_BYTES - 1) // PIECE_BYTES for tensor in tensors)
    return tensors[0].new_empty((pieces, DIGEST_BYTES), dtype=torch.uint8)


@native
def concat(segments: Sequence[Tensor]) -> Tensor:
    """The segments of each row, joined."""
    return result(segments, sum(segment.shape[1] for segment in segments))


@native
def select_if_equal(a: Tensor, b: Tensor, if_equal: Tensor, otherwise: Tensor) -> Tensor:
    """Compares and chooses in constant time."""
    return result([a, b, if_equal, otherwise], if_equal.shape[1])


@native
def rows_equal(a: Tensor, b: Tensor, also: Tensor | None = None) -> Tensor:
    """A bool for each row, which is false too where the column `also` is. All are public."""
    return result([a, b, also], 1, torch.bool)


@native
def all_true(flags: Tensor) -> bool:
    """Whether every bool in a column is true. It waits for the device; a replay waits only for these flags."""
    raise RuntimeError("torchkem: a graph cannot hold the answer of a check")


@native_writing("secrets")
def wipe(secrets: Sequence[Tensor]) -> None:
    """Fills contiguous tensors with zeros."""


@native_writing("secret", "result")
def discard(secret: Tensor, result: Tensor) -> None:
    """`wipe` for code that may be traced, once the secret has gone into `result`.

    A compiler drops a write that nothing reads, so the schema claims that the result is written too. It takes no list,
    since torch.jit overlooks a write to a list's tensors, and would let two calls share the secret.
    """
