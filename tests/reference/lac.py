"""LAC v3a, with this project's rejection secret."""

import functools
import hashlib
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from reference.bits import pack, unpack


class Parameters(NamedTuple):
    n: int
    h: int
    W: int
    L: int
    field: int
    t: int
    Y: int


PARAMETERS = {
    "lac-128": Parameters(512, 128, 590, 16, 0x11D, 8, 24),
    "lac-192": Parameters(1024, 128, 495, 32, 0x211, 8, 41),
    "lac-256": Parameters(1024, 192, 815, 32, 0x211, 20, 55),
}
ADDED = np.array([[0, 1, 250], [125, 126, 119]])  # to c2, by bit and noise


def H(data, size=32):
    return hashlib.sha256(data).digest()[:size]


def prg(seed, size):
    return Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor().update(bytes(size))


def replace_large(data, link, bound=251):
    def reserve(link):
        while True:
            yield from (byte for byte in link if byte < bound)
            link = H(link, len(link))

    spare = reserve(link)
    return bytes(byte if byte < bound else next(spare) for byte in data)


def uniform(name, seed):
    p = PARAMETERS[name]
    return unpack(replace_large(prg(seed, p.n), H(seed, p.L)), 8)


def shuffle(words, n):
    """The list, and how many of its places are settled."""
    order, p = list(range(n)), 0
    for j in (np.asarray(words) % n).tolist():
        if j >= p:
            order[p], order[j] = order[j], order[p]
            p += 1
    return order, p


def positions(name, seed):
    p = PARAMETERS[name]
    order, settled = shuffle(np.frombuffer(prg(seed, 2 * p.W), "<u2"), p.n)
    assert settled >= 2 * p.h, "a seed that needs a second pass"
    return order[: 2 * p.h]


def signs(places, n):
    halves = np.zeros((2, n), np.int64)
    for half, some in zip(halves, np.reshape(places, (2, -1)), strict=True):
        half[some % n] = 1
    return halves[0] - halves[1]


def small(name, seed):
    return signs(positions(name, seed), PARAMETERS[name].n)


def multiply(a, b):
    full = np.append(np.convolve(a.astype(float), b.astype(float)), 0).astype(np.int64)
    return full[: len(a)] - full[len(a) :]


class Field:
    def __init__(self, polynomial):
        self.order, self.powers = 2 ** (polynomial.bit_length() - 1) - 1, [1]
        while len(self.powers) < self.order:
            self.powers.append(min(2 * self.powers[-1], 2 * self.powers[-1] ^ polynomial))
        self.logs = {value: i for i, value in enumerate(self.powers)}

    def times(self, a, b):
        return a and b and self.powers[(self.logs[a] + self.logs[b]) % self.order]

    def values(self, polynomial, exponents):
        """At these powers of alpha."""
        degrees, logs = np.array([(i, self.logs[c]) for i, c in enumerate(polynomial) if c], int).reshape(-1, 2).T
        terms = np.array(self.powers)[(np.outer(exponents, degrees) + logs) % self.order]
        return np.bitwise_xor.reduce(terms, axis=1).tolist()


@functools.cache
def code(name):
    """The field, the generator from its roots, and its degree."""
    p = PARAMETERS[name]
    field, g = Field(p.field), [1]
    for root in {field.powers[(j << i) % field.order] for j in range(1, 2 * p.t + 1) for i in range(9)}:
        g = [low ^ field.times(root, same) for low, same in zip([0, *g], [*g, 0], strict=True)]
    return field, sum(c << i for i, c in enumerate(g)), len(g) - 1


def encode(name, m):
    p, (_, g, rho) = PARAMETERS[name], code(name)
    shifted = rest = int.from_bytes(m) << rho
    while rest >> rho:
        rest ^= g << rest.bit_length() - g.bit_length()
    return ((shifted | rest) << 8 * (p.Y - p.L) - rho).to_bytes(p.Y)


def decode(name, word):
    p, (field, _, rho) = PARAMETERS[name], code(name)
    v, N = int.from_bytes(word) >> 8 * (p.Y - p.L) - rho, 8 * p.L + rho
    S = field.values([v >> e & 1 for e in range(N)], range(2 * p.t))
    locator, beta, gamma, length = [1] + [0] * p.t, [0, 1] + [0] * (p.t - 1), 1, 0
    for i in range(p.t):
        d = functools.reduce(int.__xor__, map(field.times, locator, S[2 * i + 1 : 0 : -1]))
        new = [field.times(gamma, x) ^ field.times(d, y) for x, y in zip(locator, beta, strict=True)]
        if d and length <= i:
            beta, gamma, length = locator, d, 2 * i + 1 - length
        locator, beta = new, [0, 0, *beta[:-2]]
    errors = sum((value == 0) << i for i, value in enumerate(field.values(locator, -np.arange(rho, N))))
    return (v >> rho ^ errors).to_bytes(p.L)


def keygen(name, coins, noise=1):
    seeds = prg(coins, 96)
    b = multiply(uniform(name, seeds[:32]), small(name, seeds[32:64])) + noise * small(name, seeds[64:])
    public_key = seeds[:32] + pack(b % 251, 8)
    return public_key, pack(positions(name, seeds[32:64]), 16) + public_key


def noise_of(name, public_key, m):
    seeds = prg(H(m + public_key[:32]), 96)
    return [small(name, seeds[i : i + 32]) for i in (0, 32, 64)]


def encrypt(name, public_key, m):
    r, e1, e2 = noise_of(name, public_key, m)
    c1 = multiply(uniform(name, public_key[:32]), r) + e1
    y = np.tile(unpack(encode(name, m), 1), 2)
    c2 = multiply(unpack(public_key[32:], 8), r)[: len(y)] + ADDED[y, e2[: len(y)]]
    return pack(c1 % 251, 8) + pack(c2 % 251 // 16, 4)


def received_word(name, secret_key, ciphertext):
    p = PARAMETERS[name]
    s = signs(unpack(secret_key[: 4 * p.h], 16), p.n)
    u = (16 * unpack(ciphertext[p.n :], 4) + 8 - multiply(unpack(ciphertext[: p.n], 8), s)[: 16 * p.Y]) % 251
    return pack(abs(u - 125).reshape(2, -1).sum(axis=0) <= 125, 1)


def encaps(name, public_key, m):
    return encrypt(name, public_key, m), H(m, len(m))


def rejection(name, secret_key, ciphertext):
    p = PARAMETERS[name]
    return H(H(secret_key[: 4 * p.h], p.L) + ciphertext, p.L)


def decaps(name, secret_key, ciphertext):
    m = decode(name, received_word(name, secret_key, ciphertext))
    if encrypt(name, secret_key[4 * PARAMETERS[name].h :], m) != ciphertext:
        return rejection(name, secret_key, ciphertext)
    return H(m, len(m))
