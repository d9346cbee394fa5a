"""HPKE's key schedules in base mode and its exporter, and the reply keys of Oblivious HTTP, for a secret per row.

Only the steps that depend on a secret are batched. The rest is public, and is computed once on the host.
A `suite` is the three names, with spaces between them.
"""

import hmac
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchkem import ops
from torchkem.ops.ciphers import KEY_BYTES

KEM_IDS = {"ml-kem-512": 0x0040, "ml-kem-768": 0x0041, "ml-kem-1024": 0x0042, "x-wing": 0x647A}
AEAD_IDS = {"chacha20-poly1305": 0x0003, "aes-128-gcm": 0x0001, "aes-256-gcm": 0x0002}

Nn = 12
MODE_BASE = b"\x00"

Secrets = Callable[[bytes], Tensor]  # by label: key, base_nonce or exp


def u16(number: int) -> bytes:
    return number.to_bytes(2)


def length_prefixed(data: bytes) -> bytes:
    return u16(len(data)) + data


class TwoStage(NamedTuple):
    """HKDF with the SHA-2 digest of Nh bytes."""

    id: int
    Nh: int
    max_info_bytes: None = None

    @property
    def max_export_bytes(self) -> int:
        return 255 * self.Nh

    def schedule(self, prefix: bytes, shared_secret: Tensor, info: bytes, Nk: int) -> Secrets:
        """KeySchedule of RFC 9180, section 5.1."""
        digest, sizes = f"sha{8 * self.Nh}", {b"key": Nk, b"base_nonce": Nn, b"exp": self.Nh}
        psk_id_hash = hmac.digest(b"", prefix + b"psk_id_hash", digest)
        context = MODE_BASE + psk_id_hash + hmac.digest(b"", prefix + b"info_hash" + info, digest)
        secret = ops.hash_sha2(shared_secret, [ops.constant(prefix + b"secret", shared_secret)], self.Nh)
        return lambda label: self.derive(prefix, secret, label, context, sizes[label])

    def derive(self, prefix: bytes, secret: Tensor, label: bytes, context: bytes, size: int) -> Tensor:
        """LabeledExpand."""
        return self.expand(secret, u16(size) + prefix + label + context, size)

    def expand(self, prk: Tensor, info: bytes, size: int) -> Tensor:
        blocks: list[Tensor] = []
        while self.Nh * len(blocks) < size:
            rest = ops.constant(info + bytes([len(blocks) + 1]), prk)
            blocks.append(ops.hash_sha2(prk, [*blocks[-1:], rest], self.Nh))
        return (blocks[0] if len(blocks) == 1 else torch.cat(blocks, dim=1))[:, :size]

    def reply_keys(self, salt: list[Tensor], secret: Tensor, Nk: int) -> tuple[Tensor, Tensor]:
        """RFC 9458, section 4.4. The salt is longer than a block, so HMAC takes its digest as the key."""
        prk = ops.hash_sha2(ops.hash_sha2(None, salt, self.Nh), [secret], self.Nh)
        return self.expand(prk, b"key", Nk), self.expand(prk, b"nonce", Nn)


class OneStage(NamedTuple):
    id: int
    Nh: int
    shake: Callable[..., Tensor]
    max_export_bytes: int = 65535
    max_info_bytes: int = 65535

    def schedule(self, prefix: bytes, shared_secret: Tensor, info: bytes, Nk: int) -> Secrets:
        """KeySchedule of draft-ietf-hpke-hpke."""
        psk, psk_id = b"", b""
        head = ops.constant(length_prefixed(psk) + u16(shared_secret.shape[1]), shared_secret)
        context = MODE_BASE + length_prefixed(psk_id) + length_prefixed(info)
        secret = self.derive(prefix, shared_secret, b"secret", context, Nk + Nn + self.Nh, head)
        places = {b"key": slice(Nk), b"base_nonce": slice(Nk, Nk + Nn), b"exp": slice(Nk + Nn, None)}
        return lambda label: secret[:, places[label]]

    def derive(self, prefix: bytes, secret: Tensor, label: bytes, context: bytes, size: int, *head: Tensor) -> Tensor:
        """LabeledDerive, of head || secret."""
        tail = ops.constant(prefix + length_prefixed(label) + u16(size) + context, secret)
        return self.squeeze([*head, secret, tail], size)

    def squeeze(self, message: list[Tensor], size: int) -> Tensor:
        return self.shake(*message, size=-(-size // 8) * 8)[:, :size]

    def reply_keys(self, salt: list[Tensor], secret: Tensor, Nk: int) -> tuple[Tensor, Tensor]:
        """Oblivious HTTP has no rule for a KDF without Extract and Expand, so this one is ours."""
        derived = self.squeeze([*salt, secret], Nk + Nn)
        return derived[:, :Nk], derived[:, Nk:]


KDFS: dict[str, TwoStage | OneStage] = {
    "hkdf-sha256": TwoStage(0x0001, 32),
    "hkdf-sha384": TwoStage(0x0002, 48),
    "hkdf-sha512": TwoStage(0x0003, 64),
    "shake128": OneStage(0x0010, 32, ops.shake128),
    "shake256": OneStage(0x0011, 64, ops.shake256),
}


def kdf_of(suite: str) -> TwoStage | OneStage:
    return KDFS[suite.split()[1]]


def aead_of(suite: str) -> str:
    return suite.split()[2]


def key_and_nonce(suite: str, shared_secret: Tensor, info: bytes) -> tuple[Tensor, Tensor]:
    secrets = _schedule(suite, shared_secret, info)
    return secrets(b"key"), secrets(b"base_nonce")


def exporter_secret(suite: str, shared_secret: Tensor, info: bytes) -> Tensor:
    return _schedule(suite, shared_secret, info)(b"exp")


def export(suite: str, secret: Tensor, context: bytes, size: int) -> Tensor:
    """From the exporter's secret."""
    return kdf_of(suite).derive(_prefix(suite), secret, b"sec", context, size) if size else secret[:, :0]


def reply_nonce_bytes(suite: str) -> int:
    return max(Nn, KEY_BYTES[aead_of(suite)])


def reply_keys(suite: str, secret: Tensor, enc: Tensor, nonce: Tensor, label: bytes) -> tuple[Tensor, Tensor]:
    """The key and the base nonce of a reply, from the exporter's secret and the reply's own nonce."""
    exported = export(suite, secret, label, reply_nonce_bytes(suite))
    return kdf_of(suite).reply_keys([enc, nonce], exported, KEY_BYTES[aead_of(suite)])


def _schedule(suite: str, shared_secret: Tensor, info: bytes) -> Secrets:
    return kdf_of(suite).schedule(_prefix(suite), shared_secret, info, KEY_BYTES[aead_of(suite)])


def _prefix(suite: str) -> bytes:
    kem, kdf, aead = suite.split()
    return b"HPKE-v1" + b"HPKE" + u16(KEM_IDS[kem]) + u16(KDFS[kdf].id) + u16(AEAD_IDS[aead])
