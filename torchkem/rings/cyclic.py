"""Z_q[x]/(x^n - 1) for q a power of two."""

from dataclasses import replace

from torch import Tensor

from torchkem import ops
from torchkem.rings.polynomial import PolynomialRing


class CyclicRing(PolynomialRing):
    """What NTRU builds from products. Polynomials are int16 rows of `ops.padded(n)` values."""

    def multiply_ternary(self, a: Tensor, b: Tensor) -> Tensor:
        return self.multiply(a, b, b_bits=2)

    def reduce(self, a: Tensor) -> Tensor:
        """a mod (q, Phi), centred."""
        return ops.reduce_phi(a, self.n, self.q, mod3=False)

    def reduce_mod3(self, a: Tensor) -> Tensor:
        """a, centred mod q, mod (3, Phi)."""
        return ops.reduce_phi(a, self.n, self.q, mod3=True)

    def invert(self, a: Tensor) -> Tensor:
        """An inverse of a mod (q, Phi), or 0 for 0."""
        v = ops.invert(self.reduce(a), self.n, 2)
        # Newton's step doubles the bits that are right. Until the last, v needs only a byte.
        byte_ring = replace(self, q=256)
        for ring in (byte_ring, byte_ring, byte_ring, self):
            error = ops.linear((-1, ring.multiply(a, v, b_bits=8)), constant=2)
            v = ring.multiply(error, v, b_bits=8)
        return v
