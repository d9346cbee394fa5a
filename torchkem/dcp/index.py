"""The index of a distributed checkpoint, as nested state. docs/file-format.md defines it.

Anyone with the public key can write one, and torch's planners trust what they are given. So all of it is checked.
Its numbers index dicts only as text, for the reason in `checkpoint/dict_keys.py`.
"""

import itertools
import math
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchkem.checkpoint.index import DTYPE_NAMES, DTYPES, MAX_DIMENSIONS
from torchkem.checkpoint.tree import MAX_DEPTH
from torchkem.dcp_names import PART
from torchkem.errors import CorruptFileError, quoted

VERSION = 1
MAX_BYTES = 1 << 30
MAX_GAPS = 1 << 20  # in all lists together. torch leaves one where a list held an empty dict
# A planner may allocate all that the index lists, and tied tensors are listed many times.
MAX_EXPANSION, FREE_BYTES = 1024, 256 << 20

# The end of a shard's name, and its fingerprint, as they stand in the JSON of the index.
_PLACE_TEXT = rb"-%b.age\"],[\"str\",\"%b\""
_PLACE = re.compile(re.escape(_PLACE_TEXT).replace(b"%b", b"[0-9a-f]{%d}") % (32, 64))

Shape = tuple[int, ...]


class Shard(NamedTuple):
    """One rank's file."""

    name: str
    fingerprint: bytes
    digest: bytes = b""  # of its own index, in a signed checkpoint


class Block(NamedTuple):
    """The part of a tensor that one rank holds, which torch calls a chunk. It is not empty."""

    rank: int
    offsets: Shape
    sizes: Shape


class Sharded(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    blocks: list[Block]


class Index(NamedTuple):
    shards: list[Shard]  # by rank
    items: dict[str, Sharded | int]  # for an item that is no tensor, the rank that holds it
    planner_data: dict[Any, Any] | None  # under an item's name, its path in the nested state


def encode(index: Index) -> dict[str, Any]:
    def item(found: Sharded | int) -> object:
        if isinstance(found, int):
            return found
        # An array, since a thousand ranks' blocks would not fit the limit on plain values.
        table = np.array([(rank, *offsets, *sizes) for rank, offsets, sizes in found.blocks], dtype=np.int64)
        return [DTYPE_NAMES[found.dtype], list(found.shape), table.reshape(-1, 1 + 2 * len(found.shape))]

    digests = {"digests": [shard.digest.hex() for shard in index.shards]}
    return {
        "dcp_version": VERSION,
        "shards": [[shard.name, shard.fingerprint.hex()] for shard in index.shards],
        "items": {name: item(found) for name, found in index.items.items()},
        "planner_data": index.planner_data,
    } | (digests if any(digests["digests"]) else {})


def without_places(text: bytes) -> bytes:
    """What the signature of an index covers. `rekey` renews the shards' names and fingerprints, so those are zeros."""
    return _PLACE.sub(lambda _: _PLACE_TEXT % (b"0" * 32, b"0" * 64), text)


def with_places(text: bytes, old: Sequence[Shard], new: Sequence[Shard]) -> bytes:
    """The index of these shards' copies, under the same signature."""

    def place(shard: Shard) -> bytes:
        return _PLACE_TEXT % (shard.name[-36:-4].encode(), shard.fingerprint.hex().encode())

    pairs = zip(old, new, strict=True)
    renewed = {place(one): place(other) for one, other in pairs if one.name[:-36] == other.name[:-36]}
    if len(renewed.keys() & _PLACE.findall(text)) < len(old):  # the new index would name a shard that is then removed
        raise CorruptFileError("the checkpoint's index was replaced meanwhile, or is not written as torchkem does.")
    return _PLACE.sub(lambda found: renewed.get(found[0], found[0]), text)


def decode(state: object, size: int) -> Index:
    """`size` is that of the plaintext that `state` came from."""
    match state:
        case {"dcp_version": int(version)} if version > VERSION:
            raise CorruptFileError("this checkpoint is in a newer version of the format. Upgrade torchkem to read it.")
        case {"dcp_version": int(1), "shards": list(shards), "items": dict(items), "planner_data": data, **more}:
            try:
                index = Index(_shards(shards, more.get("digests")), _items(items, size), data)
                check(index)
            except ValueError as error:
                raise CorruptFileError(f"the checkpoint's index decrypts, but is malformed: {error}.") from None
            return index
    raise CorruptFileError("the file decrypts, but is not the index of a distributed checkpoint.")


def _shards(places: list[Any], digests: object) -> list[Shard]:
    digests = [""] * len(places) if digests is None else digests
    if not isinstance(digests, list) or [type(one) for one in digests] != [str] * len(places):
        raise ValueError("it does not have one digest for each shard")
    return list(map(_shard, places, digests))


def _shard(fields: object, digest: str) -> Shard:
    match fields:
        case [str(name), str(fingerprint)] if PART.fullmatch(name):  # so no name leads outside the directory
            return Shard(name, bytes.fromhex(fingerprint), bytes.fromhex(digest))
    raise ValueError("a shard does not have a name that torchkem gives")


def _items(stored: dict[Any, Any], room: int) -> dict[str, Sharded | int]:
    items: dict[str, Sharded | int] = {}
    for pair in stored.items():
        match pair:
            case str(name), int(rank):
                items[name] = rank
            case str(name), [str(dtype), list(shape), np.ndarray(ndim=2) as table]:
                if (room := room - table.nbytes) < 0:  # a file may name one array any number of times
                    raise ValueError("it lists more parts than it holds")
                items[name] = _tensor(dtype, shape, table)
            case _:
                raise ValueError("an item is neither a tensor nor a rank")
    return items


def _tensor(dtype: str, shape: list[Any], table: np.ndarray) -> Sharded:
    if dtype not in DTYPES or not all(type(size) is int for size in shape):
        raise ValueError("a tensor has an unknown dtype, or a shape that is not integers")
    if table.dtype != np.int64 or table.shape[1] != 1 + 2 * len(shape):
        raise ValueError("a table of parts does not fit its tensor")
    cut = 1 + len(shape)
    blocks = [Block(row[0], tuple(row[1:cut]), tuple(row[cut:])) for row in table.tolist()]
    return Sharded(DTYPES[dtype], tuple(shape), blocks)


def check(index: Index) -> None:
    """Raises ValueError, with a reason, for an index that may be neither saved nor loaded."""
    if len({shard.name for shard in index.shards}) < len(index.shards):
        raise ValueError("a shard is listed twice")
    for name, item in index.items.items():
        ranks = [item] if isinstance(item, int) else [block.rank for block in item.blocks]
        if not all(0 <= rank < len(index.shards) for rank in ranks):
            raise ValueError(f"{quoted(name[:100])} is in no shard")
        if isinstance(item, Sharded):
            _check_tensor(name, item)
    if not isinstance(index.planner_data, dict | None):
        raise ValueError("the planner's data is not a dict")
    paths = index.planner_data or {}
    _check_nesting(_checked_path(name, paths.get(name, (name,))) for name in index.items)


def _check_tensor(name: str, tensor: Sharded) -> None:
    shape = tensor.shape
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise ValueError(f"the shape of {quoted(name[:100])} is negative or past a limit")
    if not _tile(tensor.blocks, shape):
        raise ValueError(f"the parts of {quoted(name[:100])} overlap, leave a gap or lie outside it")


def _tile(blocks: list[Block], shape: Shape) -> bool:
    """Whether the blocks cover each element once, in linear time.

    Stretch each axis at random, and compare volumes. Only a tiling gives equal ones, but for a chance below 2^-57.
    """
    axes: list[dict[str, int]] = [defaultdict(lambda: secrets.randbits(64)) for _ in shape]

    def volume(offsets: Iterable[int], sizes: Shape) -> int:
        edges = zip(axes, offsets, sizes, strict=True)
        return math.prod(axis[str(at + size)] - axis[str(at)] for axis, at, size in edges)

    if any(min(block.sizes, default=1) < 1 for block in blocks):
        return False
    return sum(volume(block.offsets, block.sizes) for block in blocks) == volume([0] * len(shape), shape)


def _checked_path(name: str, path: Any) -> tuple[str | int, ...]:
    valid = type(path) in (tuple, list) and 0 < len(path) <= MAX_DEPTH and type(path[0]) is str
    valid = valid and all(type(step) is str or (type(step) is int and 0 <= step < 2**31) for step in path)
    if not valid or ".".join(map(str, path)) != name:
        raise ValueError(f"the planner's data for {quoted(name[:100])} is not its path, at most {MAX_DEPTH} deep")
    return tuple(path)


def _check_nesting(paths: Iterable[tuple[str | int, ...]]) -> None:
    """A planner may rebuild the dicts and lists that these paths lead through."""
    root: dict[Any, Any] = {}
    containers = []
    for path in paths:  # a list's indices become bytes, which stay apart from a dict's keys
        container, (*steps, last) = root, (b"%d" % step if isinstance(step, int) else step for step in path)
        for step in steps:
            if step not in container:
                containers.append(container.setdefault(step, {}))
            if (container := container[step]) is None:
                raise ValueError("one item lies inside another")
        if container.setdefault(last, None) is not None:
            raise ValueError("one item lies inside another")

    kinds = [set(map(type, container)) for container in containers]
    if {bytes, str} in kinds:
        raise ValueError("a path leads through both a dict and a list")
    lists = (one for one, kind in zip(containers, kinds, strict=True) if bytes in kind)
    if sum(max(map(int, one)) + 1 - len(one) for one in lists) > MAX_GAPS:
        raise ValueError(f"its lists have over the limit of {MAX_GAPS} gaps")


def claims_too_much(index: Index, sizes: Iterable[int | None]) -> bool:
    """Whether the tensors are out of all proportion to the shards, of whose sizes it reads as few as it can."""
    tensors = (item for item in index.items.values() if isinstance(item, Sharded))
    excess = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors) - FREE_BYTES
    held = itertools.accumulate(filter(None, sizes))
    return excess > 0 and all(MAX_EXPANSION * total < excess for total in held)
