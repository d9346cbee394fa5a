"""Bech32 (BIP 173) with no limit on length, as age writes keys."""

import functools
import operator

_ALPHABET = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
_FEEDBACK = [
    functools.reduce(operator.xor, (term for i, term in enumerate(_GENERATOR) if top >> i & 1), 0) for top in range(32)
]


def _checksum(prefix: str, groups: list[int]) -> int:
    state = 1
    for group in (*(ord(c) >> 5 for c in prefix), 0, *(ord(c) & 31 for c in prefix), *groups):
        state = (state & 0x1FFFFFF) << 5 ^ group ^ _FEEDBACK[state >> 25]
    return state ^ 1


def _groups(value: int, count: int) -> list[int]:
    bits = f"{value:0{5 * count}b}"
    return [int(bits[5 * i : 5 * i + 5], 2) for i in range(count)]


def encode(prefix: str, data: bytes) -> str:
    """In lower case, which `prefix` must be in too."""
    groups = _groups(int.from_bytes(data) << -8 * len(data) % 5, -(-8 * len(data) // 5))
    groups += _groups(_checksum(prefix, groups + [0] * 6), 6)
    return prefix + "1" + "".join(_ALPHABET[group] for group in groups)


def decode(prefix: str, text: str) -> bytes | None:
    """The data in the lower-case `text` that follows the prefix and its "1", or None if it is damaged."""
    groups = [_ALPHABET.find(c) for c in text]
    if len(groups) < 6 or -1 in groups or _checksum(prefix, groups):
        return None
    size, spare = divmod(5 * (len(groups) - 6), 8)
    value = int("0" + "".join(f"{group:05b}" for group in groups[:-6]), 2)
    return None if spare > 4 or value % (1 << spare) else (value >> spare).to_bytes(size)
