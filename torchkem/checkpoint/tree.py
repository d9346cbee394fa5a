"""Nested state as JSON and named tensors. docs/file-format.md defines the nodes. Nothing is pickled."""

import base64
import io
import json
import pathlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from torchkem.checkpoint import dict_keys
from torchkem.checkpoint.index import MAX_INDEX_BYTES, METADATA
from torchkem.errors import CorruptFileError, quoted
from torchkem.signing import documents

KEY = "torchkem"  # in the safetensors metadata
FORMAT = "format", "pt"  # there too, since Accelerate and Transformers refuse metadata without it
ADDED_FORMAT = "added_format"  # beside the tree, if the caller gave none
VERSION = 2
MAX_DEPTH = 64

Node = list[Any]
Path = tuple[Any, ...]

MAPPINGS: dict[str, type[dict[Any, Any]]] = {"ordered_dict": OrderedDict, "counter": Counter, "dict": dict}
PATHS = {"path": pathlib.Path, "posix_path": pathlib.PurePosixPath, "windows_path": pathlib.PureWindowsPath}
_PLAIN = {"none": type(None), "bool": bool, "int": int, "str": str}
_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if type(dtype) is torch.dtype}


class Names:
    """Gives each tensor in a state a name of its own, from its path."""

    def __init__(self) -> None:
        self._taken = {METADATA: 1}  # with the last number that each was given
        self._room = MAX_INDEX_BYTES

    def new(self, path: Path) -> str:
        name = base = ".".join([f"{step}" for step in path]) if path else "tensor"
        if not name.isascii():  # a lone surrogate would make the index unreadable for safetensors
            name = base = name.encode(errors="replace").decode()
        while name in self._taken:
            self._taken[base] += 1
            name = f"{base}#{self._taken[base]}"
        self._taken[name] = 1
        self._room -= len(name)
        if self._room < 0:
            raise ValueError(f"the tensors' names are over the limit of {MAX_INDEX_BYTES} characters in all.")
        return name


def value_of(kind: str, tensor: Tensor) -> object:
    """What a node of this type stands for, from the tensor that it names."""
    if kind == "tensor":
        return tensor
    array = tensor.cpu().numpy()
    return array if kind == "ndarray" else array.tobytes()


class Values:
    """`value_of` by name. Each is made once, since a file may name one many times."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._made: dict[tuple[str, str], object] = {}

    def of(self, kind: str, name: str, _: Path = ()) -> object:
        if (kind, name) not in self._made:
            self._made[kind, name] = value_of(kind, self._tensors[name])
        return self._made[kind, name]


def stored_names(metadata: Mapping[str, str], stored: Collection[str]) -> dict[str, str]:
    """Every tensor's name, with the name that it is stored under: for tied tensors, that of the first."""
    found, names, seen = {name: name for name in stored}, Names(), set()

    def leaf(kind: str, name: str, path: Path) -> None:
        alias = names.new(path)
        found.setdefault(alias if name in seen else name, found[name])
        seen.add(name)

    walk(metadata, leaf)
    return found


def callers_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Without what torchkem added. The tree must have been walked, which checks it."""
    added = KEY in metadata and json.loads(metadata[KEY]).get(ADDED_FORMAT) is True
    ours = KEY, *documents.KEYS
    return {key: value for key, value in metadata.items() if key not in ours and not (added and (key, value) == FORMAT)}


def walk(metadata: Mapping[str, str], leaf: Callable[[str, str, Path], object], stored: Iterable[str] = ()) -> Any:
    """The state that the metadata describes. `leaf` makes what a node names, from its type, that name and its path.

    Each of `stored` that the tree leaves out, as after an edit or in a file with no tree, joins the state by name.
    """
    builder = Builder(leaf)
    try:
        document: Any = json.loads(metadata[KEY]) if KEY in metadata else {"version": 1, "tree": ["dict", []]}
        if document["version"] > VERSION:
            raise CorruptFileError("this checkpoint is in a newer version of the format. Upgrade torchkem to read it.")
        if document["version"] not in range(1, VERSION + 1):
            raise ValueError
        state = builder.value(document["tree"], ())
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise CorruptFileError("the file decrypts, but its tree of state is malformed or past a limit.") from None
    for name in (name for name in stored if name not in builder.named):
        if not isinstance(state, dict) or name in state:
            raise CorruptFileError(
                f"the file holds a tensor {quoted(name[:100])} that its tree of state has no place for. "
                "safe_open reads every tensor by name."
            )
        state[name] = leaf("tensor", name, (name,))
    return state


class Builder:
    """Raises one of Python's own errors for a malformed node."""

    def __init__(self, leaf: Callable[[str, str, Path], object]) -> None:
        self._leaf = leaf
        self.named: set[str] = set()

    def value(self, node: Node, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError
        match node:
            case ["tensor" | "ndarray" | "long_bytes" as kind, str(name)]:
                if kind == "long_bytes" and name in self.named:  # each use may be a copy
                    raise ValueError
                self.named.add(name)
                return self._leaf(kind, name, path)
            case [kind, value] if type(value) is _PLAIN.get(kind):
                return value
            case ["float", str(text)]:
                return float.fromhex(text)
            case ["bytes", str(text)]:
                return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
            case ["list" | "tuple" as kind, list(items)]:
                values = [self.value(item, (*path, i)) for i, item in enumerate(items)]
                return values if kind == "list" else tuple(values)
            case ["set" | "frozenset" as kind, list(items)]:
                if dict_keys.past_a_limit(members := [self._key(item, path) for item in items], in_set=True):
                    raise ValueError
                return set(members) if kind == "set" else frozenset(members)
            case ["complex", str(real), str(imaginary)]:
                return complex(float.fromhex(real), float.fromhex(imaginary))
            case ["bytearray", ["bytes" | "long_bytes", _] as data]:
                return bytearray(self.value(data, path) or b"")
            case ["bytes_io", ["bytes" | "long_bytes", _] as data, int(position)]:
                (file := io.BytesIO(self.value(data, path))).seek(position)
                return file
            case ["dtype", str(text)]:
                return _DTYPES[text]
            case ["device", str(text)]:
                with suppress(RuntimeError):
                    return torch.device(text)
            case [kind, str(text)]:
                return PATHS[kind](text)
            case [kind, list(pairs)]:
                return self._mapping(MAPPINGS[kind](), pairs, path)
            case ["ordered_dict", list(pairs), metadata]:
                mapping = self._mapping(OrderedDict(), pairs, path)
                mapping._metadata = self.value(metadata, (*path, "_metadata"))
                return mapping
        raise ValueError

    def _key(self, node: Node, path: Path) -> Any:
        return self.value(node, (*path, None))

    def _mapping(self, mapping: Any, pairs: list[Any], path: Path) -> Any:
        keys = [self._key(key_node, path) for key_node, _ in pairs]
        if dict_keys.past_a_limit(keys):
            raise ValueError
        for key, (_, node) in zip(keys, pairs, strict=True):
            mapping[key] = self.value(node, (*path, key))
        return mapping
