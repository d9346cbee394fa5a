"""ML-DSA (FIPS 204), with the standard's names.

Every tensor is [rows, width]. A prepared key may have fewer rows, each serving a group of the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from torchkem import ops
from torchkem.batch.running import Prepared

N, Q, D = 256, 8380417, 13
T1_BITS = 10
MAX_CONTEXT_BYTES = 255

H = ops.shake256


class Sizes(NamedTuple):
    """Lengths in bytes."""

    public_key: int
    secret_key: int
    signature: int
    keygen_coins: int = 32
    sign_coins: int = 32
    mu: int = 64


def message_representative(tr: Tensor, M: Tensor, lengths: Tensor | None, ctx: bytes) -> Tensor:
    """mu, from line 10 of Algorithm 2 and line 6 of Algorithm 7. A verifier computes the same."""
    return H(tr, ops.constant(bytes([0, len(ctx)]) + ctx, M), M, size=64, lengths=lengths)


@dataclass(frozen=True, kw_only=True)
class MlDsa:
    """The ops know gamma1, gamma2, beta and omega by k. They are in `csrc/core/dsa/sets.h`."""

    name: str
    sizes: Sizes
    k: int
    l: int  # noqa: E741
    eta: int
    tau: int
    collision_strength: int  # lambda

    engine = "auto"  # there is no other

    @property
    def title(self) -> str:
        return self.name.upper()

    @property
    def scratch_bytes(self) -> int:
        """The most memory that a step holds for each key: the matrix, two vectors of transforms, and a copy."""
        return 4 * N * self.k * (self.l + 2) + self.sizes.secret_key

    def keygen(self, xi: Tensor) -> tuple[Tensor, Tensor]:
        """ML-DSA.KeyGen_internal (Algorithm 6)."""
        rho, rho_prime, K = H(xi, ops.constant(bytes([self.k, self.l]), xi), size=128).split([32, 64, 32], dim=-1)
        s1_s2 = ops.sample_secrets(rho_prime, self.k)  # ExpandS
        return self._key_pair(ops.declassify(rho, "it goes into pk"), K, s1_s2)

    def sign(self, key: Prepared, mu: Tensor, rnd: Tensor) -> tuple[Tensor, Tensor]:
        """ML-DSA.Sign_internal (Algorithm 7) from line 7 on: the signature, and whether the loop found one.

        The loop is one op, so that no mask and no failed attempt reaches Python. For kappa = 0, l, 2l, ... it does:

            y = ExpandMask(rho'', kappa)
            w = NTT^-1(A_hat * NTT(y))
            c~ = H(mu || w1Encode(HighBits(w)))
            c = SampleInBall(c~)
            r0 = LowBits(w - c * s2)                       # again if |r0| >= gamma2 - beta
            z = y + c * s1                                 # again if |z| >= gamma1 - beta
            h = MakeHint(-c * t0, w - c * s2 + c * t0)     # again if |c * t0| >= gamma2, or h has over omega ones
            return sigEncode(c~, z, h)
        """
        _, K, A_hat, s1_hat, s2_hat, t0_hat = key
        rho_prime_prime = H(K, rnd, mu, size=64)
        return ops.dsa_sign_loop(A_hat, s1_hat, s2_hat, t0_hat, mu, rho_prime_prime, self.k)

    def verify(self, key: Prepared, mu: Tensor, sigma: Tensor) -> Tensor:
        """ML-DSA.Verify_internal (Algorithm 8) from line 8 on: bool [rows, 1]."""
        _, A_hat, minus_t1_hat = key
        # A copy, since c~ is used twice, and a sender who changed it in between could forge a signature.
        c_tilde = ops.concat([sigma[:, : self.collision_strength // 4]])
        c_hat = ops.sample_challenge(c_tilde, self.tau)
        # w1 = UseHint(h, NTT^-1(A_hat * NTT(z) - c_hat * NTT(t1 * 2^d))), if h decodes and |z| < gamma1 - beta.
        w1, well_formed = ops.dsa_recover(A_hat, minus_t1_hat, c_hat, sigma, self.k)
        return ops.rows_equal(c_tilde, H(mu, w1, size=self.collision_strength // 4), also=well_formed)

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        """Lines 1 to 5 of Algorithm 7, which depend on the key alone. Both prepared keys start with tr."""
        rho, K, tr, s1_s2, t0 = self._decode(sk)
        s1_hat, s2_hat = (
            ops.transform_fields(s, self._eta_bits, base=self.eta, step=-1, paired=True)
            for s in s1_s2.split([32 * self._eta_bits * count for count in (self.l, self.k)], dim=-1)
        )
        return tr, K, self._expand_a(rho), s1_hat, s2_hat, ops.transform_fields(t0, D, base=1 << (D - 1), step=-1)

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        """The lines of Algorithm 8 that depend on the key alone."""
        rho, t1 = pk[:, :32], pk[:, 32:]
        return H(pk, size=64), self._expand_a(rho), ops.transform_fields(t1, T1_BITS, base=0, step=-(1 << D))

    def check_secret_key(self, sk: Tensor) -> tuple[Tensor, Tensor]:
        """The public key that s1 and s2 give, and whether they are within eta and give this t0 and tr too."""
        rho, K, _, s1_s2, _ = self._decode(sk)
        pk, sk_again = self._key_pair(rho, K, s1_s2)
        fields = ops.unpack_bits(s1_s2, N * (self.l + self.k), self._eta_bits)
        # Sums look at every value, where `any` may stop at the first.
        faults = (fields > 2 * self.eta).sum(-1, keepdim=True) + (sk_again ^ sk).sum(-1, keepdim=True)
        return pk, ops.declassify(faults == 0, "it is true of every key that keygen gives")

    def _key_pair(self, rho: Tensor, K: Tensor, s1_s2: Tensor) -> tuple[Tensor, Tensor]:
        """Algorithm 6 from its secrets on."""
        # t = NTT^-1(A_hat * NTT(s1)) + s2; (t1, t0) = Power2Round(t); pk = pkEncode(rho, t1)
        pk, t0 = ops.dsa_key_product(self._expand_a(rho), s1_s2, rho, self.k)
        tr = H(pk, size=64)
        return pk, ops.concat([rho, K, tr, s1_s2, t0])  # skEncode

    def _decode(self, sk: Tensor) -> tuple[Tensor, ...]:
        """skDecode (Algorithm 25), with the polynomials still packed."""
        rho, *rest = sk.split([32, 32, 64, 32 * self._eta_bits * (self.l + self.k), 32 * D * self.k], dim=-1)
        return ops.declassify(rho, "it is in pk"), *rest

    def _expand_a(self, rho: Tensor) -> Tensor:
        """ExpandA (Algorithm 32)."""
        return ops.sample_uniform(rho, self.k, Q, N, Q, columns=self.l)

    @property
    def _eta_bits(self) -> int:
        return 3 if self.eta == 2 else 4


SCHEMES = (
    MlDsa(name="ml-dsa-44", sizes=Sizes(1312, 2560, 2420), k=4, l=4, eta=2, tau=39, collision_strength=128),
    MlDsa(name="ml-dsa-65", sizes=Sizes(1952, 4032, 3309), k=6, l=5, eta=4, tau=49, collision_strength=192),
    MlDsa(name="ml-dsa-87", sizes=Sizes(2592, 4896, 4627), k=8, l=7, eta=2, tau=60, collision_strength=256),
)
