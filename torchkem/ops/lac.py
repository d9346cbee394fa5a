"""The stages that only LAC has so far. `csrc/core/lac/jobs.h` defines the results.

Positions are 16-bit little-endian words, a multiple of 64 of them, and n is then a power of two.
"""

from collections.abc import Sequence

from torch import Tensor

from torchkem.ops.library import native, polynomials, result


@native
def replace_large_bytes(data: Tensor, first_link: Tensor, bound: int) -> Tensor:
    """Redraws each byte from `bound` up, out of a chain of shortened SHA-256 digests. For public data only."""
    return result([data, first_link], data.shape[1])


@native
def sample_positions(words: Tensor, n: int, count: int) -> Tensor:
    """The first `count` of 0 ... n-1, after a Fisher-Yates shuffle that rejects the words below its place."""
    return result([words], 2 * count)


@native
def place_signs(positions: Tensor, n: int) -> Tensor:
    """+1 at the first half of the positions mod n, and -1 at the second. A position in both halves gets 0."""
    return polynomials(n, positions)


@native
def bch_encode(message: Tensor, size: int, generator: Sequence[int]) -> Tensor:
    """The `size` bytes of the message, then its parity. `generator` is the parity bytes of the message 1."""
    return result([message], size + len(generator))


@native
def bch_decode(word: Tensor, size: int, length: int, t: int, field: int) -> Tensor:
    """The first `size` bytes of a word of `length` bits, with up to t errors corrected. `field` is its polynomial."""
    return result([word], size)
