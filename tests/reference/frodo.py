"""FrodoKEM and its relatives, step by step as specified, with A held whole."""

import functools
import hashlib
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


class Parameters(NamedTuple):
    n: int
    n_bar: int
    m_bar: int
    D: int
    B: int
    L: int
    T: tuple
    aes: bool = False
    salt: int = 0


LEVELS = [
    (640, 8, 8, 15, 2, 16, (4643, 13363, 20579, 25843, 29227, 31145, 32103, 32525, 32689, 32745, 32762, 32766)),
    (976, 8, 8, 16, 3, 24, (5638, 15915, 23689, 28571, 31116, 32217, 32613, 32731, 32760, 32766)),
    (1344, 8, 8, 16, 4, 32, (9142, 23462, 30338, 32361, 32725, 32765)),
]
PARAMETERS = {
    f"{prefix}frodokem-{level[0]}-{source}": Parameters(*level, source == "aes", 0 if prefix else 2 * level[5])
    for prefix in ("", "e")
    for level in LEVELS
    for source in ("aes", "shake")
} | {
    "frodo-ii": Parameters(570, 1, 256, 11, 1, 32, (12547, 28389, 32360, 32752)),
    "tensorfro": Parameters(560, 11, 12, 11, 1, 16, (12547, 28389, 32360, 32752)),
}


def xof(p, data, size):
    return (hashlib.shake_128 if p.L == 16 else hashlib.shake_256)(data).digest(size)


def sample(thresholds, words):
    size = np.searchsorted(thresholds, words // 2)  # how many are strictly less
    return np.where(words % 2, -size, size)


def noise(p, tag, seed, *shapes):
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    values = sample(p.T, np.frombuffer(xof(p, bytes([tag]) + seed, 2 * int(ends[-1])), "<u2"))
    return [part.reshape(shape) for part, shape in zip(np.split(values, ends[:-1]), shapes, strict=True)]


@functools.lru_cache(1)
def matrix(seed, n, aes):
    """A mod 2^16, in floats for the sake of `times`."""
    if aes:
        blocks = np.zeros((n, n // 8, 8), "<u2")
        blocks[..., 0], blocks[..., 1] = np.arange(n)[:, None], np.arange(0, n, 8)
        data = Cipher(algorithms.AES(seed), modes.ECB()).encryptor().update(blocks.tobytes())
    else:
        data = b"".join(hashlib.shake_128(i.to_bytes(2, "little") + seed).digest(2 * n) for i in range(n))
    return np.frombuffer(data, "<u2").reshape(n, n).astype(float)


def times(x, y):
    """Exact, since sums stay below 2^53, and much faster than NumPy's integer product."""
    return (np.asarray(x, float) @ np.asarray(y, float)).astype(np.int64)


def pack(entries, bits):
    planes = np.unpackbits(entries.astype(">u2", order="C").view(np.uint8)).reshape(-1, 16)
    return np.packbits(planes[:, 16 - bits :]).tobytes()


def unpack(data, bits, *shape):
    planes = np.unpackbits(np.frombuffer(data, np.uint8), count=bits * int(np.prod(shape))).reshape(*shape, bits)
    return planes @ (1 << np.arange(bits)[::-1])


def encode(p, mu):
    number = int.from_bytes(mu, "little")
    entries = [(number >> p.B * e) % 2**p.B << (p.D - p.B) for e in range(p.m_bar * p.n_bar)]
    return np.reshape(entries, (p.m_bar, p.n_bar))


def decode(p, entries):
    digits = [(int(x) % 2**p.D + 2 ** (p.D - p.B - 1)) // 2 ** (p.D - p.B) % 2**p.B for x in entries.flat]
    return (sum(d << p.B * e for e, d in enumerate(digits)) % 2 ** (8 * p.L)).to_bytes(p.L, "little")


def keygen(name, coins):
    p = PARAMETERS[name]
    s, seed_se, seed_a = coins[: p.L], coins[p.L : -16], xof(p, coins[-16:], 16)
    S_T, E = noise(p, 0x5F, seed_se, (p.n_bar, p.n), (p.n, p.n_bar))
    pk = seed_a + pack(times(matrix(seed_a, p.n, p.aes), S_T.T) + E, p.D)
    return pk, s + pk + S_T.astype("<i2").tobytes() + xof(p, pk, p.L)


def core(p, pk, pkh, mu, salt):
    both = xof(p, pkh + mu + salt, max(p.L, p.salt) + p.L)
    S, E_1, E_2 = noise(p, 0x96, both[: -p.L], (p.m_bar, p.n), (p.m_bar, p.n), (p.m_bar, p.n_bar))
    U = times(S, matrix(pk[:16], p.n, p.aes)) + E_1
    C = times(S, unpack(pk[16:], p.D, p.n, p.n_bar)) + E_2 + encode(p, mu)
    return pack(U, p.D) + pack(C, p.D) + salt, both[-p.L :]


def encaps(name, pk, coins):
    p = PARAMETERS[name]
    ct, k = core(p, pk, xof(p, pk, p.L), coins[: p.L], coins[p.L :])
    return ct, xof(p, ct + k, p.L)


def decaps(name, sk, ct):
    p = PARAMETERS[name]
    start_of_s = len(sk) - p.L - 2 * p.n * p.n_bar
    s, pk, pkh = sk[: p.L], sk[p.L : start_of_s], sk[-p.L :]
    S_T = np.frombuffer(sk[start_of_s : -p.L], "<i2").reshape(p.n_bar, p.n)
    U, C = unpack(ct, p.D, p.m_bar, p.n), unpack(ct[p.D * p.m_bar * p.n // 8 :], p.D, p.m_bar, p.n_bar)
    again, k = core(p, pk, pkh, decode(p, C - times(U, S_T.T)), ct[len(ct) - p.salt :])
    return xof(p, ct + (k if again == ct else s), p.L)
