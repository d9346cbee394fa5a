"""The stages that only LAC has so far. `csrc/core/lac_jobs.h` defines the results.

Positions are 16-bit little-endian words, a multiple of 64 of them, and n is then a power of two.
"""

from collections.abc import Sequence

from torch import Tensor

from torchkem.ops.cyclic import polynomials
from torchkem.ops.library import native, result


@native
def aes256_ctr(key: Tensor, size: int) -> Tensor:
    """Whole blocks of the keystream, from counter 0. The key may be secret."""
    return result([key], size)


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
def residues(a: Tensor, n: int, q: int) -> Tensor:
    """A polynomial of any integer dtype, padded and in [0, q)."""
    return polynomials(n, a)


@native
def bch_encode(message: Tensor, size: int, generator: Sequence[int]) -> Tensor:
    """The `size` bytes of the message, then its parity. `generator` is the parity bytes of the message 1."""
    return result([message], size + len(generator))


@native
def bch_decode(word: Tensor, size: int, length: int, t: int, field: int) -> Tensor:
    """The first `size` bytes of a word of `length` bits, with up to t errors corrected. `field` is its polynomial."""
    return result([word], size)
