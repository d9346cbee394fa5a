"""What follows the KEM in `seal` and `open`, each as one op, since torch.compile cannot trace work on bytes.

Every tensor has the whole batch shape. `info` is a list, because an op has no argument of type bytes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchkem import ops
from torchkem.eager import is_capturing
from torchkem.hpke.schedule import key_and_nonce
from torchkem.kem.batching import as_rows
from torchkem.ops.ciphers import TAG_BYTES
from torchkem.ops.library import opaque


def _seal_fake(records: Tensor, enc: Tensor, *_: object) -> Tensor:
    return records.new_empty((*records.shape[:-1], enc.shape[-1] + records.shape[-1] + TAG_BYTES))


@opaque(_seal_fake)
def hpke_seal(
    records: Tensor, enc: Tensor, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> Tensor:
    if lengths is not None and lengths.is_cuda and is_capturing():
        raise RuntimeError("HPKE seal: checking lengths waits for the GPU, which a CUDA graph cannot do.")
    key, nonce = key_and_nonce(suite, as_rows(secret), bytes(info))
    sealed = ops.seal_records(key, nonce, as_rows(aad), as_rows(enc), as_rows(records), _column(lengths))
    if lengths is not None:
        _check_lengths(lengths, records.shape[-1])  # last, so that the GPU has its work before the wait
    return sealed.view(*records.shape[:-1], sealed.shape[1])


def _open_fake(sealed: Tensor, enc_bytes: int, *_: object) -> tuple[Tensor, Tensor]:
    batch, width = sealed.shape[:-1], torch.sym_max(0, sealed.shape[-1] - enc_bytes - TAG_BYTES)
    return sealed.new_empty((*batch, width)), sealed.new_empty(batch, dtype=torch.bool)


@opaque(_open_fake)
def hpke_open(
    sealed: Tensor, enc_bytes: int, secret: Tensor, aad: Tensor, lengths: Tensor | None, info: Sequence[int], suite: str
) -> tuple[Tensor, Tensor]:
    key, nonce = key_and_nonce(suite, as_rows(secret), bytes(info))
    records, ok = ops.open_records(key, nonce, as_rows(aad), enc_bytes, as_rows(sealed), _column(lengths))
    return records.view(*sealed.shape[:-1], records.shape[1]), ok.view(sealed.shape[:-1])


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
