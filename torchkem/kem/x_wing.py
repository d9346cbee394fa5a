"""X-Wing (draft-connolly-cfrg-xwing-kem-10): ML-KEM-768 and X25519, secure if either is."""

from dataclasses import dataclass

from torch import Tensor

from torchkem import ops
from torchkem.kem.ml_kem import ML_KEM_768
from torchkem.kem.scheme import Prepared, Scheme, Sizes

LABEL = b"\\.//^\\"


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

    @property
    def sizes(self) -> Sizes:
        return Sizes(1216, 32, 1120, 32, keygen_coins=32, encaps_coins=64)

    @property
    def scratch_bytes(self) -> int:
        return ML_KEM_768.scratch_bytes

    def keygen(self, sk: Tensor) -> tuple[Tensor, Tensor]:
        seed_M, sk_X = self._expand(sk)
        pk_M, _ = ML_KEM_768.expand_seed(seed_M)
        return ops.concat([pk_M, ops.x25519_base(sk_X)]), ops.concat([sk])

    def encaps(self, key: Prepared, eseed: Tensor) -> tuple[Tensor, Tensor]:
        *key_M, pk_X = key
        m, ek_X = eseed.split(32, dim=-1)
        ct_M, ss_M = ML_KEM_768.encaps(key_M, m)
        ct_X, ss_X = ops.x25519_base(ek_X), ops.x25519(ek_X, pk_X)
        return ops.concat([ct_M, ct_X]), combine(ss_M, ss_X, ct_X, pk_X)

    def decaps(self, key: Prepared, ct: Tensor) -> Tensor:
        *key_M, sk_X, pk_X = key
        ct_M, ct_X = ct[:, :-32], ct[:, -32:]
        return combine(ML_KEM_768.decaps(key_M, ct_M), ops.x25519(sk_X, ct_X), ct_X, pk_X)

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        return *ML_KEM_768.prepare_public_key(pk[:, :-32]), pk[:, -32:]

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        seed_M, sk_X = self._expand(sk)
        _, key_M = ML_KEM_768.expand_seed(seed_M)
        return *key_M, sk_X, ops.x25519_base(sk_X)

    def is_valid_public_key(self, pk: Tensor) -> Tensor:
        return ML_KEM_768.is_valid_public_key(pk[:, :-32])

    def _expand(self, sk: Tensor) -> tuple[Tensor, Tensor]:
        expanded = ops.shake256(sk, size=96)
        return expanded[:, :64], expanded[:, 64:]


SCHEMES = (XWing(name="x-wing"),)
