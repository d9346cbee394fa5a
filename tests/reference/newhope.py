"""NewHope, in the last version from round 2. Its transforms are the matrices that define them."""

import functools
import hashlib

import numpy as np

from reference.bits import pack, unpack

Q = 12289
PARAMETERS = {"newhope-512": 512, "newhope-1024": 1024, "newhope-512-cpa": 512, "newhope-1024-cpa": 1024}
GAMMA = {512: 10968, 1024: 7}
THRESHOLD = {512: 6144, 1024: 12289}


def XOF(data, size=32):
    return hashlib.shake_256(data).digest(size)


def reversal(n):
    return np.array([int(f"{j:0{n.bit_length() - 1}b}"[::-1], 2) for j in range(n)])


@functools.cache
def _matrices(n):
    """In float64, which is fast, and exact for sums below 2^53."""
    powers, index = np.array([pow(GAMMA[n], i, Q) for i in range(2 * n)], np.float64), np.arange(n)
    return powers[np.outer(reversal(n), 2 * index + 1) % (2 * n)], powers[-np.outer(2 * index + 1, index) % (2 * n)]


def fwd(s):
    return (s @ _matrices(s.shape[-1])[0]).astype(np.int64) % Q


def inv(y):
    n = y.shape[-1]
    return (y % Q @ _matrices(n)[1]).astype(np.int64) * pow(n, -1, Q) % Q


def words(rho, block, count):
    return np.frombuffer(hashlib.shake_128(rho + bytes([block])).digest(2 * count), "<u2").astype(np.int64)


def uniform(n, rho, bound=5 * Q):
    """Not yet reduced mod q."""
    streams = (words(rho, block, 128 * 65536 // bound) for block in range(n // 64))
    return np.concatenate([stream[stream < bound][:64] for stream in streams])


def noise(n, seed, nonce):
    ones = unpack(b"".join(XOF(seed + bytes([nonce, block]), 128) for block in range(n // 64)), 1).reshape(n, 2, 8)
    return ones[:, 0].sum(axis=-1) - ones[:, 1].sum(axis=-1)


def compress(v):
    return (8 * v + 6144) // Q % 8


def decompress(fields):
    return (fields * Q + 4) // 8


def decode(y):
    return pack(abs(y - 6144).reshape(-1, 256).sum(axis=0) < THRESHOLD[len(y)], 1)


def key_product(a, s, e):
    return pack((a * fwd(s) + fwd(e)) % Q, 14), pack(fwd(s), 14)


def encrypt_product(a, b_hat, t, e, m):
    v = (inv(unpack(b_hat, 14) * fwd(t)) + e[1] + 6144 * np.tile(unpack(m, 1), len(t) // 256)) % Q
    return pack((a * fwd(t) + fwd(e[0])) % Q, 14) + pack(compress(v), 3)


def decrypt(s_hat, c):
    u_hat, v = unpack(c[: len(s_hat)], 14), decompress(unpack(c[len(s_hat) :], 3))
    return decode((inv(unpack(s_hat, 14) * u_hat) - v) % Q)


def encrypt(public_key, m, r):
    n = (len(public_key) - 32) * 8 // 14
    t, *e = (noise(n, r, nonce) for nonce in range(3))
    return encrypt_product(uniform(n, public_key[-32:]), public_key[:-32], t, e, m)


def derive(public_key, h, m):
    """The ciphertext of the CCA-KEM, and its shared secret."""
    K_r_tau = XOF(b"\x08" + m + h, 96)
    ciphertext = encrypt(public_key, m, K_r_tau[32:64]) + K_r_tau[64:]
    return ciphertext, XOF(K_r_tau[:32] + XOF(ciphertext))


def keygen(name, coins):
    n, seeds = PARAMETERS[name], XOF(b"\x01" + coins[:32], 64)
    rho, sigma = seeds[:32], seeds[32:]
    b_hat, s_hat = key_product(uniform(n, rho), noise(n, sigma, 0), noise(n, sigma, 1))
    public_key = b_hat + rho
    return public_key, s_hat if name.endswith("-cpa") else s_hat + public_key + XOF(public_key) + coins[32:]


def encaps(name, public_key, coins):
    if name.endswith("-cpa"):
        m_r = XOF(b"\x02" + coins, 64)
        return encrypt(public_key, m_r[:32], m_r[32:]), XOF(m_r[:32])
    return derive(public_key, XOF(public_key), XOF(b"\x04" + coins))


def rejection(secret_key, ciphertext):
    return XOF(secret_key[-32:] + XOF(ciphertext))


def decaps(name, secret_key, ciphertext):
    if name.endswith("-cpa"):
        return XOF(decrypt(secret_key, ciphertext))
    size = PARAMETERS[name] * 14 // 8
    again, secret = derive(secret_key[size:-64], secret_key[-64:-32], decrypt(secret_key[:size], ciphertext[:-32]))
    return secret if again == ciphertext else rejection(secret_key, ciphertext)
