"""NewHope's two KEMs, in the last version from round 2 of NIST's process: the one with domain bytes.

The ring is Z_12289[x]/(x^n + 1). Keys, and the first part of a ciphertext, are in the NTT domain.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import SINGLE_USE, Prepared, Scheme, Sizes

Q = 12289
ETA = 8


def XOF(domain: int, *message: Tensor, parts: int) -> tuple[Tensor, ...]:
    """SHAKE256 of a domain byte and the message, in parts of 32 bytes."""
    prefix = ops.constant(bytes([domain]), message[0])
    return ops.shake256(prefix, *message, size=32 * parts).split(32, dim=-1)


def H(*message: Tensor) -> Tensor:
    return ops.shake256(*message, size=32)


@dataclass(frozen=True, kw_only=True)
class NewHope(Scheme):
    """The inner encryption, which both KEMs use."""

    status = "research"
    cuda_engines = ("ntt",)

    n: int

    @property
    def scratch_bytes(self) -> int:
        a_hat, noise = 2 * self.n, 3 * self.n
        return a_hat + noise + 2 * self.sizes.public_key + self.sizes.secret_key + 3 * self.sizes.ciphertext

    def _generate(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """NewHope-CPA-PKE.Gen."""
        rho, sigma = XOF(0x01, d, parts=2)
        rho = ops.declassify(rho, "it goes into the public key")
        s, e = self._noise(sigma, count=2).chunk(2, dim=-1)
        b_hat, s_hat = ops.ntt_key_product(self._uniform(rho), s, e, self.n, Q)
        return ops.concat([b_hat, rho]), s_hat

    def _encrypt(self, a_hat: Tensor, b_hat: Tensor, m: Tensor, r: Tensor) -> Tensor:
        """NewHope-CPA-PKE.Encrypt, with the key already expanded."""
        t, e1_e2 = self._noise(r, count=3).split([self.n, 2 * self.n], dim=-1)
        return ops.ntt_encrypt_product(a_hat, b_hat, t, e1_e2, m, self.n, Q)

    def _decrypt(self, s_hat: Tensor, c: Tensor) -> Tensor:
        """NewHope-CPA-PKE.Decrypt."""
        return ops.ntt_decrypt_product(s_hat, c, self.n, Q)

    def _expand(self, pk: Tensor) -> tuple[Tensor, Tensor]:
        b_hat, rho = pk[:, :-32], pk[:, -32:]
        return self._uniform(rho), b_hat

    def _uniform(self, rho: Tensor) -> Tensor:
        return ops.sample_uniform(rho, k=1, bound=5 * Q, n=self.n, q=Q)

    def _noise(self, seed: Tensor, count: int) -> Tensor:
        return ops.sample_cbd(seed, ETA, first=0, count=count, n=self.n, q=Q)

    def _bytes(self, bits: int) -> int:
        """The length of a polynomial with fields of so many bits."""
        return self.n * bits // 8


@dataclass(frozen=True, kw_only=True)
class NewHopeCpa(NewHope):
    """NewHope-CPA-KEM. It rejects nothing, so a key must serve one ciphertext only."""

    unfit_for_files = SINGLE_USE

    @cached_property
    def sizes(self) -> Sizes:
        P, C = self._bytes(14), self._bytes(3)
        return Sizes(P + 32, P, P + C, 32, keygen_coins=32, encaps_coins=32)

    def keygen(self, d: Tensor) -> tuple[Tensor, Tensor]:
        return self._generate(d)

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        a_hat, b_hat = key
        m, r = XOF(0x02, coins, parts=2)
        return self._encrypt(a_hat, b_hat, m, r), H(m)

    def decaps(self, key: Prepared, c: Tensor) -> Tensor:
        (s_hat,) = key
        return H(self._decrypt(s_hat, c))

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return self._expand(pk)

    def prepare_secret_key(self, s_hat: Tensor) -> Prepared:
        return (s_hat,)


@dataclass(frozen=True, kw_only=True)
class NewHopeCca(NewHope):
    """NewHope-CCA-KEM."""

    @cached_property
    def sizes(self) -> Sizes:
        P, C = self._bytes(14), self._bytes(3)
        return Sizes(P + 32, 2 * P + 96, P + C + 32, 32, keygen_coins=64, encaps_coins=32)

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        d, z = coins.split(32, dim=-1)
        pk, s_hat = self._generate(d)
        return pk, ops.concat([s_hat, pk, H(pk), z])

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        a_hat, b_hat, h = key
        (m,) = XOF(0x04, coins, parts=1)
        K, c = self._derive(a_hat, b_hat, h, m)
        return c, H(K, H(c))

    def decaps(self, key: Prepared, c: Tensor) -> Tensor:
        a_hat, b_hat, s_hat, h, z = key
        K, c_again = self._derive(a_hat, b_hat, h, self._decrypt(s_hat, c[:, :-32]))
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return H(ops.select_if_equal(c, c_again, K, z), H(c))

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return *self._expand(pk), H(pk)

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        s_hat, pk, h, z = sk.split([self._bytes(14), self.sizes.public_key, 32, 32], dim=-1)
        return *self._expand(ops.declassify(pk, "it is the public key")), s_hat, h, z

    def _derive(self, a_hat: Tensor, b_hat: Tensor, h: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
        """The key and the ciphertext that a message gives."""
        K, r, tau = XOF(0x08, m, h, parts=3)
        return K, ops.concat([self._encrypt(a_hat, b_hat, m, r), tau])


SCHEMES = (
    NewHopeCca(name="newhope-512", n=512),
    NewHopeCca(name="newhope-1024", n=1024),
    NewHopeCpa(name="newhope-512-cpa", n=512),
    NewHopeCpa(name="newhope-1024-cpa", n=1024),
)
