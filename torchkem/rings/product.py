"""What a product of polynomials is, apart from its operands and engine."""

from typing import NamedTuple


class Product(NamedTuple):
    """The arguments of `ops.convolve` with these names."""

    n: int
    q: int
    ring: str
    height: int
    depth: int
    transposed: bool
    small: bool
    int32: bool
