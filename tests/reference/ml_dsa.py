"""FIPS 204, a step at a time. The NTT is evaluated from its definition, as a matrix."""

import functools
import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from reference.bits import pack, unpack

Q = 8380417
ROOTS = [pow(1753, 2 * int(f"{i:08b}"[::-1], 2) + 1, Q) for i in range(256)]
FORWARD = np.array([[pow(root, j, Q) for root in ROOTS] for j in range(256)])
INVERSE = np.array([[pow(root, -j, Q) * 8347681 % Q for j in range(256)] for root in ROOTS])


def H(data, size):
    return hashlib.shake_256(data).digest(size)


def ntt(f, matrix=FORWARD):
    return f % Q @ matrix % Q


def centred(x, modulus=Q):
    """mod± of the standard."""
    x = x % modulus
    return x - modulus * (x > modulus // 2)


def norm(x):
    return np.abs(centred(x)).max()


def product(A_hat, v):
    return ntt((A_hat * ntt(v)).sum(axis=1), INVERSE)


def times(c, v):
    return centred(ntt(ntt(c) * ntt(v), INVERSE))


def polys(data, bits):
    return unpack(data, bits).reshape(-1, 256)


@functools.lru_cache(64)
def matrix(rho, k, columns, bound=Q):
    def entry(i, j):
        stream = hashlib.shake_128(rho + bytes([j, i])).digest(3 * 400 * Q // bound // 3 * 3)
        candidates = unpack(stream, 24) & (1 << 23) - 1
        return candidates[candidates < bound][:256]

    return np.array([[entry(i, j) for j in range(columns)] for i in range(k)])


def ball(digest, tau):
    stream = H(digest, 4096)
    signs, places, c = int.from_bytes(stream[:8], "little"), iter(stream[8:]), np.zeros(256, np.int64)
    for n, i in enumerate(range(256 - tau, 256)):
        j = next(place for place in places if place <= i)
        c[i], c[j] = c[j], (-1) ** (signs >> n & 1)
    return c


def mu_of(tr, message, context=b""):
    return H(tr + bytes([0, len(context)]) + context + message, 64)


class Set(NamedTuple):
    k: int
    columns: int
    eta: int
    tau: int
    gamma1: int
    gamma2: int
    omega: int
    digest_bytes: int

    beta = property(lambda self: self.tau * self.eta)
    highs = property(lambda self: (Q - 1) // (2 * self.gamma2))
    eta_bits = property(lambda self: (2 * self.eta).bit_length())
    z_bits = property(lambda self: self.gamma1.bit_length())
    w1_bits = property(lambda self: (self.highs - 1).bit_length())

    def secrets(self, seed):
        def small(number):
            halves = unpack(H(seed + number.to_bytes(2, "little"), 1024), 4)
            return (2 - halves[halves < 15] % 5 if self.eta == 2 else 4 - halves[halves < 9])[:256]

        return np.array([small(number) for number in range(self.columns + self.k)])

    def decompose(self, r):
        low = centred(r % Q, 2 * self.gamma2)
        wraps = r % Q - low == Q - 1
        return np.where(wraps, 0, (r % Q - low) // (2 * self.gamma2)), low - wraps

    def keygen(self, seed):
        expanded = H(seed + bytes([self.k, self.columns]), 128)
        return self.key_pair(expanded[:32], expanded[96:], self.secrets(expanded[32:96]))

    def key_pair(self, rho, K, s, A_hat=None):
        A_hat = matrix(rho, self.k, self.columns) if A_hat is None else A_hat
        t = (product(A_hat, s[: self.columns]) + s[self.columns :]) % Q
        t0 = centred(t, 1 << 13)
        pk = rho + pack((t - t0) >> 13, 10)
        return pk, rho + K + H(pk, 64) + pack(self.eta - s, self.eta_bits) + pack(4096 - t0, 13)

    def attempts(self, sk, mu, rnd, A_hat=None):
        """For each, the names of the tests that it fails, and its signature if there are none."""
        A_hat = matrix(sk[:32], self.k, self.columns) if A_hat is None else A_hat
        s1, s2 = np.split(self.eta - polys(sk[128 : -416 * self.k], self.eta_bits), [self.columns])
        t0, seed = 4096 - polys(sk[-416 * self.k :], 13), H(sk[32:64] + rnd + mu, 64)
        for kappa in itertools.count(0, self.columns):
            streams = (H(seed + (kappa + j).to_bytes(2, "little"), 32 * self.z_bits) for j in range(self.columns))
            y = self.gamma1 - polys(b"".join(streams), self.z_bits)
            w = product(A_hat, y)
            digest = H(mu + pack(self.decompose(w)[0], self.w1_bits), self.digest_bytes)
            c = ball(digest, self.tau)
            z, r, ct0 = y + times(c, s1), w - times(c, s2), times(c, t0)
            hints = self.decompose(r + ct0)[0] != self.decompose(r)[0]
            faults = {
                "r0": norm(self.decompose(r)[1]) >= self.gamma2 - self.beta,
                "z": norm(z) >= self.gamma1 - self.beta,
                "ct0": norm(ct0) >= self.gamma2,
                "hints": hints.sum() > self.omega,
            }
            failed = {name for name, fault in faults.items() if fault}
            yield failed, None if failed else self.encode(digest, z, hints)

    def sign(self, sk, mu, rnd):
        return next(signature for _, signature in self.attempts(sk, mu, rnd) if signature)

    def encode(self, digest, z, hints):
        places = bytes(np.nonzero(hints)[1].tolist()).ljust(self.omega, b"\0")
        return digest + pack(self.gamma1 - z, self.z_bits) + places + bytes(hints.sum(axis=1).cumsum().tolist())

    def decode_hints(self, encoded):
        """Algorithm 21."""
        hints, index = np.zeros((self.k, 256), bool), 0
        for i, end in enumerate(encoded[self.omega :]):
            places = list(encoded[index:end])
            if not index <= end <= self.omega or places != sorted(set(places)):
                return None
            hints[i, places], index = True, end
        return None if any(encoded[index : self.omega]) else hints

    def commitment(self, pk, c, z, hints):
        """The encoding of w1', from lines 9 and 10 of Algorithm 8."""
        w = product(matrix(pk[:32], self.k, self.columns), z) - times(c, polys(pk[32:], 10) << 13)
        high, low = self.decompose(w)
        return pack((high + hints * np.where(low > 0, 1, -1)) % self.highs, self.w1_bits)

    def verify(self, pk, mu, signature):
        digest, end = signature[: self.digest_bytes], -self.omega - self.k
        z, hints = self.gamma1 - polys(signature[len(digest) : end], self.z_bits), self.decode_hints(signature[end:])
        if hints is None or norm(z) >= self.gamma1 - self.beta:
            return False
        return digest == H(mu + self.commitment(pk, ball(digest, self.tau), z, hints), len(digest))


SETS = {
    "ml-dsa-44": Set(4, 4, 2, 39, 1 << 17, (Q - 1) // 88, 80, 32),
    "ml-dsa-65": Set(6, 5, 4, 49, 1 << 19, (Q - 1) // 32, 55, 48),
    "ml-dsa-87": Set(8, 7, 2, 60, 1 << 19, (Q - 1) // 32, 75, 64),
}
