"""Stages in Z_q[x]/(x^n - x - 1), other than products. A polynomial is an int16 row of `padded(n)` values."""

from torch import Tensor

from torchkem.ops.library import native, polynomials, result


@native
def invert_prime(a: Tensor, n: int, q: int) -> Tensor:
    """1 / a in [0, q), for a prime q, or 0 for 0."""
    return polynomials(n, a)


@native
def encode_e8(a: Tensor, m: Tensor, n: int, q: int, bits: int) -> Tensor:
    """a in [0, q), rounded to the modulus 2^bits, plus half that modulus times the E8 codewords of m's nibbles."""
    return polynomials(n, a, m)


@native
def decode_e8(v: Tensor, n: int, bits: int) -> Tensor:
    """The m whose codewords, times half of 2^bits, are nearest to v."""
    return result([v], n // 16)


@native
def pack_mixed_radix(a: Tensor, n: int, q: int) -> Tensor:
    """NTRU Prime's encoding of coefficients in [0, q)."""
    return result([a], mixed_radix_bytes(n, q))


@native
def unpack_mixed_radix(data: Tensor, n: int, q: int) -> Tensor:
    """Any bytes give coefficients in [0, q)."""
    return polynomials(n, data)


def mixed_radix_bytes(n: int, q: int) -> int:
    """Each level merges neighbours, and emits their low bytes until their radix is below 2^14."""
    usual, last, size = q, q, 0  # only the last digit's radix can differ
    while n > 1:
        usual, last, n = usual * usual, last if n % 2 else usual * last, -(-n // 2)
        while usual >= 1 << 14:
            usual, size = -(-usual // 256), size + n - 1
        while last >= 1 << 14:
            last, size = -(-last // 256), size + 1
    return size + (1 if last <= 256 else 2)
