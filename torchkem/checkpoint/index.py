"""The safetensors index: each tensor's name, dtype, shape and place."""

import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii as json_string
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchkem.errors import CorruptFileError, quoted

METADATA = "__metadata__"
LENGTH_BYTES = 8
MAX_INDEX_BYTES = 100_000_000
MAX_DIMENSIONS = 64

_TENSOR_END = re.compile(rb'"data_offsets"\s*:\s*\[\s*\d+\s*,\s*(\d{1,20})')  # 20 digits exceed any file's size

DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "U16": torch.uint16,
    "I16": torch.int16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F4": torch.float4_e2m1fn_x2,  # the index counts values, and torch counts pairs
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}  # to a value
_BITS = {name: 8 * dtype.itemsize for name, dtype in DTYPES.items()} | _PACKED_BITS


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"the names and plain values are over the limit of {MAX_INDEX_BYTES} bytes. Store large data as tensors."
        )


@dataclass(slots=True)
class Entry:
    """A tensor in bytes begin ... end-1 of the plaintext, as safetensors describes it."""

    name: str
    stored_dtype: str
    stored_shape: list[int]
    begin: int
    end: int

    @property
    def dtype(self) -> torch.dtype:
        """A valid file may hold a tensor that torch cannot. That spoils no other."""
        if self.stored_dtype not in DTYPES or (self.stored_dtype == "F4" and self.stored_shape[-1] % 2):
            raise ValueError(
                f"torch cannot hold {quoted(self.name[:100])}, which is {self.stored_dtype} {self.stored_shape}. "
                "safe_open reads the file's other tensors."
            )
        return DTYPES[self.stored_dtype]

    @property
    def shape(self) -> list[int]:
        shape = self.stored_shape
        return [*shape[:-1], shape[-1] // 2] if self.stored_dtype == "F4" else shape


class Index(NamedTuple):
    entries: dict[str, Entry]
    in_order: list[Entry]  # of their bytes
    metadata: dict[str, str]
    data_begin: int
    data_end: int


@functools.lru_cache(1024)  # a model has many tensors, but few shapes
def _described(dtype: torch.dtype, shape: torch.Size) -> tuple[int, int, str]:
    """A tensor's rank in the file, its size in bytes, and the start of its entry."""
    size = dtype.itemsize * math.prod(shape)
    # Sizes with the most factors of two go first, so every tensor is aligned for its dtype, and most to 16 bytes.
    rank = -math.gcd(size, 16)
    stored = [*shape[:-1], 2 * shape[-1]] if dtype == torch.float4_e2m1fn_x2 else shape
    return rank, size, f'"dtype":"{DTYPE_NAMES[dtype]}","shape":[{",".join(map(str, stored))}]'


def encode(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> tuple[bytes, list[Tensor]]:
    """The start of the plaintext, and the tensors in the order in which they follow it."""
    rows = []
    for number, (name, tensor) in enumerate(tensors.items()):
        rank, size, fields = _described(tensor.dtype, tensor.shape)
        rows.append((rank, tensor.get_device(), number, name, size, fields, tensor))
    rows.sort()

    # A GPU waits for this text, and json.dumps would take twice as long.
    pairs = ",".join([f"{json_string(key)}:{json_string(value)}" for key, value in metadata.items()])
    members, offset = [f'"{METADATA}":{{{pairs}}}'] if metadata else [], 0
    for _, _, _, name, size, fields, _ in rows:
        members.append(f'{json_string(name)}:{{{fields},"data_offsets":[{offset},{offset + size}]}}')
        offset += size

    return padded(f"{{{','.join(members)}}}".encode()), [row[-1] for row in rows]


def padded(text: bytes) -> bytes:
    """The start of a plaintext with this index, after which tensors are aligned."""
    text += b" " * (-(LENGTH_BYTES + len(text)) % 16)
    if len(text) > MAX_INDEX_BYTES:
        raise TooLarge
    return with_length(text)


def with_length(text: bytes) -> bytes:
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def is_zip(start: bytes) -> bool:
    """From a file's first 9 bytes. An index of 64 MiB may have a length that reads as a zip's mark."""
    return start.startswith(b"PK\3\4") and start[LENGTH_BYTES : LENGTH_BYTES + 1] != b"{"


def not_safetensors(reason: str) -> CorruptFileError:
    return CorruptFileError(
        f"the file decrypts, but what is inside is not a valid safetensors file: {reason}. "
        "torchkem.open and `torchkem decrypt` give its bytes."
    )


def decode_length(start: bytes) -> int:
    """`start` is the plaintext's first bytes: the length, and the first of the index if there is one."""
    if (length := int.from_bytes(start[:LENGTH_BYTES], "little")) <= MAX_INDEX_BYTES:
        return length
    if start[LENGTH_BYTES:] in (b"", b"{"):
        raise not_safetensors(f"its index would be over the limit of {MAX_INDEX_BYTES} bytes")
    if re.match(rb"PK\x03\x04|\x80[\x02-\x05]", start):
        raise CorruptFileError(
            "the file decrypts, but what is inside is a torch.save file (a zip or a pickle), not a safetensors file. "
            'Read it with torch.load(torchkem.open(path, "rb", identities=identity)).'
        )
    raise not_safetensors("it does not start as one")


def ends_past(text: bytes, size: int) -> bool:
    """Whether a search, which is far quicker than `decode`, finds a tensor that ends after `size` bytes of data."""
    return max(map(int, _TENSOR_END.findall(text)), default=0) > size


def decode(text: bytes) -> Index:
    try:
        index = json.loads(text.decode())
    except (ValueError, RecursionError):
        index = None
    if not isinstance(index, dict):
        raise not_safetensors("its index is not a JSON object")
    metadata = index.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise not_safetensors("its metadata is not strings")

    position = data_begin = LENGTH_BYTES + len(text)
    entries = {name: _entry(name, fields, data_begin) for name, fields in index.items()}
    in_order = sorted(entries.values(), key=attrgetter("begin", "end"))
    for entry in in_order:
        if entry.begin != position:
            raise not_safetensors("its tensors overlap, or have gaps between them")
        position = entry.end
    return Index(entries, in_order, metadata, data_begin, position)


def _entry(name: str, fields: Any, data_begin: int) -> Entry:
    try:
        dtype, shape, (begin, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
        if type(begin) is type(end) is int and begin >= 0 and type(shape) is list and len(shape) <= MAX_DIMENSIONS:
            reach = 1  # even an empty tensor has strides, which must not overflow
            for size in shape:
                if type(size) is not int or size < 0 or (reach := reach * (size or 1)) >= 2**59:
                    raise ValueError
            if (0 if 0 in shape else reach) * _BITS[dtype] == 8 * (end - begin):
                return Entry(name, dtype, shape, data_begin + begin, data_begin + end)
    except (LookupError, TypeError, ValueError):
        pass
    raise not_safetensors(f"{quoted(name[:100])} has an unknown dtype, or a shape that does not fit its bytes")
