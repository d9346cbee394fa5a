"""Hashing, joining, choosing and clearing byte strings."""

from collections.abc import Sequence

from torch import Tensor

from torchkem.ops.library import native, native_writing, result

_SHA3_SUFFIX, _SHAKE_SUFFIX = 0x06, 0x1F


@native
def sponge(message: Sequence[Tensor], rate: int, suffix: int, size: int) -> Tensor:
    """`size` bytes of the Keccak sponge over the joined segments."""
    return result(message, size)


def sha3_256(*message: Tensor) -> Tensor:
    return sponge(message, 136, _SHA3_SUFFIX, 32)


def sha3_512(*message: Tensor) -> Tensor:
    return sponge(message, 72, _SHA3_SUFFIX, 64)


def shake128(*message: Tensor, size: int) -> Tensor:
    return sponge(message, 168, _SHAKE_SUFFIX, size)


def shake256(*message: Tensor, size: int) -> Tensor:
    return sponge(message, 136, _SHAKE_SUFFIX, size)


@native
def hash_sha256(key: Tensor | None, message: Sequence[Tensor]) -> Tensor:
    """SHA-256 of the joined segments or, with a key of up to 64 bytes, their HMAC."""
    return result(message if key is None else [key, *message], 32)


def sha256(*message: Tensor) -> Tensor:
    return hash_sha256(None, message)


def hmac_sha256(key: Tensor, *message: Tensor) -> Tensor:
    return hash_sha256(key, message)


@native
def concat(segments: Sequence[Tensor]) -> Tensor:
    """The segments of each row, joined."""
    return result(segments, sum(segment.shape[1] for segment in segments))


@native
def select_if_equal(a: Tensor, b: Tensor, if_equal: Tensor, otherwise: Tensor) -> Tensor:
    """Compares and chooses in constant time."""
    return result([a, b, if_equal, otherwise], if_equal.shape[1])


@native_writing("secrets")
def wipe(secrets: Sequence[Tensor]) -> None:
    """Fills contiguous tensors with zeros."""


@native_writing("secret", "result")
def discard(secret: Tensor, result: Tensor) -> None:
    """`wipe` for code that may be traced, once the secret has gone into `result`.

    A compiler drops a write that nothing reads, so the schema claims that the result is written too. It takes no list,
    since torch.jit overlooks a write to a list's tensors, and would let two calls share the secret.
    """
