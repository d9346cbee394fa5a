"""Writing a signed checkpoint. Its tensors are read twice: first to hash them, where they are."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from torchkem import ops
from torchkem.checkpoint import index, tree
from torchkem.checkpoint.deferred import Deferred
from torchkem.checkpoint.plaintext import Pieces, copy_bytes, is_dense
from torchkem.host import to_bytes, to_tensor
from torchkem.memory import CPU
from torchkem.ops.bytes import DIGEST_BYTES, PIECE_BYTES
from torchkem.signing import SigningKey, documents
from torchkem.signing.verifier import piece_count
from torchkem.storage.transfer import start_download

_COPIED_PIECES = {"cpu": 4, "cuda": 128}  # at a time, of a tensor that is not dense


class Signed(Pieces):
    """A checkpoint with its digests and, if there is a `signer`, their signature.

    The index is made when its bytes are first wanted, so a GPU can be at work on the tensors meanwhile.
    """

    def __init__(
        self, plain: Pieces, signer: SigningKey | None, covered: Callable[[bytes], bytes] = lambda text: text
    ) -> None:
        text, digests = to_bytes(plain.tensors[0])[index.LENGTH_BYTES :], start_hashing(plain.tensors[1:])
        size = checked_size(documents.extended(text, signer, blank_digests(plain.tensors[1:])))

        @functools.cache  # a second signature would differ
        def finished() -> bytes:
            whole = documents.extended(text, signer, digests())
            return documents.signed(whole, signer, documents.CHECKPOINT, covered(whole)) if signer else whole

        def read(begin: int, end: int) -> Tensor:
            return to_tensor(index.with_length(finished())[begin:end])

        self.text, self.late_bytes = finished, index.LENGTH_BYTES + size
        super().__init__(Deferred([self.late_bytes], torch.uint8, CPU, read), plain.tensors[1:], plain.device)


def with_signature(plain: Pieces, signer: SigningKey | None) -> Pieces:
    return Signed(plain, signer) if signer else plain


def signable(metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Of a plain safetensors file. One that had none gets some by its signature, and Accelerate then wants a format."""
    return {key: value for key, value in metadata.items() if key not in documents.KEYS} or dict([tree.FORMAT])


def blank_digests(tensors: Iterable[Tensor]) -> bytes:
    return bytes(DIGEST_BYTES * sum(piece_count(tensor.nbytes) for tensor in tensors))


def checked_size(text: bytes) -> int:
    if len(text) > index.MAX_INDEX_BYTES:
        raise ValueError(f"with its digests, the index would be over the limit of {index.MAX_INDEX_BYTES} bytes.")
    return len(text)


@torch.no_grad()
def start_hashing(tensors: Iterable[Tensor]) -> Callable[[], bytes]:
    """Gives the function that waits for the digests, and for no later work."""
    by_device = itertools.groupby(_digests(tensors), lambda rows: rows.device)
    downloads = [start_download(torch.cat(list(run)).view(-1)) for _, run in by_device]
    return lambda: b"".join(to_bytes(wait()) for wait in downloads)


def _digests(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for (device, dense), run in itertools.groupby(tensors, lambda tensor: (tensor.device, is_dense(tensor))):
        if dense:
            yield ops.blake3_pieces(list(run))
            continue
        for tensor in run:
            step = min(tensor.nbytes, _COPIED_PIECES[device.type] * PIECE_BYTES)
            staging = torch.empty(step, dtype=torch.uint8, device=device)
            for begin in range(0, tensor.nbytes, step):
                copy_bytes(tensor, begin, row := staging[: tensor.nbytes - begin])
                yield ops.blake3_pieces([row])
