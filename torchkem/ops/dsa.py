"""The stages of ML-DSA, with the names of FIPS 204. `k` names the parameter set, and `csrc/core/dsa/jobs.h` says more.

A transform is int32 in [0, q), and a row holds a vector or a matrix of them, polynomial after polynomial.
"""

import torch
from torch import Tensor

from torchkem.ops.library import native, result

# By k.
_SECRETS_BYTES = {4: 768, 6: 1408, 8: 1440}
_SIGNATURE_BYTES = {4: 2420, 6: 3309, 8: 4627}
_W1_BYTES = {4: 768, 6: 768, 8: 1024}


@native
def sample_secrets(seed: Tensor, k: int) -> Tensor:
    """ExpandS: s1 and s2, encoded as in a secret key. Its time shows which half-bytes it drops."""
    return result([seed], _SECRETS_BYTES[k])


@native
def sample_challenge(digest: Tensor, tau: int) -> Tensor:
    """NTT(SampleInBall(digest)). Its time depends on the digest."""
    return result([digest], 256, torch.int32)


@native
def transform_fields(fields: Tensor, bits: int, base: int, step: int, paired: bool = False) -> Tensor:
    """NTT(base + step * each field). With `paired`, two small polynomials share each transform."""
    count = fields.shape[1] // (32 * bits)
    return result([fields], 256 * ((count + 1) // 2 if paired else count), torch.int32)


@native
def dsa_key_product(a: Tensor, secrets: Tensor, rho: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """pkEncode(rho, t1) and the encoding of t0, where (t1, t0) = Power2Round(NTT^-1(a * NTT(s1)) + s2)."""
    return result([a, secrets, rho], 32 + 320 * k), result([a, secrets, rho], 416 * k)


@native
def dsa_sign_loop(
    a: Tensor, s1_hat: Tensor, s2_hat: Tensor, t0_hat: Tensor, mu: Tensor, seed: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """The signature of the lowest attempt that passes, and whether one did. s1_hat and s2_hat are paired."""
    operands = [a, s1_hat, s2_hat, t0_hat, mu, seed]
    return result(operands, _SIGNATURE_BYTES[k]), result(operands, 1, torch.bool)


@native
def dsa_recover(a: Tensor, t1_hat: Tensor, c_hat: Tensor, signature: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """w1Encode(UseHint(h, NTT^-1(a * NTT(z) + c_hat * t1_hat))), and whether the signature's z and h are allowed."""
    operands = [a, t1_hat, c_hat, signature]
    return result(operands, _W1_BYTES[k]), result(operands, 1, torch.bool)
