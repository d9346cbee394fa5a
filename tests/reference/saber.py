"""Saber, round 3."""

import hashlib

import numpy as np

from reference.bits import pack, unpack

PARAMETERS = {"lightsaber": (2, 10, 3), "saber": (3, 8, 4), "firesaber": (4, 6, 6)}  # rank, mu, log t


def H(data):
    return hashlib.sha3_256(data).digest()


def G(data):
    digest = hashlib.sha3_512(data).digest()
    return digest[:32], digest[32:]


def dot(u, v):
    full = np.append(sum(map(np.convolve, u, v)), 0)
    return full[:256] - full[256:]


def vector(data, bits):
    return unpack(data, bits).reshape(-1, 256)


def matrix(name, rho):
    rank, _, _ = PARAMETERS[name]
    return unpack(hashlib.shake_128(rho).digest(416 * rank**2), 13).reshape(rank, rank, 256)


def secret(name, seed):
    rank, mu, _ = PARAMETERS[name]
    ones = unpack(hashlib.shake_128(seed).digest(32 * mu * rank), 1).reshape(rank, 256, 2, mu // 2).sum(axis=-1)
    return ones[..., 0] - ones[..., 1]


def rounded_product(A, s):
    return pack([(dot(line, s) + 4) % 8192 // 8 for line in A], 10)


def encrypt(name, public_key, m, r):
    _, _, t = PARAMETERS[name]
    s = secret(name, r)
    c = (dot(vector(public_key[:-32], 10), s) + 4 - 512 * unpack(m, 1)) % 1024 // 2 ** (10 - t)
    return rounded_product(matrix(name, public_key[-32:]), s) + pack(c, t)


def decrypt(name, s, ciphertext):
    _, _, t = PARAMETERS[name]
    b, c = vector(ciphertext[: -32 * t], 10), unpack(ciphertext[-32 * t :], t)
    return pack((dot(b, s) + 260 - 2 ** (9 - t) - 2 ** (10 - t) * c) % 1024 // 512, 1)


def keygen(name, coins):
    rho, s = hashlib.shake_128(coins[:32]).digest(32), secret(name, coins[32:64])
    public_key = rounded_product(matrix(name, rho).swapaxes(0, 1), s) + rho
    return public_key, pack(s, 13) + public_key + H(public_key) + coins[64:]


def encaps(name, public_key, coins):
    m = H(coins)
    K, r = G(m + H(public_key))
    ciphertext = encrypt(name, public_key, m, r)
    return ciphertext, H(K + H(ciphertext))


def rejection(secret_key, ciphertext):
    return H(secret_key[-32:] + H(ciphertext))


def decaps(name, secret_key, ciphertext):
    size = 416 * PARAMETERS[name][0]
    m = decrypt(name, vector(secret_key[:size], 13), ciphertext)
    K, r = G(m + secret_key[-64:-32])
    if encrypt(name, secret_key[size:-64], m, r) != ciphertext:
        return rejection(secret_key, ciphertext)
    return H(K + H(ciphertext))
