"""The stages of ML-KEM and NewHope, and ML-DSA's matrix. A row holds a vector or a matrix, polynomial after polynomial.

The ring is Z_q[x]/(x^n + 1). With q = 3329 and n = 256 it is as FIPS 203 uses it, with a rank k of 2 to 4. With
q = 12289 and n = 512 or 1024 it is as NewHope does, with k = 1; `csrc/core/ntt/jobs.h` says what differs.

For q = 3329, `tensor_core` picks that engine on CUDA, and a product's matrix `a` may be given as its seed rho.
"""

import torch
from torch import Tensor

from torchkem.ops.library import native, result

_CIPHERTEXT_BYTES = {(256, 2): 768, (256, 3): 1088, (256, 4): 1568, (512, 1): 1088, (1024, 1): 2176}  # by n and k
_MOST_MATRICES = 8192  # up to here they are made beside other work, and stay in cache


@native
def sample_uniform(rho: Tensor, k: int, bound: int, n: int = 256, q: int = 3329, columns: int | None = None) -> Tensor:
    """The k x k matrix, row by row, of the candidates from SHAKE128 that are below `bound`. Its time depends on rho.

    The ring of FIPS 204, with q = 8380417 and n = 256, takes any number of columns, and 32 bits for a coefficient.
    """
    return result([rho], k * (columns or k) * n, torch.int16 if q < 1 << 16 else torch.int32)


def matrix_or_seed(rho: Tensor, k: int) -> Tensor:
    """ML-KEM's matrix, for one use. For many keys on a GPU it is rho, which "tensor_core" samples as it goes."""
    return rho if rho.is_cuda and len(rho) > _MOST_MATRICES else sample_uniform(rho, k, 3329)


@native
def sample_cbd(seed: Tensor, eta: int, first: int, count: int, n: int = 256, q: int = 3329) -> Tensor:
    """Binomial noise from SHAKE256, for `count` nonces from `first` on."""
    return result([seed], count * n, torch.int8)


@native
def fields_below(fields: Tensor, bound: int) -> Tensor:
    """Whether every 12-bit field of a row is below `bound`."""
    return result([fields], 1, torch.bool)


@native
def ntt_key_product(
    a: Tensor, s: Tensor, e: Tensor, n: int = 256, q: int = 3329, tensor_core: bool = False, tail: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The encodings of a * NTT(s) + NTT(e), followed for q = 3329 by any 32 bytes of `tail`, and of NTT(s)."""
    size = s.shape[1] // 8 * (12 if q == 3329 else 14)
    return result([a, s, e, tail], size if tail is None else size + 32), result([a, s, e, tail], size)


@native
def ntt_encrypt_product(
    a: Tensor, t_hat: Tensor, y: Tensor, e: Tensor, m: Tensor, n: int = 256, q: int = 3329, tensor_core: bool = False
) -> Tensor:
    """The ciphertext that encodes u = a^T * y + e[:k] and v = t . y + e[k] + m * q/2."""
    return result([a, t_hat, y, e, m], _CIPHERTEXT_BYTES[n, int(y.shape[1]) // n])


@native
def ntt_decrypt_product(s_hat: Tensor, c: Tensor, n: int = 256, q: int = 3329, tensor_core: bool = False) -> Tensor:
    """The message in v - s . u, for the (u, v) in c."""
    return result([s_hat, c], 32)
