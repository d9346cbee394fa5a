"""ML-DSA's cases for the GPU's counters, in which two secrets agree on all that the kernels may show of them."""

import functools
import hashlib
import itertools

import torch
from reference import ml_dsa
from reference.bits import pack
from support import rows

from torchkem import ops
from torchkem.dsa.checks import find

FIRST_ROUND = 16  # the attempts that a GPU makes at once for a lone row
TESTS = ("r0", "z", "ct0", "hints")  # in the kernels' order
MU = bytes(64)


def twins(candidates):
    """Of (what is public, secret) pairs, the first two secrets with the same public part."""
    seen = {}
    for public, secret in candidates:
        if public in seen:
            return {"one": seen[public], "two": secret}
        seen[public] = secret


@functools.cache
def signers(name, other_masks):
    """Each has its own s1, s2 and t0. Their challenges are the same, since either their masks are, or else A is 0."""
    plain = ml_dsa.SETS[name]
    A_hat = ml_dsa.matrix(bytes(32), plain.k, plain.columns) * (not other_masks)

    def candidates():
        for number in itertools.count():
            seed = hashlib.sha256(str(number).encode()).digest()
            sk, rnd = bytes(128) + plain.keygen(seed)[1][128:], seed if other_masks else bytes(32)
            attempts = itertools.islice(plain.attempts(sk, MU, rnd, A_hat), FIRST_ROUND)
            ends = tuple(next((test for test in TESTS if test in failed), None) for failed, _ in attempts)
            if None in ends:
                yield ends, (sk, rnd, A_hat)

    return twins(candidates())


def sign(name, other_masks, secret, device):
    sk, rnd, A_hat = signers(name, other_masks)[secret.label]
    scheme, (sk, mu, rnd) = find(name), (rows([one], device) for one in (sk, MU, rnd))
    A_hat = torch.tensor(A_hat, dtype=torch.int32, device=device).view(1, -1)

    def call():
        tr, K, _, *transforms = scheme.prepare_secret_key(sk)
        return scheme.sign((tr, K, A_hat, *transforms), mu, rnd)

    return call


def keygen(name, secret, device):
    """From the secrets on. Which half-bytes their sampler drops is public, and no two seeds agree on that."""
    plain, scheme = ml_dsa.SETS[name], find(name)
    secrets = [plain.secrets(seed.tobytes()) for seed in secret(3, 64).cpu().numpy()]
    s1_s2, K = rows([pack(plain.eta - one, plain.eta_bits) for one in secrets], device), secret(3, 32)
    rho = ops.constant(bytes(32), K)
    return lambda: scheme._key_pair(rho, K, s1_s2)


def cases(name):
    return {
        "keygen": functools.partial(keygen, name),
        "sign with other keys": functools.partial(sign, name, False),
        "sign with other keys and masks": functools.partial(sign, name, True),
    }
