"""Nested state as JSON and named tensors. docs/file-format.md defines the nodes. Nothing is pickled."""

import base64
import functools
import json
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from torchkem.checkpoint import dict_keys
from torchkem.checkpoint.index import DTYPE_NAMES, MAX_DIMENSIONS, MAX_INDEX_BYTES, METADATA
from torchkem.errors import CorruptFileError, printable, quoted

KEY = "torchkem"  # in the safetensors metadata
VERSION = 1
MAX_DEPTH = 64
MAX_INT_BITS = 2048  # Python can always be told to refuse longer numerals

Node = list[Any]
Path = tuple[Any, ...]

_PLAIN = {"none": type(None), "bool": bool, "int": int, "str": str}
_MAPPINGS: dict[str, type[dict[Any, Any]]] = {"ordered_dict": OrderedDict, "counter": Counter, "dict": dict}


class Names:
    """Gives each tensor in a state a name of its own, from its path."""

    def __init__(self) -> None:
        self._taken = {METADATA: 1}  # with the last number that each was given
        self._room = MAX_INDEX_BYTES

    def __call__(self, path: Path) -> str:
        # A lone surrogate would make the index unreadable for safetensors.
        name = base = ".".join(map(str, path)).encode(errors="replace").decode() if path else "tensor"
        while name in self._taken:
            self._taken[base] += 1
            name = f"{base}#{self._taken[base]}"
        self._taken[name] = 1
        self._room -= len(name)
        if self._room < 0:
            raise ValueError(f"the tensors' names are over the limit of {MAX_INDEX_BYTES} characters in all.")
        return name


def flatten(state: object) -> tuple[str, dict[str, Tensor]]:
    """The tree's JSON, and the tensors that it names."""
    flattener = _Flattener()
    tree = flattener.node(state, ())
    return json.dumps(
        {"version": VERSION, "tree": tree}, separators=(",", ":"), check_circular=False
    ), flattener.tensors


def _shown(step: object, as_text: Callable[[object], str]) -> str:
    return quoted(step) if isinstance(step, bytes) else printable(as_text(step))


def _place(path: Path) -> str:
    return "state" + "".join(f"[{_shown(step, repr)}]" for step in path[:8]) + ("..." if len(path) > 8 else "")


def _refusal(path: Path, what: str, advice: str) -> TypeError:
    dotted = f" ({'.'.join(_shown(step, str) for step in path)})" if len(path) > 1 else ""
    return TypeError(f"{_place(path)}{dotted} is {what}, which cannot be stored. {advice}")


class _Flattener:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names = Names()
        self._name_by_view: dict[object, str] = {}

    def node(self, value: object, path: Path, is_key: bool = False) -> Node:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"{_place(path)} is nested over the limit of {MAX_DEPTH} deep, or contains itself.")
        if isinstance(value, Tensor) and not is_key:
            return ["tensor", self._store(value, path)]
        if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
            value = value.item()
        match value:
            case str():
                return ["str", str.__str__(value)]
            case None | bool():
                return ["none" if value is None else "bool", value]
            case int():
                if value.bit_length() > MAX_INT_BITS:
                    raise ValueError(f"{_place(path)} is an int over the limit of {MAX_INT_BITS} bits.")
                return ["int", int.__index__(value)]
            case float():
                return ["float", float.hex(value)]
            case bytes():
                return ["bytes", base64.b64encode(value).decode().rstrip("=")]
            case tuple() | list():
                items = [self.node(item, (*path, i), is_key) for i, item in enumerate(value)]
                if isinstance(value, tuple) or not is_key:
                    return ["tuple" if isinstance(value, tuple) else "list", items]
            case dict() if not is_key:
                return self._mapping(value, path)
            case np.ndarray() if not is_key and not isinstance(value, np.ma.MaskedArray):
                return ["ndarray", self._store(_from_numpy(value, path), path)]
        what = f"{'a dict key ' if is_key else ''}of type {type(value).__name__}"
        raise _refusal(
            path, what, "Use tensors, dicts, lists, tuples and plain values; for a module, its state_dict()."
        )

    def _mapping(self, value: dict[Any, Any], path: Path) -> Node:
        pairs, steps = [], []
        for key, item in value.items():
            key_node, step = ["str", key], key
            if type(key) is not str:  # names come from keys as a reader will see them
                key_node = self.node(key, (*path, key), is_key=True)
                step = _Builder(lambda *_: None).value(key_node, ())
            pairs.append([key_node, self.node(item, (*path, step))])
            steps.append(step)
        if limit := dict_keys.past_a_limit(steps):
            raise ValueError(f"{_place(path)} is over the limit of {limit}.")
        node: Node = [next(kind for kind, base in _MAPPINGS.items() if isinstance(value, base)), pairs]
        if isinstance(value, OrderedDict) and hasattr(value, "_metadata"):
            node.append(self.node(value._metadata, (*path, "_metadata")))
        return node

    def _store(self, tensor: Tensor, path: Path) -> str:
        _check_tensor(tensor, path)
        name = self._names(path)
        address = tensor.data_ptr()  # which is 0 for every empty tensor
        view = (address, tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg())
        first = self._name_by_view.setdefault(view if tensor.numel() else id(tensor), name)
        if first is name:
            self.tensors[name] = tensor
        return first


def _check_tensor(tensor: Tensor, path: Path) -> None:
    kind = type(tensor)
    if kind is not Tensor and (kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ or is_lazy(tensor)):
        raise _refusal(path, f"of type {kind.__name__}", "Convert it to a plain tensor that holds its values.")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise _refusal(path, "a sparse or nested tensor", "Store its parts, or call to_dense().")
    if not tensor.is_cpu and not tensor.is_cuda:
        raise _refusal(path, f"a tensor on {tensor.device}", "Only CPU and CUDA tensors can be.")
    if tensor.numel() and tensor.data_ptr() in (0, tensor.storage_offset() * tensor.itemsize):
        raise _refusal(
            path, "a tensor whose storage is freed", "Gather a sharded parameter first, as state_dict() does."
        )
    if tensor.dtype not in DTYPE_NAMES:
        raise _refusal(path, f"a tensor of {tensor.dtype}", "Use a dtype that safetensors has.")
    if tensor.dim() > MAX_DIMENSIONS or (tensor.dim() == 0 and tensor.dtype == torch.float4_e2m1fn_x2):
        raise _refusal(path, f"a {tensor.dim()}-dimensional tensor of {tensor.dtype}", "Reshape it.")


def _from_numpy(array: np.ndarray, path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"]))
    except TypeError:
        raise _refusal(path, f"an array of {array.dtype}", "Use a dtype that safetensors has.") from None


def unflatten(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> Any:
    on_host = functools.cache(lambda name: tensors[name].cpu())  # a file may name one array any number of times

    def leaf(kind: str, name: str, path: Path) -> object:
        return tensors[name] if kind == "tensor" else on_host(name).numpy()

    return walk(metadata[KEY], leaf) if KEY in metadata else dict(tensors)


def stored_names(metadata: Mapping[str, str], stored: Mapping[str, object]) -> dict[str, str]:
    """Every tensor's name, with the name that it is stored under: for tied tensors, that of the first."""
    found, names = {name: name for name in stored}, Names()
    if KEY in metadata:
        walk(metadata[KEY], lambda _, name, path: found.setdefault(names(path), found[name]))
    return found


def walk(text: str, leaf: Callable[[str, str, Path], object]) -> Any:
    """The state in a tree's JSON. `leaf` makes each tensor or array from its node's type and name, and its path."""
    try:
        document = json.loads(text)
        if document["version"] > VERSION:
            raise CorruptFileError("this checkpoint is in a newer version of the format. Upgrade torchkem to read it.")
        if document["version"] != VERSION:
            raise ValueError
        return _Builder(leaf).value(document["tree"], ())
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise CorruptFileError("the file decrypts, but its tree of state is malformed or past a limit.") from None


class _Builder:
    """Raises one of Python's own errors for a malformed node."""

    def __init__(self, leaf: Callable[[str, str, Path], object]) -> None:
        self._leaf = leaf

    def value(self, node: Node, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError
        match node:
            case ["tensor" | "ndarray" as kind, str(name)]:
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
            case [kind, list(pairs)]:
                return self._mapping(_MAPPINGS[kind](), pairs, path)
            case ["ordered_dict", list(pairs), metadata]:
                mapping = self._mapping(OrderedDict(), pairs, path)
                mapping._metadata = self.value(metadata, (*path, "_metadata"))
                return mapping
        raise ValueError

    def _mapping(self, mapping: Any, pairs: list[Any], path: Path) -> Any:
        keys = [self.value(key_node, (*path, None)) for key_node, _ in pairs]
        if dict_keys.past_a_limit(keys):
            raise ValueError
        for key, (_, node) in zip(keys, pairs, strict=True):
            mapping[key] = self.value(node, (*path, key))
        return mapping
