"""Helpers for the tests of signed files: the keys, and what another recipient can do."""

from pathlib import Path

from checkpoints import IDENTITY, STORED, decrypted
from reference import age

import torchkem
from torchkem.age import header, stanzas

SIGNER = torchkem.SigningKey.load(STORED / "ml-dsa-65.key")
TRUSTED = SIGNER.verifying_key
STRANGER = torchkem.SigningKey(bytes(range(32)))


def forged(data, edit):
    """Another plaintext under the same header and file key, so that every tag and fingerprint is right."""
    head = header.read(lambda offset, size: data[offset : offset + size])
    key = age.hkdf(stanzas.unwrap(head.stanzas, [IDENTITY]), data[head.size : head.size + 16], b"payload")
    return data[: head.size + 16] + age.seal_chunks(key, age.split(edit(decrypted(data))))


def forge(path, edit):
    Path(path).write_bytes(forged(Path(path).read_bytes(), edit))


def flipped(offset):
    return lambda plain: plain[:offset] + bytes([plain[offset] ^ 1]) + plain[offset:][1:]


def replaced(old, new):
    def edit(plain):
        assert old in plain and len(old) == len(new)
        return plain.replace(old, new, 1)

    return edit
