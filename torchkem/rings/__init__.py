"""Products in a ring: which engine computes them, and what is built from them."""

from torchkem.rings.cyclic import CyclicRing
from torchkem.rings.polynomial import PolynomialRing

__all__ = ["CyclicRing", "PolynomialRing"]
