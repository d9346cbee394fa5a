"""NTRU, round 3. Inverses come from powering, where the kernels use division steps."""

import hashlib

import numpy as np

from reference.bits import pack, unpack

PARAMETERS = {  # n, log q, weight
    "ntru-hps-2048-509": (509, 11, 254),
    "ntru-hps-2048-677": (677, 11, 254),
    "ntru-hps-4096-821": (821, 12, 510),
    "ntru-hrss-701": (701, 13, 0),
}


def multiply(a, b):
    full = np.append(np.convolve(a, b), 0)
    return full[: len(a)] + full[len(a) :]


def reduce(a):
    return a - a[-1]


def centre(a, q):
    return (a + q // 2) % q - q // 2


def ternary(a):
    return centre(a, 3)


def pack_trits(a):
    digits = np.pad(a[:-1] % 3, (0, -(len(a) - 1) % 5))
    return (digits.reshape(-1, 5) @ 3 ** np.arange(5)).astype(np.uint8).tobytes()


def unpack_trits(data, n):
    digits = np.frombuffer(data, np.uint8).astype(np.int64)[:, None] // 3 ** np.arange(5)
    return np.append(ternary(digits.ravel()[: n - 1]), 0)


def unpack_bits(data, n, bits, zero_sum):
    a = unpack(data, bits, n - 1)
    return np.append(a, -a.sum() % (1 << bits) if zero_sum else 0)


def iid(coins, correlated=False):
    a = np.append(ternary(unpack(coins, 8)), 0)
    if correlated and a[:-1] @ a[1:] < 0:
        a[0::2] *= -1
    return a


def fixed_weight(coins, n, weight):
    tags = np.array([1] * (weight // 2) + [2] * (weight // 2) + [0] * (n - 1 - weight))
    keys = centre(4 * unpack(coins, 30, n - 1) + tags, 1 << 32)
    return np.append(ternary(np.sort(keys) & 3), 0)


def lift(m):
    b = ternary(-np.cumsum(m + m.sum() % 3))
    return np.append(0, b[:-1]) - b


def invert(a, p):
    n = len(a)

    def frobenius(x, times):
        moved = np.zeros_like(x)
        moved[np.arange(n) * pow(p, times, n) % n] = x
        return moved

    power, exponent = a % p, 1
    for bit in f"{n - 2:b}"[1:]:
        power, exponent = multiply(frobenius(power, exponent), power) % p, 2 * exponent
        if bit == "1":
            power, exponent = multiply(frobenius(power, 1), a) % p, exponent + 1
    b = reduce(frobenius(power, 1)) % p
    return b if p == 2 else ternary(reduce(multiply(a, b))[0] * b)


def keygen(name, coins):
    n, log_q, weight = PARAMETERS[name]
    q, head, tail = 1 << log_q, coins[: n - 1], coins[n - 1 : -32]
    f = iid(head, correlated=not weight)
    g = fixed_weight(tail, n, weight) if weight else iid(tail, correlated=True)
    G = 3 * (g if weight else np.roll(g, 1) - g)
    a = multiply(G, f)
    v = invert(a, 2)
    for _ in range(4):
        v = (2 * v - multiply(multiply(a, v) % q, v)) % q
    h, h_inverse = multiply(multiply(v, G), G), reduce(multiply(multiply(v, f), f))
    return pack(h[:-1], log_q), pack_trits(f) + pack_trits(invert(f, 3)) + pack(h_inverse[:-1], log_q) + coins[-32:]


def sample_r_m(name, coins):
    n, _, weight = PARAMETERS[name]
    return iid(coins[: n - 1]), fixed_weight(coins[n - 1 :], n, weight) if weight else iid(coins[n - 1 :])


def encrypt(name, public_key, r, m):
    n, log_q, weight = PARAMETERS[name]
    return pack((multiply(r, unpack_bits(public_key, n, log_q, True)) + (m if weight else lift(m)))[:-1], log_q)


def shared_secret(r, m):
    return hashlib.sha3_256(pack_trits(r) + pack_trits(m)).digest()


def rejection(secret_key, ciphertext):
    return hashlib.sha3_256(secret_key[-32:] + ciphertext).digest()


def encaps(name, public_key, coins):
    r, m = sample_r_m(name, coins)
    return encrypt(name, public_key, r, m), shared_secret(r, m)


def decaps(name, secret_key, ciphertext):
    n, log_q, weight = PARAMETERS[name]
    q, size = 1 << log_q, (n + 3) // 5
    f, f_3 = unpack_trits(secret_key[:size], n), unpack_trits(secret_key[size : 2 * size], n)
    c = unpack_bits(ciphertext, n, log_q, True)
    m = ternary(reduce(multiply(ternary(reduce(centre(multiply(c, f), q))), f_3)))
    h_inverse = unpack_bits(secret_key[2 * size : -32], n, log_q, False)
    r = centre(reduce(multiply(c - (m if weight else lift(m)), h_inverse)), q)
    valid = pack(c[:-1], log_q) == ciphertext and abs(r).max() <= 1
    if weight:
        valid = valid and (m == 1).sum() == (m == -1).sum() == weight // 2
    return shared_secret(r, m) if valid else rejection(secret_key, ciphertext)
