"""What follows the KEM in a call, as ops, since torch.compile cannot trace work on bytes.

Every tensor has the whole batch shape. `info` is a list, because an op has no argument of type bytes.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch import replay
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import Checks
from torchkem.batch.strings import check_lengths
from torchkem.hpke.schedule import aead_of, export, exporter_secret, kdf_of, key_and_nonce
from torchkem.ops.ciphers import TAG_BYTES
from torchkem.ops.opaque import Empty, Plan, opaque


@opaque
def hpke_seal(
    records: Tensor, enc: Tensor, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> Plan[Tensor]:
    *batch, width = records.shape

    def seal(
        key: Tensor, nonce: Tensor, aad: Tensor, enc: Tensor, records: Tensor, column: Tensor | None = None
    ) -> list[Tensor]:
        return [ops.seal_records(aead_of(suite), key, nonce, aad, enc, records, column)]

    def compute() -> Sequence[Tensor]:
        checks = Checks("HPKE seal")
        if lengths is not None:
            checks.may_wait(lengths, "lengths")
        sealed = _with_keys(seal, suite, bytes(info), secret, [aad, enc, records], lengths)
        if lengths is not None:
            check_lengths(checks, lengths, width, "records")  # last, so that the GPU has its work before the wait
        return sealed

    return Plan([Empty((*batch, enc.shape[-1] + width + TAG_BYTES))], compute)


@opaque
def hpke_open(
    sealed: Tensor, enc_bytes: int, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> Plan[tuple[Tensor, Tensor]]:
    batch, width = sealed.shape[:-1], torch.sym_max(0, sealed.shape[-1] - enc_bytes - TAG_BYTES)

    def open(key: Tensor, nonce: Tensor, aad: Tensor, sealed: Tensor, column: Tensor | None = None) -> list[Tensor]:
        return list(ops.open_records(aead_of(suite), key, nonce, aad, enc_bytes, sealed, column))

    compute = partial(_with_keys, open, suite, bytes(info), secret, [aad, sealed], lengths)
    return Plan([Empty((*batch, width)), Empty(batch, torch.bool)], compute)


@opaque
def hpke_exporter_secret(secret: Tensor, info: Sequence[int], suite: str) -> Plan[Tensor]:
    def compute() -> list[Tensor]:
        with ops.Wiping() as wiping:
            return wiping.spare([ops.concat([exporter_secret(suite, as_rows(secret), bytes(info))])])

    return Plan([Empty((*secret.shape[:-1], kdf_of(suite).Nh))], compute)


@opaque
def hpke_export(secret: Tensor, ok: Tensor, context: Sequence[int], size: int, suite: str) -> Plan[Tensor]:
    """Zeros where the column `ok` is false."""

    def compute() -> list[Tensor]:
        with ops.Wiping():
            exported = export(suite, as_rows(secret), bytes(context), size)
            result = exported.clone(memory_format=torch.contiguous_format).mul_(as_rows(ok))
            exported.zero_()  # it may be too long for the block to clear
            return [result]

    return Plan([Empty((*secret.shape[:-1], size))], compute)


def _with_keys(
    cipher: Callable[..., list[Tensor]],
    suite: str,
    info: bytes,
    secret: Tensor,
    operands: list[Tensor],
    lengths: Tensor | None,
) -> Sequence[Tensor]:
    """cipher(key, nonce, the operands as rows, and any lengths as a column)."""
    operands = operands if lengths is None else [*operands, lengths[..., None]]

    def call() -> list[Tensor]:
        with ops.Wiping() as wiping:
            key, nonce = key_and_nonce(suite, as_rows(secret), info)
            return wiping.spare(cipher(key, nonce, *map(as_rows, operands)))

    return replay.run((cipher.__name__, suite, hashlib.sha256(info).digest()), [secret, *operands], None, call)
