"""From nested state to its tree and its named tensors. What cannot be stored is refused by its path.

Each node is written as JSON at once. Building lists for json.dumps would take longer, while a GPU waits.
"""

import io
import json
from collections import OrderedDict
from collections.abc import Callable
from json.encoder import encode_basestring_ascii as json_string
from typing import Any

import numpy as np
import torch
from torch import Tensor, strided
from torch.nn.parameter import is_lazy

from torchkem.age.header import encode_base64
from torchkem.checkpoint import dict_keys, index, tree
from torchkem.checkpoint.deferred import Deferred
from torchkem.checkpoint.index import DTYPE_NAMES, MAX_DIMENSIONS
from torchkem.checkpoint.tree import MAPPINGS, MAX_DEPTH, Path
from torchkem.errors import printable, quoted
from torchkem.host import to_tensor
from torchkem.memory import CPU

MAX_INT_BITS = 2048  # Python can always be told to refuse longer numerals
_SHORT_BYTES = 256  # that take less room in the tree than a tensor's entry would


def flatten(state: object, added_format: bool, bytes_apart: bool) -> tuple[str, dict[str, Tensor]]:
    """The tree's JSON, in the oldest version that can hold it, and the tensors that it names."""
    flattener = _Flattener(bytes_apart)
    root = flattener.node(state, ())
    added = f',"{tree.ADDED_FORMAT}":true' if added_format else ""
    return f'{{"version":{flattener.version},"tree":{root}{added}}}', flattener.tensors


def view_of(tensor: Tensor) -> object:
    """The same for tied tensors, and only for them."""
    if type(tensor) is Deferred or not tensor.numel():  # whose addresses are all 0
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _shown(step: object, as_text: Callable[[object], str]) -> str:
    return quoted(step) if isinstance(step, bytes) else printable(as_text(step))


def place(path: Path, root: str = "state") -> str:
    return root + "".join(f"[{_shown(step, repr)}]" for step in path[:8]) + ("..." if len(path) > 8 else "")


def _refusal(path: Path, what: str, advice: str) -> TypeError:
    dotted = f" ({'.'.join(_shown(step, str) for step in path)})" if len(path) > 1 else ""
    return TypeError(f"{place(path)}{dotted} is {what}, which cannot be stored. {advice}")


class _Flattener:
    def __init__(self, bytes_apart: bool) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.version = 1
        self._names, self._bytes_apart, self._room = tree.Names(), bytes_apart, index.MAX_INDEX_BYTES
        self._name_by_address: dict[int, str] = {}
        self._name_by_view: dict[object, str] = {}

    def node(self, value: object, path: Path, is_key: bool = False) -> str:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"{place(path)} is nested over the limit of {MAX_DEPTH} deep, or contains itself.")
        if isinstance(value, Tensor) and not is_key:
            return f'["tensor",{self._store(value, path)}]'
        if isinstance(value, np.generic) and value.dtype.kind in "biufcSU":
            value = value.item()
        match value:
            case str():
                return f'["str",{json_string(value)}]'
            case None:
                return '["none",null]'
            case bool():
                return '["bool",true]' if value else '["bool",false]'
            case int():
                if value.bit_length() > MAX_INT_BITS:
                    raise ValueError(f"{place(path)} is an int over the limit of {MAX_INT_BITS} bits.")
                return f'["int",{int.__index__(value)}]'
            case float():
                return f'["float","{float.hex(value)}"]'
            case bytes():
                return self._bytes(value, path, is_key)
            case tuple() | list():
                items = [self.node(item, (*path, i), is_key) for i, item in enumerate(value)]
                if isinstance(value, tuple) or not is_key:
                    return _collection("tuple" if isinstance(value, tuple) else "list", items)
            case dict() if not is_key:
                return self._mapping(value, path)
            case np.ndarray() if not is_key and not isinstance(value, np.ma.MaskedArray):
                return f'["ndarray",{self._store(from_numpy(value, path), path)}]'
        if node := self._node_of_version_2(value, path, is_key):
            self.version = 2
            return node
        what = f"{'a dict key or set member ' if is_key else ''}of type {type(value).__name__}"
        raise _refusal(
            path, what, "Use tensors, dicts, lists, tuples and plain values; for a module, its state_dict()."
        )

    def _node_of_version_2(self, value: object, path: Path, is_key: bool) -> str | None:
        match value:
            case torch.dtype() | torch.device():
                return f'["{type(value).__name__}",{json_string(str(value))}]'
            case complex():
                return f'["complex","{value.real.hex()}","{value.imag.hex()}"]'
            case frozenset() | set() if isinstance(value, frozenset) or not is_key:
                items = [self.node(item, (*path, i), is_key=True) for i, item in enumerate(value)]
                if limit := dict_keys.past_a_limit([_as_read(item) for item in items], in_set=True):
                    raise ValueError(f"{place(path)} is over the limit of {limit}.")
                return _collection("set" if isinstance(value, set) else "frozenset", items)
            case bytearray() if not is_key:
                return f'["bytearray",{self._bytes(value, path)}]'
            case io.BytesIO() if not is_key and not value.closed:
                return f'["bytes_io",{self._bytes(value.getvalue(), path)},{value.tell():d}]'
        kind = next((kind for kind, base in tree.PATHS.items() if isinstance(value, base)), None)
        # The path of another library may be a subclass that stands for a URL.
        return f'["{kind}",{json_string(str(value))}]' if kind and "://" not in str(value) else None

    def _bytes(self, data: bytes | bytearray, path: Path, is_key: bool = False) -> str:
        if self._bytes_apart and len(data) > _SHORT_BYTES and not is_key:
            self.version = 2
            tensor = Deferred([len(data)], torch.uint8, CPU, lambda begin, end: to_tensor(data[begin:end]))
            return f'["long_bytes",{self._store(tensor, path)}]'
        self._room -= 4 * len(data) // 3
        if self._room < 0:
            raise index.TooLarge
        return f'["bytes","{encode_base64(data)}"]'

    def _mapping(self, value: dict[Any, Any], path: Path) -> str:
        pairs, steps, may_nest = [], [], len(path) < MAX_DEPTH
        for key, item in value.items():
            if type(key) is str and isinstance(item, Tensor) and may_nest:  # as below, but sooner
                pairs.append(f'[["str",{json_string(key)}],["tensor",{self._store(item, (*path, key))}]]')
                steps.append(key)
                continue
            key_node = f'["str",{json_string(key)}]' if type(key) is str else self.node(key, (*path, key), is_key=True)
            # Names come from keys as a reader will see them.
            steps.append(key if type(key) in (str, int) else _as_read(key_node))
            pairs.append(f"[{key_node},{self.node(item, (*path, steps[-1]))}]")
        if limit := dict_keys.past_a_limit(steps):
            raise ValueError(f"{place(path)} is over the limit of {limit}.")
        kind = next(kind for kind, base in MAPPINGS.items() if isinstance(value, base))
        if isinstance(value, OrderedDict) and hasattr(value, "_metadata"):
            return _collection(kind, pairs, "," + self.node(value._metadata, (*path, "_metadata")))
        return _collection(kind, pairs)

    def _store(self, tensor: Tensor, path: Path) -> str:
        """The name that it is stored under, as JSON."""
        if problem := unfit(tensor):
            raise _refusal(path, *problem)
        name = self._names.new(path)
        first = self._name_by_address.setdefault(0 if type(tensor) is Deferred else tensor.data_ptr(), name)
        if first is not name:  # only then can it be tied, and a whole view takes long to compare
            self._name_by_view.setdefault(view_of(self.tensors[first]), first)
            first = self._name_by_view.setdefault(view_of(tensor), name)
        if first is name:
            self.tensors[name] = tensor
        return json_string(first)


def _collection(kind: str, items: list[str], more: str = "") -> str:
    return f'["{kind}",[{",".join(items)}]{more}]'


def _as_read(key: str) -> Any:
    return tree.Builder(lambda *_: None).value(json.loads(key), ())


def unfit(tensor: Tensor) -> tuple[str, str] | None:
    """What it is and what to do, if its values are not in memory as a file would hold them."""
    kind = type(tensor)
    if kind is Deferred:
        return None
    if kind is not Tensor and (kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ or is_lazy(tensor)):
        return f"of type {kind.__name__}", "Convert it to a plain tensor that holds its values."
    if tensor.layout is not strided or tensor.is_nested:
        return "a sparse or nested tensor", "Store its parts, or call to_dense()."
    if not tensor.is_cuda and not tensor.is_cpu:
        return f"a tensor on {tensor.device}", "Use CPU and CUDA tensors."
    dtype, dimensions, offset = tensor.dtype, tensor.ndim, tensor.storage_offset()
    if tensor.data_ptr() in (0, offset and offset * dtype.itemsize) and tensor.numel():
        return "a tensor whose storage is freed", "Gather a sharded parameter first, as state_dict() does."
    if dtype not in DTYPE_NAMES:
        return f"a tensor of {dtype}", "Use a dtype that safetensors has."
    if dimensions > MAX_DIMENSIONS or (dimensions == 0 and dtype == torch.float4_e2m1fn_x2):
        return f"a {dimensions}-dimensional tensor of {dtype}", "Reshape it."
    return None


def from_numpy(array: np.ndarray, path: Path) -> Tensor:
    try:
        dense = np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E", "A"])
        # NumPy calls an array contiguous whatever the strides of its dimensions of one or none. Flattening drops them.
        return torch.from_numpy(np.frombuffer(dense.ravel(), dense.dtype).reshape(dense.shape))
    except (TypeError, ValueError):
        raise _refusal(path, f"an array of {array.dtype}", "Use a dtype that safetensors has.") from None
