"""The bytes of a file that is being saved, taken from the caller's tensors a window at a time."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from torchkem import ops
from torchkem.checkpoint import index, tree
from torchkem.checkpoint.deferred import Deferred
from torchkem.checkpoint.flattening import flatten
from torchkem.errors import quoted
from torchkem.host import to_tensor
from torchkem.memory import CPU
from torchkem.signing import documents


class Pieces:
    """The first bytes of a file, which are on the host, and then these tensors' bytes end to end."""

    late_bytes = 0  # so many of the first are best asked for last

    def __init__(self, start: bytes | Tensor, tensors: Sequence[Tensor], device: torch.device | None = None) -> None:
        sizes = [tensor.nbytes for tensor in tensors]
        self.tensors = [start if isinstance(start, Tensor) else to_tensor(start), *itertools.compress(tensors, sizes)]
        self._offsets = [0, *itertools.accumulate(filter(None, sizes), initial=len(start))]
        self._buffers: dict[torch.device, Tensor] = {}
        self.size, self.count = self._offsets[-1], len(tensors)
        self.device = device or _device_of(tensors)
        ops.require_device("encrypting", self.device)

    def is_ready_on(self, device: torch.device, begin: int, end: int) -> bool:
        """Whether no tensor with bytes in this range needs a copy."""
        first, stop = self._meeting(begin, end)
        return all(_is_ready(tensor, device) for tensor in self.tensors[max(1, first) : stop])

    def window(self, begin: int, end: int, device: torch.device | None = None) -> tuple[list[Tensor], int]:
        """Contiguous tensors on one device that cover bytes begin ... end-1, and the byte where the first starts.

        They hold until the next call. The device is by default a GPU if any of the bytes are on one, so that those
        never reach the host unencrypted.
        """
        first, stop = self._meeting(begin, end)
        pieces = self.tensors[first:stop]
        device = device or _device_of(pieces)
        copied = [i for i, tensor in enumerate(pieces, first) if not _is_ready(tensor, device)]
        for i in copied:
            staging = self._staging(min(end, self._offsets[copied[-1] + 1]) - begin, device)
            low, high = max(begin, self._offsets[i]), min(end, self._offsets[i + 1])
            pieces[i - first] = staging[low - begin : high - begin]
            copy_bytes(self.tensors[i], low - self._offsets[i], pieces[i - first])
        return pieces, begin if first in copied else self._offsets[first]

    def _meeting(self, begin: int, end: int) -> tuple[int, int]:
        return bisect.bisect_right(self._offsets, begin) - 1, bisect.bisect_left(self._offsets, end)

    def _staging(self, size: int, device: torch.device) -> Tensor:
        """Mirrors a window, as far as its last copied byte. A new buffer for each window would fragment the heap."""
        if device not in self._buffers or len(self._buffers[device]) < size:
            self._buffers[device] = torch.empty(size, dtype=torch.uint8, device=device)
        return self._buffers[device]


class Plaintext(Pieces):
    """A checkpoint. It checks everything as it is made, so that nothing is refused after the first byte is written."""

    def __init__(self, state: object, metadata: Mapping[str, str] | None) -> None:
        if tree.KEY in (given := checked_metadata(metadata)):
            raise ValueError(f"the metadata key {tree.KEY!r} is reserved. Choose another.")
        for bytes_apart in False, True:  # which takes a newer version of the format
            try:
                text, named = flatten(state, tree.FORMAT[0] not in given, bytes_apart)
                start, ordered = index.encode(named, dict([tree.FORMAT]) | given | {tree.KEY: text})
                break
            except index.TooLarge:
                if bytes_apart:
                    raise
        super().__init__(start, ordered, _device_of(named.values()))


def checked_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    """Without the keys of a signature, which another file's metadata may have brought along."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must map strings to strings, got {type(metadata).__name__}.")
    checked = dict(metadata or {})
    for key, value in checked.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata must map strings to strings, got {quoted(key)}: {type(value).__name__}.")
        (key + value).encode()  # safetensors refuses a lone surrogate
    return {key: value for key, value in checked.items() if key not in documents.KEYS}


def _device_of(tensors: Iterable[Tensor]) -> torch.device:
    return next((tensor.device for tensor in tensors if tensor.is_cuda), CPU)


def is_dense(tensor: Tensor) -> bool:
    """Whether its memory holds its values, in order."""
    return type(tensor) is not Deferred and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _is_ready(tensor: Tensor, device: torch.device) -> bool:
    return tensor.device == device and is_dense(tensor)


def copy_bytes(tensor: Tensor, start: int, out: Tensor) -> None:
    """Fills `out` from byte `start` of the tensor. Tensors are aligned for their dtype, so no element is split."""
    if type(tensor) is Deferred:
        out.copy_(tensor.read(start, start + len(out)))
    elif tensor.dtype == torch.uint8 and tensor.ndim == 1:  # as the index is, for which a GPU waits
        out.copy_(tensor[start : start + out.numel()])
    else:
        for part, its_bytes in parts_beside(tensor.detach(), start, out):
            its_bytes.copy_(part)


def parts_beside(tensor: Tensor, start: int, row: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Views of the tensor from its byte `start` on, each with as many bytes of `row` in the same dtype and shape."""
    first = start // tensor.itemsize
    for part in _elements(tensor, first, first + len(row) // tensor.itemsize):
        if part.itemsize == 1 and not part.is_neg():  # not every such dtype can be copied as itself
            part = part.view(torch.uint8)
        yield part, row[: part.nbytes].view(part.dtype).view(part.shape)
        row = row[part.nbytes :]


def _elements(tensor: Tensor, low: int, high: int) -> Iterator[Tensor]:
    """Views that hold elements low ... high-1, counted in row-major order."""
    if high - low == tensor.numel():
        yield tensor
    elif tensor.dim() == 1 or tensor.is_contiguous():
        yield tensor.view(-1)[low:high]
    else:
        row = tensor.numel() // len(tensor)
        first, last = low // row, (high - 1) // row
        yield from _elements(tensor[first], low - first * row, min(row, high - first * row))
        if last > first:
            yield tensor[first + 1 : last]
            yield from _elements(tensor[last], 0, high - last * row)
