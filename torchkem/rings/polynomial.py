"""Polynomials mod q, in any of the three rings."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from torchkem import ops
from torchkem.rings import cublas
from torchkem.rings.product import Product

# The largest size that a value can have and still be known by its residue mod the NTT's prime.
NTT_ROOM = (2**25 - 2**12) // 2


@dataclass(frozen=True)
class PolynomialRing:
    """Z_q[x] mod x^n - 1 ("cyclic"), x^n + 1 ("negacyclic") or x^n - x - 1 ("prime").

    A polynomial is n or `ops.padded(n)` integers. Either operand may hold one row per group of rows.
    """

    KINDS: ClassVar = ("cyclic", "negacyclic", "prime")
    ENGINES: ClassVar = ("tensor_core", "cublas", "dp2a", "int32")  # each serves every product; "ntt" does not

    n: int
    q: int
    engine: str = "auto"
    kind: str = "cyclic"

    def multiply(
        self,
        a: Tensor,
        b: Tensor,
        b_bits: int = 16,
        *,
        height: int = 1,
        depth: int = 1,
        transposed: bool = False,
        int32: bool = False,
        b_bound: int | None = None,
    ) -> Tensor:
        """a * b in [0, q), for a matrix a of `height` by `depth` polynomials and a vector b.

        Up to 8, `b_bits` says that b is its signed low byte and fits so many bits; see `bits_for`. The result is padded
        and has 16 bits or, with `int32`, has n values to a polynomial. "ntt" raises unless b is known to be small
        enough for it: from `b_bits`, or more closely from `b_bound`.
        """
        product = Product(self.n, self.q, self.kind, height, depth, transposed, b_bits <= 8, int32)
        engine = self.engine
        if engine == "auto":
            engine = fastest(product, a, b, b_bits) if a.is_cuda else "cpu"
        if engine == "ntt":
            self.require_ntt_bound(self._bound_for(b_bits) if b_bound is None else b_bound)
        if engine == "cublas":
            return cublas.convolve(a, b, product, b_bits)
        return ops.convolve(a, b, *product, engine)

    def bits_for(self, bound: int) -> int:
        """`b_bits` for coefficients up to `bound` in size. The ring's rule may negate one, or add two."""
        return (2 * bound if self.kind == "prime" else bound).bit_length() + 1

    def ntt_bound(self) -> int:
        """The largest b, centred mod q, for which "ntt" is exact: it lifts sums of n terms, with a centred too."""
        return NTT_ROOM // (self.n * (self.q // 2))

    def require_ntt_bound(self, b_bound: int) -> None:
        """Raises unless "ntt" is exact for every b up to `b_bound` in size."""
        if min(b_bound, self.q // 2) > (largest := self.ntt_bound()):
            promise = f"Pass a b_bound of at most {largest} if b is that small, or use" if largest else "Use"
            raise ValueError(
                f"convolve: for n = {self.n} and q = {self.q}, engine 'ntt' is exact only up to |b| = {largest}.\n"
                f"{promise} engine 'auto', which is exact for all values."
            )

    def _bound_for(self, b_bits: int) -> int:
        """The largest size that `b_bits` allows."""
        if b_bits > 8:
            return self.q
        top = 1 << (b_bits - 1)
        return (top - 1) // 2 if self.kind == "prime" else top


def fastest(product: Product, a: Tensor, b: Tensor, b_bits: int) -> str:
    """The CUDA engine that "auto" means. It follows `python -m benchmarks engines`."""
    n = product.n
    if n <= 128:  # tensor cores work on at least 256 coefficients
        rows = max(a.size(0), b.size(0))
        if rows >= (4096 if n > 16 else 16384):
            return "dp2a"
        if n <= 64 and rows <= 1024:
            return "int32"
    elif n > 1024:
        keys, rows = sorted((a.size(0), b.size(0)))
        if keys == 1 and 1 << 16 <= rows < 1 << 17 and len(cublas.terms(product, b_bits)) == 1:  # a single GEMM
            return "cublas"
    return "tensor_core"
