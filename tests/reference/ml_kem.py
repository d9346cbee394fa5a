"""FIPS 203. The NTT is evaluated from its definition, as a matrix."""

import hashlib

import numpy as np

from reference.bits import pack, unpack

Q = 3329
PARAMETERS = {"ml-kem-512": (2, 3), "ml-kem-768": (3, 2), "ml-kem-1024": (4, 2)}  # k, eta1
BITS = {2: (10, 4), 3: (10, 4), 4: (11, 5)}  # du, dv

GAMMAS = np.array([pow(17, 2 * int(f"{i:07b}"[::-1], 2) + 1, Q) for i in range(128)])
FORWARD = np.array([[pow(int(gamma), j, Q) for j in range(128)] for gamma in GAMMAS])
INVERSE = np.array([[pow(int(gamma), -j, Q) * 3303 % Q for gamma in GAMMAS] for j in range(128)])


def ntt(f, matrix=FORWARD):
    return (matrix @ f.reshape(*f.shape[:-1], 128, 2) % Q).reshape(f.shape)


def dot(a, b):
    """The sum of MultiplyNTTs over the second to last axis."""
    a0, a1, b0, b1 = a[..., 0::2], a[..., 1::2], b[..., 0::2], b[..., 1::2]
    pairs = np.stack([a0 * b0 + a1 * b1 * GAMMAS, a0 * b1 + a1 * b0], axis=-1).sum(axis=-3) % Q
    return pairs.reshape(*pairs.shape[:-2], 256)


def compress(x, d):
    return ((x % Q << d) + Q // 2) // Q % (1 << d)


def decompress(y, d):
    return (y * Q + (1 << d - 1)) >> d


def candidates(rho, i, j, blocks=64):
    return unpack(hashlib.shake_128(rho + bytes([j, i])).digest(168 * blocks), 12)


def matrix(rho, k, bound=Q):
    entries = [candidates(rho, i, j) for i in range(k) for j in range(k)]
    return np.array([entry[entry < bound][:256] for entry in entries]).reshape(k, k, 256)


def noise(seed, eta, nonces):
    streams = b"".join(hashlib.shake_256(seed + bytes([nonce])).digest(64 * eta) for nonce in nonces)
    counts = unpack(streams, 1).reshape(-1, 256, 2, eta).sum(axis=-1)
    return counts[..., 0] - counts[..., 1]


def key_product(a, s, e):
    return pack((dot(a, ntt(s)) + ntt(e)) % Q, 12), pack(ntt(s), 12)


def encrypt_product(a, t_hat, y, e, m):
    du, dv = BITS[len(y)]
    u = ntt(dot(a.transpose(1, 0, 2), ntt(y)), INVERSE) + e[:-1]
    v = ntt(dot(unpack(t_hat, 12).reshape(-1, 256), ntt(y)), INVERSE) + e[-1] + decompress(unpack(m, 1), 1)
    return pack(compress(u, du), du) + pack(compress(v, dv), dv)


def decrypt_product(s_hat, c):
    s = unpack(s_hat, 12).reshape(-1, 256)
    du, dv = BITS[len(s)]
    u = decompress(unpack(c[: -32 * dv], du), du).reshape(-1, 256)
    v = decompress(unpack(c[-32 * dv :], dv), dv)
    return pack(compress(v - ntt(dot(s, ntt(u)), INVERSE), 1), 1)


def G(data):
    digest = hashlib.sha3_512(data).digest()
    return digest[:32], digest[32:]


def keygen(name, coins):
    k, eta1 = PARAMETERS[name]
    rho, sigma = G(coins[:32] + bytes([k]))
    t_hat, s_hat = key_product(matrix(rho, k), noise(sigma, eta1, range(k)), noise(sigma, eta1, range(k, 2 * k)))
    return t_hat + rho, s_hat + t_hat + rho + hashlib.sha3_256(t_hat + rho).digest() + coins[32:]


def encrypt(name, ek, m, r):
    k, eta1 = PARAMETERS[name]
    y, e = noise(r, eta1, range(k)), noise(r, 2, range(k, 2 * k + 1))
    return encrypt_product(matrix(ek[-32:], k), ek[:-32], y, e, m)


def encaps(name, ek, m):
    K, r = G(m + hashlib.sha3_256(ek).digest())
    return encrypt(name, ek, m, r), K


def decaps(name, dk, c):
    size = 384 * PARAMETERS[name][0]
    m = decrypt_product(dk[:size], c)
    K, r = G(m + dk[-64:-32])
    return K if encrypt(name, dk[size:-64], m, r) == c else hashlib.shake_256(dk[-32:] + c).digest(32)
