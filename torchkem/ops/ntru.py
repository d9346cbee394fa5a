"""Stages in Z_q[x]/(x^n - 1), other than products. Phi is 1 + x + ... + x^(n-1).

A polynomial is an int16 row of `padded(n)` values. Encodings and samplers cover all but its top coefficient.
"""

from torch import Tensor

from torchkem.ops.library import native, polynomials, result


@native
def sample_ternary(coins: Tensor, n: int, correlated: bool) -> Tensor:
    """Each byte mod 3. With `correlated`, signs are flipped so that neighbours do not correlate negatively."""
    return polynomials(n, coins)


@native
def sample_fixed_weight(coins: Tensor, n: int, weight: int) -> Tensor:
    """weight/2 ones and as many minus ones, shuffled by a sorting network over 30 bits of coins each."""
    return polynomials(n, coins)


@native
def pack_trits(a: Tensor, n: int) -> Tensor:
    return result([a], -(-(n - 1) // 5))


@native
def unpack_trits(data: Tensor, n: int) -> Tensor:
    return polynomials(n, data)


@native
def reduce_phi(a: Tensor, n: int, q: int, mod3: bool) -> Tensor:
    """a mod (q, Phi), centred. With `mod3`, a is centred mod q and then reduced mod (3, Phi)."""
    return polynomials(n, a)


@native
def lift(m: Tensor, n: int) -> Tensor:
    """The small multiple of x - 1 that equals m mod (3, Phi)."""
    return polynomials(n, m)


@native
def invert(a: Tensor, n: int, p: int) -> Tensor:
    """1 / a mod (p, Phi) for p = 2 or 3, or 0 for 0."""
    return polynomials(n, a)


@native
def select_if_well_formed(
    r: Tensor, m: Tensor, c: Tensor, if_valid: Tensor, otherwise: Tensor, n: int, weight: int, spare_bits: int
) -> Tensor:
    """Checks that r is ternary, m has `weight` (unless that is 0) and c ends in zero bits; chooses in constant time."""
    return result([r, m, c, if_valid, otherwise], if_valid.shape[1])
