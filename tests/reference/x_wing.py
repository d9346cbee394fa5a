"""X-Wing, with X25519 on Python's integers."""

import hashlib

from reference import ml_kem

P = 2**255 - 19
NINE = (9).to_bytes(32, "little")


def x25519(scalar, point):
    k = int.from_bytes(scalar, "little") % 2**254 // 8 * 8 + 2**254
    u = int.from_bytes(point, "little") % 2**255
    pairs = [(1, 0), (u, 1)]
    for bit in map(int, f"{k:b}"):
        (x, z), (x_other, z_other) = pairs[bit], pairs[1 - bit]
        pairs[1 - bit] = (x * x_other - z * z_other) ** 2 % P, u * (x * z_other - z * x_other) ** 2 % P
        pairs[bit] = (x * x - z * z) ** 2 % P, 4 * x * z * (x * x + 486662 * x * z + z * z) % P
    return (pairs[0][0] * pow(pairs[0][1], P - 2, P) % P).to_bytes(32, "little")


def combine(*parts):
    return hashlib.sha3_256(b"".join(parts) + bytes.fromhex("5c2e2f2f5e5c")).digest()


def expand(secret_key):
    expanded = hashlib.shake_256(secret_key).digest(96)
    return *ml_kem.keygen("ml-kem-768", expanded[:64]), expanded[64:], x25519(expanded[64:], NINE)


def keygen(name, coins):
    ek, _, _, point = expand(coins)
    return ek + point, coins


def encaps(name, public_key, coins):
    c, K = ml_kem.encaps("ml-kem-768", public_key[:-32], coins[:32])
    share = x25519(coins[32:], NINE)
    return c + share, combine(K, x25519(coins[32:], public_key[-32:]), share, public_key[-32:])


def decaps(name, secret_key, ciphertext):
    _, dk, x, point = expand(secret_key)
    share = ciphertext[-32:]
    return combine(ml_kem.decaps("ml-kem-768", dk, ciphertext[:-32]), x25519(x, share), share, point)
