"""CTRU-Prime, with the rejection of its paper."""

import functools
import hashlib

import numpy as np

from reference.bits import pack, unpack

# n, q, log q2, eta
PARAMETERS = {
    "ctru-prime-653": (653, 4621, 11, 3),
    "ctru-prime-761": (761, 4591, 10, 2),
    "ctru-prime-1277": (1277, 7879, 10, 2),
}
CODEWORDS = unpack(bytes.fromhex("00 55 0F 5A 3C 69 33 66 F0 A5 FF AA CC 99 C3 96"), 1).reshape(16, 8)


def size(count, bits):
    return -(-count * bits // 8)


def multiply(a, b, q):
    low, high = np.append(np.convolve(a, b), 0).reshape(2, -1)
    return (low + high + np.roll(high, 1)) % q


def invert(f, q):
    """Euclid's algorithm, which keeps r = s * f in the ring for two remainders. Highest terms come first."""
    n = len(f)
    r0, s0 = np.array([1] + [0] * (n - 2) + [-1, -1]), np.zeros(n + 1, np.int64)
    r1, s1 = np.trim_zeros(f[::-1] % q, "f"), np.array([0] * n + [1])
    while len(r1) > 1:
        gap, ratio = len(r0) - len(r1), r0[0] * pow(int(r1[0]), -1, q) % q
        r0[: len(r1)] = (r0[: len(r1)] - ratio * r1) % q
        s0[: n + 1 - gap] = (s0[: n + 1 - gap] - ratio * s1[gap:]) % q
        while r0[0] == 0:
            r0 = r0[1:]
        if len(r0) < len(r1):
            r0, s0, r1, s1 = r1, s1, r0, s0
    return s1[:0:-1] * pow(int(r1[0]), -1, q) % q


def cbd(data, n, eta):
    ones = unpack(data, 1, 2 * eta * n).reshape(n, 2, eta).sum(axis=-1)
    return ones[:, 0] - ones[:, 1]


def encode(m, n):
    return np.pad(CODEWORDS[unpack(m, 4)].ravel(), (0, n - 16 * len(m)))


def decode(v, d):
    """The designers' decoder, which fixes the choice between codewords that are equally near."""
    q2 = 2**d
    blocks = v[: len(v) // 16 * 16].reshape(-1, 8) % q2
    t = q2 // 4 - np.minimum(blocks, q2 - blocks)
    costs, nibbles = [], []
    for beta in (0, 1):
        D = t[:, 1::2] + (1 - 2 * beta) * t[:, ::2]
        odd = (D < 0).sum(axis=1) % 2
        y = (D < 0) ^ odd[:, None] * (np.arange(4) == abs(D).argmin(axis=1)[:, None])
        costs.append((beta * t[:, ::2] + np.minimum(D, 0)).sum(axis=1) + odd * abs(D).min(axis=1))
        nibbles.append(beta + 2 * y[:, 0] + 4 * (y[:, 0] ^ y[:, 1]) + 8 * y[:, 3])
    return pack(np.where(costs[1] < costs[0], nibbles[1], nibbles[0]), 4)


def rounded(sigma, q, d):
    return (2**d * sigma + (q - 1) // 2) // q


def shrunk(radix):
    """How many bytes a digit of this radix emits, and its radix then."""
    count = 0
    while radix >= 16384:
        count, radix = count + 1, -(-radix // 256)
    return count, radix


def pack_digits(digits, radices):
    if len(digits) == 1:
        return int(digits[0]).to_bytes(1 if radices[0] <= 256 else 2, "little")
    data, merged = b"", []
    for i in range(0, len(digits) - 1, 2):
        count, radix = shrunk(radices[i] * radices[i + 1])
        digit, low = divmod(int(digits[i]) + radices[i] * int(digits[i + 1]), 256**count)
        data += low.to_bytes(count, "little")
        merged.append((digit, radix))
    merged += [(digits[-1], radices[-1])] * (len(digits) % 2)
    return data + pack_digits(*zip(*merged, strict=True))


def unpack_digits(data, radices):
    if len(radices) == 1:
        return [int.from_bytes(data, "little") % radices[0]]
    pairs = [shrunk(radices[i] * radices[i + 1]) for i in range(0, len(radices) - 1, 2)]
    unpaired = radices[2 * len(pairs) :]
    merged = unpack_digits(data[sum(count for count, _ in pairs) :], [radix for _, radix in pairs] + unpaired)
    digits, at = [], 0
    for j, (count, _) in enumerate(pairs):
        x = int.from_bytes(data[at : at + count], "little") + 256**count * merged[j]
        digits += [x % radices[2 * j], x // radices[2 * j] % radices[2 * j + 1]]
        at += count
    return digits + merged[len(pairs) :]


@functools.lru_cache(maxsize=4)
def unpack_h(name, public_key):
    n, q, _, _ = PARAMETERS[name]
    return np.array(unpack_digits(public_key, [q] * n))


def split(name, secret_key):
    """f, the public key and z."""
    n, _, _, eta = PARAMETERS[name]
    return 2 * eta + 1 - unpack(secret_key, 4, n), secret_key[size(n, 4) : -32], secret_key[-32:]


def derive(name, public_key, m):
    n, q, d, eta = PARAMETERS[name]
    digest = hashlib.sha3_512(public_key[:33] + m).digest()
    r = cbd(hashlib.shake_256(digest[32:]).digest(size(n, 2 * eta)), n, eta)
    sigma = multiply(unpack_h(name, public_key), r, q)
    return pack(rounded(sigma, q, d) + 2 ** (d - 1) * encode(m, n), d), digest[:32]


def decrypt(name, f, ciphertext):
    n, _, d, _ = PARAMETERS[name]
    return decode(multiply(unpack(ciphertext, d, n), f, 2**d), d)


def keygen(name, coins):
    n, q, _, eta = PARAMETERS[name]
    t = hashlib.shake_256(coins[:32]).digest(2 * size(n, 2 * eta))
    f, g = 2 * cbd(t, n, eta) + (np.arange(n) == 0), cbd(t[len(t) // 2 :], n, eta)
    public_key = pack_digits(multiply(g, invert(f, q), q), [q] * n)
    return public_key, pack(2 * eta + 1 - f, 4) + public_key + coins[32:]


def message(name, coins):
    return hashlib.shake_256(coins).digest(PARAMETERS[name][0] // 16)


def encaps(name, public_key, coins):
    return derive(name, public_key, message(name, coins))


def rejection(name, secret_key, ciphertext):
    _, public_key, z = split(name, secret_key)
    return hashlib.sha3_512(public_key[:33] + z + ciphertext).digest()[:32]


def decaps(name, secret_key, ciphertext):
    f, public_key, _ = split(name, secret_key)
    again, K = derive(name, public_key, decrypt(name, f, ciphertext))
    return K if again == ciphertext else rejection(name, secret_key, ciphertext)
