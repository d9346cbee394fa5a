"""The public products mod q: their checks, their broadcasting and their slices."""

from torchkem.products.matrices import matmul
from torchkem.products.polynomials import convolve

__all__ = ["convolve", "matmul"]
