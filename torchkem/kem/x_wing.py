"""X-Wing (draft-connolly-cfrg-xwing-kem-10): ML-KEM-768 and X25519, secure if either is."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from torchkem import ops
from torchkem.kem.ml_kem import ML_KEM_768, MlKem
from torchkem.kem.scheme import Prepared, Scheme, Sizes

X_WING = "x-wing"
LABEL = b"\\.//^\\"
MOST_TABLES = 256  # for one module. More would be slow to build on a CPU, and would not stay in cache.


def combine(ss_M: Tensor, ss_X: Tensor, ct_X: Tensor, pk_X: Tensor) -> Tensor:
    return ops.sha3_256(ss_M, ss_X, ct_X, pk_X, ops.constant(LABEL, ss_M))


@dataclass(frozen=True, kw_only=True)
class XWing(Scheme):
    status = "draft"
    unfit_for_files = None
    cuda_engines = ML_KEM_768.cuda_engines
    public_key_fault = ML_KEM_768.public_key_fault

    @property
    def title(self) -> str:
        return "X-Wing"

    @cached_property
    def ml_kem(self) -> MlKem:
        return replace(ML_KEM_768, engine=self.engine)

    @property
    def sizes(self) -> Sizes:
        return Sizes(1216, 32, 1120, 32, keygen_coins=32, encaps_coins=64)

    @property
    def scratch_bytes(self) -> int:
        return self.ml_kem.scratch_bytes + 4608  # a secret key keeps its matrix

    def keygen(self, sk: Tensor) -> tuple[Tensor, Tensor]:
        pk_M, _, _, pk_X = self._expand(sk)
        return ops.concat([pk_M, pk_X]), ops.concat([sk])

    def encaps(self, key: Prepared, eseed: Tensor) -> tuple[Tensor, Tensor]:
        *key_M, point = key
        m, ek_X = eseed.split(32, dim=-1)
        ct_M, ss_M = self.ml_kem.encaps(key_M, m)
        ct_X, ss_X, pk_X = ops.x25519_base(ek_X), ops.x25519(ek_X, point), point[:, :32]
        return ops.concat([ct_M, ct_X]), combine(ss_M, ss_X, ct_X, pk_X)

    def decaps(self, key: Prepared, ct: Tensor) -> Tensor:
        *key_M, sk_X, pk_X = key
        ct_M, ct_X = ct[:, :-32], ct[:, -32:]
        return combine(self.ml_kem.decaps(key_M, ct_M), ops.x25519(sk_X, ct_X), ct_X, pk_X)

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return *self.ml_kem.prepare_public_key(pk[:, :-32]), pk[:, -32:]

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        _, key_M, sk_X, pk_X = self._expand(sk, for_use=True)
        return *key_M, sk_X, pk_X

    def prepare_for_reuse(self, key: Prepared) -> Prepared:
        *rest, pk_X = self.ml_kem.prepare_for_reuse(key)
        is_public = len(rest) == 3  # decaps only hashes the point
        return *rest, ops.x25519_prepare(pk_X) if is_public and len(pk_X) <= MOST_TABLES else pk_X

    def is_valid_public_key(self, pk: Tensor) -> Tensor:
        return self.ml_kem.is_valid_public_key(pk[:, :-32])

    def _expand(self, sk: Tensor, for_use: bool = False) -> tuple[Tensor, Prepared, Tensor, Tensor]:
        """expandDecapsulationKey: pk_M, sk_M, sk_X and pk_X."""
        seed_M, sk_X = ops.shake256(sk, size=96).split([64, 32], dim=-1)
        return *self.ml_kem.expand_seed(seed_M, for_use), sk_X, ops.x25519_base(sk_X)


SCHEMES = (XWing(name=X_WING),)
