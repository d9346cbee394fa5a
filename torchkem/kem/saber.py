"""LightSaber, Saber and FireSaber, as submitted to round 3 of NIST's process.

The ring is Z[x]/(x^256 + 1), mod q = 2^13 or p = 2^10. A row holds a vector or a matrix, polynomial after polynomial.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import Prepared, Scheme, Sizes
from torchkem.rings import PolynomialRing

N = 256
LOG_Q, LOG_P = 13, 10
H1 = 1 << (LOG_Q - LOG_P - 1)  # half a step of the rounding from q to p
SECRET_BITS = 4  # a sampled coefficient is at most 5 in size

H = ops.sha3_256


def G(*message: Tensor) -> tuple[Tensor, Tensor]:
    digest = ops.sha3_512(*message)
    return digest[:, :32], digest[:, 32:]


@dataclass(frozen=True, kw_only=True)
class Saber(Scheme):
    status = "research"
    unfit_for_files = None
    cuda_engines = PolynomialRing.ENGINES

    rank: int
    mu: int
    log_t: int

    @cached_property
    def ring(self) -> PolynomialRing:
        """Mod q, which p divides."""
        return PolynomialRing(N, 1 << LOG_Q, self.engine, "negacyclic")

    @cached_property
    def sizes(self) -> Sizes:
        b, s = self._bytes(LOG_P), self._bytes(LOG_Q)
        return Sizes(b + 32, s + b + 96, b + 32 * self.log_t, 32, keygen_coins=96, encaps_coins=32)

    @property
    def scratch_bytes(self) -> int:
        matrix, vector = 2 * N * self.rank**2, 2 * N * self.rank
        return matrix + 4 * vector + self.sizes.ciphertext

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        """Saber.KEM.KeyGen and Saber.PKE.KeyGen."""
        d, sigma, z = coins.split(32, dim=-1)
        rho = ops.shake128(d, size=32)
        s = self._secret(sigma)
        pk = self._rounded_product(self._matrix(rho), s, transposed=True, tail=rho)
        return pk, ops.concat([ops.pack_bits(s, self.rank * N, LOG_Q), pk, H(pk), z])

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        """Saber.KEM.Encaps."""
        A, b, h = key
        m = H(coins)
        K, r = G(m, h)
        c = self._encrypt(A, b, m, r)
        return c, H(K, H(c))

    def decaps(self, key: Prepared, c: Tensor) -> Tensor:
        """Saber.KEM.Decaps."""
        A, b, s, h, z = key
        c_hash = H(c)  # first, since it needs no views and so starts a GPU soonest
        m = self._decrypt(s, c)
        K, r = G(m, h)
        c_again = self._encrypt(A, b, m, r)
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return H(ops.select_if_equal(c, c_again, K, z), c_hash)

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return *self._expand(pk), H(pk)

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        s, pk, h, z = sk.split([self._bytes(LOG_Q), self.sizes.public_key, 32, 32], dim=-1)
        return *self._expand(pk), ops.unpack_bits(s, self.rank * N, LOG_Q), h, z

    def _encrypt(self, A: Tensor, b: Tensor, m: Tensor, r: Tensor) -> Tensor:
        """Saber.PKE.Enc, with the key already expanded."""
        s = self._secret(r)
        v = self.ring.multiply(b, s, SECRET_BITS, depth=self.rank)
        c_m = ops.pack_bits(v, N, self.log_t, offset=H1, shift=LOG_P - self.log_t, less=m, less_bits=1)
        return self._rounded_product(A, s, transposed=False, tail=c_m)

    def _decrypt(self, s: Tensor, c: Tensor) -> Tensor:
        """Saber.PKE.Dec. Nothing checks a secret key, so s may be any 13-bit values, and its product has no bound."""
        b, c_m = c.split([self._bytes(LOG_P), 32 * self.log_t], dim=-1)
        v = self.ring.multiply(ops.unpack_bits(b, self.rank * N, LOG_P), s, depth=self.rank)
        h2 = (1 << (LOG_P - 2)) - (1 << (LOG_P - self.log_t - 1)) + H1
        return ops.pack_bits(v, N, 1, offset=h2, shift=LOG_P - 1, less=c_m, less_bits=self.log_t)

    def _rounded_product(self, A: Tensor, s: Tensor, transposed: bool, tail: Tensor) -> Tensor:
        """A * s, rounded from q to p and packed, and then `tail`."""
        product = self.ring.multiply(A, s, SECRET_BITS, height=self.rank, depth=self.rank, transposed=transposed)
        return ops.pack_bits(product, self.rank * N, LOG_P, offset=H1, shift=LOG_Q - LOG_P, tail=tail)

    def _expand(self, pk: Tensor) -> tuple[Tensor, Tensor]:
        b, rho = pk[:, :-32], pk[:, -32:]
        return self._matrix(rho), ops.unpack_bits(b, self.rank * N, LOG_P)

    def _matrix(self, rho: Tensor) -> Tensor:
        return ops.sample_fields(rho, self.rank**2 * N, LOG_Q, binomial=False)

    def _secret(self, seed: Tensor) -> Tensor:
        return ops.sample_fields(seed, self.rank * N, self.mu, binomial=True)

    def _bytes(self, bits: int) -> int:
        """The length of a vector with fields of so many bits."""
        return self.rank * N * bits // 8


SCHEMES = (
    Saber(name="lightsaber", rank=2, mu=10, log_t=3),
    Saber(name="saber", rank=3, mu=8, log_t=4),
    Saber(name="firesaber", rank=4, mu=6, log_t=6),
)
