"""HPKE's key schedules in base mode, from a shared secret per row to the AEAD's key and nonce.

Only the steps that depend on the secret are batched. The rest is public, and is computed once on the host.
"""

import hmac
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torchkem import ops

KEM_IDS = {"ml-kem-512": 0x0040, "ml-kem-768": 0x0041, "ml-kem-1024": 0x0042, "x-wing": 0x647A}
AEAD_IDS = {"chacha20-poly1305": 0x0003}

Nk, Nn = 32, 12
MODE_BASE = b"\x00"


def u16(number: int) -> bytes:
    return number.to_bytes(2)


def length_prefixed(data: bytes) -> bytes:
    return u16(len(data)) + data


def two_stage(prefix: bytes, shared_secret: Tensor, info: bytes) -> tuple[Tensor, Tensor]:
    """KeySchedule of RFC 9180, section 5.1, with HKDF-SHA256. One block of HKDF-Expand covers the key or the nonce."""

    def constant(data: bytes) -> Tensor:
        return ops.constant(data, shared_secret)

    def expand(label: bytes, size: int) -> Tensor:
        return ops.hmac_sha256(secret, constant(u16(size) + prefix + label), context_and_counter)[:, :size]

    psk_id_hash = hmac.digest(b"", prefix + b"psk_id_hash", "sha256")
    info_hash = hmac.digest(b"", prefix + b"info_hash" + info, "sha256")
    context_and_counter = constant(MODE_BASE + psk_id_hash + info_hash + b"\x01")
    secret = ops.hmac_sha256(shared_secret, constant(prefix + b"secret"))
    return expand(b"key", Nk), expand(b"base_nonce", Nn)


def one_stage(prefix: bytes, shared_secret: Tensor, info: bytes) -> tuple[Tensor, Tensor]:
    """KeySchedule of draft-ietf-hpke-hpke with SHAKE256. The exporter's secret is not made, but its length counts."""
    Nh, psk, psk_id = 64, b"", b""
    before = length_prefixed(psk) + u16(shared_secret.shape[1])
    context = MODE_BASE + length_prefixed(psk_id) + length_prefixed(info)
    after = prefix + length_prefixed(b"secret") + u16(Nk + Nn + Nh) + context
    head, tail = ops.constant(before, shared_secret), ops.constant(after, shared_secret)
    secret = ops.shake256(head, shared_secret, tail, size=48)
    return secret[:, :Nk], secret[:, Nk : Nk + Nn]


class Kdf(NamedTuple):
    id: int
    schedule: Callable[[bytes, Tensor, bytes], tuple[Tensor, Tensor]]
    max_info_bytes: int | None


KDFS = {"hkdf-sha256": Kdf(0x0001, two_stage, None), "shake256": Kdf(0x0011, one_stage, 65535)}


def key_and_nonce(suite: str, shared_secret: Tensor, info: bytes) -> tuple[Tensor, Tensor]:
    """`suite` is the three names, with spaces between them."""
    kem, kdf, aead = suite.split()
    suite_id = b"HPKE" + u16(KEM_IDS[kem]) + u16(KDFS[kdf].id) + u16(AEAD_IDS[aead])
    return KDFS[kdf].schedule(b"HPKE-v1" + suite_id, shared_secret, info)
