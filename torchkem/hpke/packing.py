"""Between lists of bytes and padded rows."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import Checks
from torchkem.batch.strings import MAX_ROW_BYTES, check_lengths, per_row


def pack(
    messages: Iterable[bytes | bytearray | memoryview], device: torch.device | str | None = None
) -> tuple[Tensor, Tensor]:
    """Turns messages of different lengths into one tensor, with a message in each row.

    Args:
        messages: Byte strings of up to 16 MiB each. Every row is as wide as the longest.
        device: Where to put the results. None is torch's default device.

    Returns:
        The rows, uint8 [count, longest], padded with zeros, and the messages' lengths, int64 [count].

    Raises:
        TypeError: `messages` is a single string, or holds something that is not bytes.
        ValueError: A message is too long.

    Example:
        >>> rows, lengths = torchkem.hpke.pack([b"abc", b"a"])
        >>> rows.tolist(), lengths.tolist()
        ([[97, 98, 99], [97, 0, 0]], [3, 1])
    """
    if isinstance(messages, str | bytes | bytearray | memoryview) or not isinstance(messages, Iterable):
        raise TypeError(f"HPKE pack: messages must be a list of bytes, got {type(messages).__name__}.")
    strings = [_checked(message, index) for index, message in enumerate(messages)]
    lengths = np.array([len(one) for one in strings], np.int64)
    place = torch.get_default_device() if device is None else ops.as_device(device)
    width = int(lengths.max(initial=0))
    rows = np.frombuffer(bytearray().join(one.ljust(width, b"\0") for one in strings), np.uint8)
    return torch.from_numpy(rows).view(len(strings), width).to(place), torch.from_numpy(lengths).to(place)


def unpack(rows: Tensor, lengths: Tensor | None = None) -> list[bytes]:
    """Turns padded rows back into messages: the reverse of `pack`. It waits for the GPU.

    Args:
        rows: uint8 [..., width]. Several batch dimensions are flattened.
        lengths: An integer tensor of the batch shape: how many bytes to take from each row. None takes them all.

    Returns:
        A list with the bytes of each row.

    Raises:
        TypeError: An argument has the wrong type or dtype.
        ValueError: `lengths` has the wrong shape, or a value outside [0, width].

    Example:
        >>> torchkem.hpke.unpack(*torchkem.hpke.pack([b"abc", b"a"]))
        [b'abc', b'a']
    """
    checks = Checks("HPKE unpack")
    rows = checks.strings(rows, "rows")
    lengths = torch.tensor(rows.shape[-1], device="cpu") if lengths is None else lengths
    lengths = per_row(checks, lengths, "lengths", rows.shape[:-1]).cpu()
    check_lengths(checks, lengths, rows.shape[-1], "rows")
    pairs = zip(as_rows(rows).cpu().numpy(), lengths.flatten().tolist(), strict=True)
    return [row[:length].tobytes() for row, length in pairs]


def _checked(message: object, index: int) -> bytes:
    if not isinstance(message, bytes | bytearray | memoryview):
        hint = " Call .encode() on it." if isinstance(message, str) else ""
        raise TypeError(f"HPKE pack: message {index} must be bytes, got {type(message).__name__}.{hint}")
    if (size := memoryview(message).nbytes) > MAX_ROW_BYTES:
        raise ValueError(f"HPKE pack: message {index} may be at most {MAX_ROW_BYTES} bytes, got {size}.")
    return bytes(message)
