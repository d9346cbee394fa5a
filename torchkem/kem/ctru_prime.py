"""CTRU-Prime: an NTRU KEM over the field Z_q[x]/(x^n - x - 1). A ciphertext is a rounded product plus an E8 codeword.

Keys, ciphertexts and accepted secrets are those of the designers' code. Rejection secrets are those of their paper:
the code keeps seven bits in each byte of the secret that it should reject, which gives away what was decrypted.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import Prepared, Scheme, Sizes
from torchkem.rings import PolynomialRing

ID_BYTES = 33  # a public key is named by its first bytes, not by a hash
F_BITS = 4  # of each coefficient in a secret key


@dataclass(frozen=True, kw_only=True)
class CtruPrime(Scheme):
    status = "research"
    cuda_engines = ("tensor_core", "ntt", "cublas", "dp2a", "int32")

    n: int
    q: int
    log_q2: int
    eta: int

    @property
    def title(self) -> str:
        return f"CTRU-Prime-{self.n}"

    @cached_property
    def ring(self) -> PolynomialRing:
        return PolynomialRing(self.n, self.q, self.engine, "prime")

    @cached_property
    def ciphertext_ring(self) -> PolynomialRing:
        return PolynomialRing(self.n, 1 << self.log_q2, self.engine, "prime")

    @cached_property
    def sizes(self) -> Sizes:
        pk = ops.mixed_radix_bytes(self.n, self.q)
        return Sizes(pk, self._bytes(F_BITS) + pk + 32, self._bytes(self.log_q2), 32, keygen_coins=64, encaps_coins=32)

    @property
    def scratch_bytes(self) -> int:
        return 6 * 2 * ops.padded(self.n) + self.sizes.secret_key + 3 * self.sizes.ciphertext

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        seed, z = coins.split(32, dim=-1)
        f = ops.linear((2, self._cbd(seed)), constant=1)  # never 0, so it has an inverse
        g = self._cbd(seed, skip=self._bytes(2 * self.eta))
        h = self._times_sampled(ops.invert_prime(f, self.n, self.q), g)
        pk = ops.pack_mixed_radix(h, self.n, self.q)
        return pk, ops.concat([ops.pack_bits(self._mirrored(f), self.n, F_BITS), pk, z])

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        h, key_id = key
        m = ops.shake256(coins, size=ops.padded(self.n // 16))[:, : self.n // 16]  # a sponge gives whole words
        return self._derive(h, key_id, m)

    def decaps(self, key: Prepared, ct: Tensor) -> Tensor:
        h, key_id, f, z = key
        ct_again, K = self._derive(h, key_id, self._decrypt(f, ct))
        K_reject = ops.sha3_512(key_id, z, ct)[:, :32]
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return ops.select_if_equal(ct, ct_again, K, K_reject)

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return ops.unpack_mixed_radix(pk, self.n, self.q), pk[:, :ID_BYTES]

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        f, pk, z = sk.split([self._bytes(F_BITS), self.sizes.public_key, 32], dim=-1)
        return *self.prepare_public_key(pk), self._mirrored(ops.unpack_bits(f, self.n, F_BITS)), z

    def _derive(self, h: Tensor, key_id: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
        """The ciphertext and the secret that belong to m."""
        K, rho = ops.sha3_512(key_id, m).split(32, dim=-1)
        sigma = self._times_sampled(h, self._cbd(rho))
        c = ops.encode_e8(sigma, m, self.n, self.q, self.log_q2)
        return ops.pack_bits(c, self.n, self.log_q2), K

    def _decrypt(self, f: Tensor, ct: Tensor) -> Tensor:
        """Nothing checks a secret key, so the bound on f is that of any field, not of a sampled one."""
        ring, bound = self.ciphertext_ring, (1 << F_BITS) - 1 - self._f_offset
        v = ring.multiply(ops.unpack_bits(ct, self.n, self.log_q2), f, ring.bits_for(bound))
        return ops.decode_e8(v, self.n, self.log_q2)

    def _cbd(self, seed: Tensor, skip: int = 0) -> Tensor:
        return ops.sample_fields(seed, self.n, 2 * self.eta, binomial=True, shake=256, skip=skip)

    def _times_sampled(self, a: Tensor, sampled: Tensor) -> Tensor:
        return self.ring.multiply(a, sampled, self.ring.bits_for(self.eta))

    def _mirrored(self, f: Tensor) -> Tensor:
        """From f to the fields of a secret key, or back."""
        return ops.linear((-1, f), offset=self._f_offset)

    def _bytes(self, bits: int) -> int:
        """The length of n fields of so many bits."""
        return -(-self.n * bits // 8)

    @property
    def _f_offset(self) -> int:
        """A secret key holds this less each coefficient of f."""
        return 2 * self.eta + 1


SCHEMES = (
    CtruPrime(name="ctru-prime-653", n=653, q=4621, log_q2=11, eta=3),
    CtruPrime(name="ctru-prime-761", n=761, q=4591, log_q2=10, eta=2),
    CtruPrime(name="ctru-prime-1277", n=1277, q=7879, log_q2=10, eta=2),
)
