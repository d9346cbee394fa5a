"""What follows the KEM in `seal` and `open`, each as one op, since torch.compile cannot trace work on bytes.

Every tensor has the whole batch shape. `info` is a list, because an op has no argument of type bytes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem import ops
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

    def compute() -> list[Tensor]:
        if lengths is not None:
            Checks("HPKE seal").may_wait(lengths, "lengths")
        with ops.Wiping() as wiping:
            key, nonce = key_and_nonce(suite, as_rows(secret), bytes(info))
            sealed = ops.seal_records(key, nonce, as_rows(aad), as_rows(enc), as_rows(records), _column(lengths))
            wiping.spare([sealed])
        if lengths is not None:
            _check_lengths(lengths, width)  # last, so that the GPU has its work before the wait
        return [sealed]

    return Plan([Empty((*batch, enc.shape[-1] + width + TAG_BYTES))], compute)


@opaque
def hpke_open(
    sealed: Tensor, enc_bytes: int, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> Plan[tuple[Tensor, Tensor]]:
    batch, width = sealed.shape[:-1], torch.sym_max(0, sealed.shape[-1] - enc_bytes - TAG_BYTES)

    def compute() -> list[Tensor]:
        with ops.Wiping() as wiping:
            key, nonce = key_and_nonce(suite, as_rows(secret), bytes(info))
            records, ok = ops.open_records(key, nonce, as_rows(aad), enc_bytes, as_rows(sealed), _column(lengths))
            return wiping.spare([records, ok])

    return Plan([Empty((*batch, width)), Empty(batch, torch.bool)], compute)


def _column(lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else lengths.reshape(-1, 1)


def _check_lengths(lengths: Tensor, width: int) -> None:
    bad = (lengths < 0) | (lengths > width)
    if bad.any():
        first = tuple(bad.nonzero()[0].tolist())
        place = f" in row {first[0] if len(first) == 1 else first}" if first else ""
        raise ValueError(
            f"HPKE seal: lengths must lie in [0, {width}], the width of records, got {int(lengths[first])}{place}."
        )
