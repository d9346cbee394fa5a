"""Strings of little-endian bit fields. Their values are int16 rows, padded as polynomials are."""

from torch import Tensor

from torchkem.ops.library import native, polynomials, result


@native
def pack_bits(
    a: Tensor,
    count: int,
    bits: int,
    offset: int = 0,
    shift: int = 0,
    less: Tensor | None = None,
    less_bits: int = 1,
    tail: Tensor | None = None,
) -> Tensor:
    """The low bits of (a + offset) >> shift, for the first `count` values, and then the bytes of `tail`.

    The fields in `less` are first subtracted from a, each times 2^(bits + shift - less_bits).
    """
    return result([a, less, tail], -(-count * bits // 8) + (0 if tail is None else tail.shape[1]))


@native
def unpack_bits(data: Tensor, count: int, bits: int, zero_sum: bool = False) -> Tensor:
    """With `zero_sum`, one more value follows the fields: minus their sum."""
    return polynomials(count + zero_sum, data)


@native
def sample_fields(seed: Tensor, count: int, bits: int, binomial: bool, shake: int = 128, skip: int = 0) -> Tensor:
    """The fields of SHAKE128(seed) or SHAKE256(seed), from byte `skip` on.

    With `binomial`, each gives the ones in its low half less those in its high half.
    """
    return polynomials(count, seed)


@native
def combine(a: Tensor, a_factor: int, b: Tensor, b_factor: int, offset: int, constant: int, absolute: bool) -> Tensor:
    return polynomials(a.shape[1], a, b)


def linear(*terms: tuple[int, Tensor], offset: int = 0, constant: int = 0, absolute: bool = False) -> Tensor:
    """The sum of one or two (factor, values), mod 2^16, or its size. Unlike torch's arithmetic, it can be replayed.

    `offset` is added to every value, and `constant` to the first. Rows are of one length, a multiple of 8.
    """
    (a_factor, a), (b_factor, b) = terms if len(terms) > 1 else (terms[0], (0, terms[0][1]))
    return combine(a, a_factor, b, b_factor, offset, constant, absolute)
