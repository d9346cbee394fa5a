"""ML-KEM (FIPS 203), with the standard's names."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import Prepared, Scheme, Sizes

N, Q = 256, 3329
ETA2 = 2

H = ops.sha3_256


def G(*message: Tensor) -> tuple[Tensor, Tensor]:
    first, second = ops.sha3_512(*message).chunk(2, dim=-1)
    return first, second


def J(*message: Tensor) -> Tensor:
    return ops.shake256(*message, size=32)


@dataclass(frozen=True, kw_only=True)
class MlKem(Scheme):
    status = "standard"
    unfit_for_files = None
    cuda_engines = ("tensor_core", "ntt")
    public_key_fault = "a coefficient is not below q (FIPS 203, section 7.2)"
    secret_key_fault = "the hash inside does not match the public key inside (FIPS 203, section 7.3)"

    k: int
    eta1: int
    du: int
    dv: int

    @cached_property
    def sizes(self) -> Sizes:
        k = self.k
        return Sizes(384 * k + 32, 768 * k + 96, 32 * (self.du * k + self.dv), 32, keygen_coins=64, encaps_coins=32)

    @property
    def scratch_bytes(self) -> int:
        matrix, noise = 512 * self.k**2, 256 * (2 * self.k + 1)
        if self._tensor_core:  # a full slice stores matrices only if each serves two rows or more
            matrix //= 2
        return matrix + noise + self.sizes.secret_key + self.sizes.ciphertext + 1024

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        """ML-KEM.KeyGen_internal (Algorithm 16)."""
        ek, (_, _, s_hat, h, z) = self.expand_seed(coins)
        return ek, ops.concat([s_hat, ek, h, z])

    def expand_seed(self, seed: Tensor, for_use: bool = False) -> tuple[Tensor, Prepared]:
        """K-PKE.KeyGen (Algorithm 13): ek, and dk in its prepared form. `for_use` keeps the matrix in that."""
        d, z = seed.split(32, dim=-1)
        rho, sigma = G(d, ops.constant(bytes([self.k]), d))
        rho = ops.declassify(rho, "it goes into ek")
        A_hat = self._matrix(rho, for_use)
        s, e = ops.sample_cbd(sigma, self.eta1, first=0, count=2 * self.k).chunk(2, dim=-1)
        ek, s_hat = ops.ntt_key_product(A_hat, s, e, N, Q, self._tensor_core, tail=rho)
        return ek, (A_hat, ek[:, :-32], s_hat, H(ek), z)

    def encaps(self, key: Prepared, m: Tensor) -> tuple[Tensor, Tensor]:
        """ML-KEM.Encaps_internal (Algorithm 17)."""
        A_hat, t_hat, h = key
        K, r = G(m, h)
        return self._encrypt(A_hat, t_hat, m, r), K

    def decaps(self, key: Prepared, c: Tensor) -> Tensor:
        """ML-KEM.Decaps_internal (Algorithm 18)."""
        A_hat, t_hat, s_hat, h, z = key
        m = ops.ntt_decrypt_product(s_hat, c, N, Q, self._tensor_core)  # K-PKE.Decrypt (Algorithm 15)
        K, r = G(m, h)
        K_reject = J(z, c)
        c_again = self._encrypt(A_hat, t_hat, m, r)
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return ops.select_if_equal(c, c_again, K, K_reject)

    def prepare_public_key(self, ek: Tensor) -> Prepared:
        return *self._expand(ek), H(ek)

    def prepare_secret_key(self, dk: Tensor) -> Prepared:
        s_hat, ek, h, z = self._fields(dk)
        return *self._expand(ek), s_hat, h, z

    def prepare_for_reuse(self, key: Prepared) -> Prepared:
        A_hat, *rest = key
        return ops.sample_uniform(A_hat, self.k, Q) if A_hat.dtype is torch.uint8 else A_hat, *rest

    def is_valid_public_key(self, ek: Tensor) -> Tensor:
        """The modulus check (section 7.2)."""
        return ops.fields_below(ek[:, :-32], Q)

    def is_valid_secret_key(self, dk: Tensor) -> Tensor:
        """The hash check (section 7.3). It reads only the public parts of the key."""
        _, ek, h, _ = self._fields(dk)
        return ops.rows_equal(H(ek), h)

    def _encrypt(self, A_hat: Tensor, t_hat: Tensor, m: Tensor, r: Tensor) -> Tensor:
        """K-PKE.Encrypt (Algorithm 14), from line 9 on."""
        k = self.k
        if self.eta1 == ETA2:  # a small batch then runs all its sponges at once
            y, e1_e2 = ops.sample_cbd(r, ETA2, first=0, count=2 * k + 1).split([N * k, N * (k + 1)], dim=-1)
        else:
            y, e1_e2 = ops.sample_cbd(r, self.eta1, first=0, count=k), ops.sample_cbd(r, ETA2, first=k, count=k + 1)
        return ops.ntt_encrypt_product(A_hat, t_hat, y, e1_e2, m, N, Q, self._tensor_core)

    def _expand(self, ek: Tensor) -> tuple[Tensor, Tensor]:
        """Lines 2 to 8 of Algorithm 14, which depend on the key alone."""
        t_hat, rho = ek[:, :-32], ek[:, -32:]
        return self._matrix(rho), t_hat

    def _matrix(self, rho: Tensor, kept: bool = False) -> Tensor:
        return ops.matrix_or_seed(rho, self.k) if self._tensor_core and not kept else ops.sample_uniform(rho, self.k, Q)

    @property
    def _tensor_core(self) -> bool:
        return self.engine != "ntt"

    def _fields(self, dk: Tensor) -> tuple[Tensor, ...]:
        s_hat, ek, h, z = dk.split([384 * self.k, self.sizes.public_key, 32, 32], dim=-1)
        return s_hat, ops.declassify(ek, "it is the public key"), ops.declassify(h, "it is H(ek)"), z


SCHEMES = ML_KEM_512, ML_KEM_768, ML_KEM_1024 = (
    MlKem(name="ml-kem-512", k=2, eta1=3, du=10, dv=4),
    MlKem(name="ml-kem-768", k=3, eta1=2, du=10, dv=4),
    MlKem(name="ml-kem-1024", k=4, eta1=2, du=11, dv=5),
)
