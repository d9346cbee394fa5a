"""What follows the KEM in `seal` and `open`, each as one op, since torch.compile cannot trace work on bytes.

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
from torchkem.hpke.schedule import key_and_nonce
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
        return [ops.seal_records(key, nonce, aad, enc, records, column)]

    def compute() -> Sequence[Tensor]:
        if lengths is not None:
            Checks("HPKE seal").may_wait(lengths, "lengths")
        sealed = _with_keys(seal, suite, bytes(info), secret, [aad, enc, records], lengths)
        if lengths is not None:
            _check_lengths(lengths, width)  # last, so that the GPU has its work before the wait
        return sealed

    return Plan([Empty((*batch, enc.shape[-1] + width + TAG_BYTES))], compute)


@opaque
def hpke_open(
    sealed: Tensor, enc_bytes: int, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> Plan[tuple[Tensor, Tensor]]:
    batch, width = sealed.shape[:-1], torch.sym_max(0, sealed.shape[-1] - enc_bytes - TAG_BYTES)

    def open(key: Tensor, nonce: Tensor, aad: Tensor, sealed: Tensor, column: Tensor | None = None) -> list[Tensor]:
        return list(ops.open_records(key, nonce, aad, enc_bytes, sealed, column))

    compute = partial(_with_keys, open, suite, bytes(info), secret, [aad, sealed], lengths)
    return Plan([Empty((*batch, width)), Empty(batch, torch.bool)], compute)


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


def _check_lengths(lengths: Tensor, width: int) -> None:
    bad = (lengths < 0) | (lengths > width)
    if bad.any():
        first = tuple(bad.nonzero()[0].tolist())
        place = f" in row {first[0] if len(first) == 1 else first}" if first else ""
        raise ValueError(
            f"HPKE seal: lengths must lie in [0, {width}], the width of records, got {int(lengths[first])}{place}."
        )
