"""`into=`: decrypting into tensors that the caller already has."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import ranges, window_bytes
from torchkem.checkpoint import tree
from torchkem.checkpoint.flattening import place, unfit, view_of
from torchkem.checkpoint.index import Entry, Index
from torchkem.checkpoint.plaintext import is_dense, parts_beside
from torchkem.checkpoint.tree import Path
from torchkem.memory import CPU, destination

Advance = Callable[[int], object]
Leaf = tuple[str, Entry, Path]  # a node's type, what it names, and its path


class Targets:
    """The tensors of a state, by path."""

    def __init__(self, into: object) -> None:
        if not isinstance(into, Tensor | Mapping | list | tuple):
            raise TypeError(f"into must be a state, got {type(into).__name__}. For a module, pass its state_dict().")
        self._tensors = dict(_tensors_in(into, ()))
        # If any is on a GPU, all are decrypted there: a chunk may hold bytes of several.
        self.gpu = next((tensor.device for tensor in self._tensors.values() if tensor.is_cuda), None)

    def fill(self, found: Index, decryptor: Decryptor, advance: Advance) -> Any:
        """The file's state, made of these tensors. None is written until all are known to fit."""
        leaves: list[Leaf] = []
        tree.walk(found.metadata, lambda kind, name, at: leaves.append((kind, found.entries[name], at)), found.entries)
        takers = self._takers(leaves, decryptor)
        plain = {entry.name for kind, entry, _ in leaves if kind != "tensor"}  # arrays and long bytes
        torch.autograd.graph.increment_version(list(self._tensors.values()))
        others: dict[str, Tensor] = {}

        def is_direct(entry: Entry) -> bool:
            tensors = [] if entry.name in plain else takers[entry.name]
            return len(tensors) == 1 and tensors[0].device == decryptor.device and is_dense(tensors[0])

        for direct, run in itertools.groupby(found.in_order, is_direct):
            if direct:
                entries = list(run)
                _read_directly(decryptor, entries, [takers[entry.name][0] for entry in entries], advance)
                continue
            for entry in run:
                if entry.name in plain:
                    decryptor.check_claim(entry.end)
                    others[entry.name] = destination(entry.shape, entry.dtype, CPU)
                    takers[entry.name].append(others[entry.name])
                _read_and_copy(decryptor, entry, takers[entry.name], advance)

        values = tree.Values(others)
        return tree.walk(
            found.metadata,
            lambda kind, name, path: self._tensors[path] if kind == "tensor" else values.of(kind, name),
            found.entries,
        )

    def _takers(self, leaves: list[Leaf], decryptor: Decryptor) -> dict[str, list[Tensor]]:
        """For each stored tensor, the distinct tensors that take its bytes."""
        takers: dict[str, list[Tensor]] = {entry.name: [] for _, entry, _ in leaves}
        firsts: dict[object, tuple[Path, Entry]] = {}
        left = dict(self._tensors)
        for kind, entry, path in leaves:
            dtype, shape = entry.dtype, entry.shape
            if kind != "tensor":
                continue
            if (tensor := left.pop(path, None)) is None:
                raise ValueError(f"the file has a tensor for {place(path, 'into')}, but there is none to take it.")
            if (tensor.dtype, list(tensor.shape)) != (dtype, shape):
                got = f"{tensor.dtype} {list(tensor.shape)}"
                raise ValueError(f"{place(path, 'into')} is {got}, but the file has {dtype} {shape}.")
            first_path, first = firsts.setdefault(view_of(tensor), (path, entry))
            if first_path is path:
                takers[entry.name].append(tensor)
            elif first is not entry and not _hold_the_same(decryptor, first, entry):
                raise ValueError(
                    f"{place(first_path, 'into')} and {place(path, 'into')} are tied, but the file has a tensor for "
                    "each. They must be equal, in a file that can seek."
                )
        if left:
            raise ValueError(f"the file has no tensor for {place(next(iter(left)), 'into')}.")
        return takers


def _tensors_in(value: object, path: Path) -> Iterator[tuple[Path, Tensor]]:
    if len(path) > tree.MAX_DEPTH:
        raise ValueError(
            f"{place(path, 'into')} is nested over the limit of {tree.MAX_DEPTH} deep, or contains itself."
        )
    if isinstance(value, Tensor):
        if problem := unfit(value):
            raise ValueError(f"{place(path, 'into')} is {problem[0]}, which cannot be filled.")
        if _overlaps_itself(value):
            raise ValueError(f"{place(path, 'into')} has elements that share memory, as after expand().")
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, (*path, step))


def _overlaps_itself(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in [] if tensor.is_contiguous() else sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _hold_the_same(decryptor: Decryptor, one: Entry, other: Entry) -> bool:
    shift = other.begin - one.begin
    return decryptor.can_seek and all(
        torch.equal(decryptor.read(begin, end), decryptor.read(begin + shift, end + shift))
        for begin, end in ranges(one.begin, one.end, window_bytes(decryptor.device))
    )


def _read_directly(decryptor: Decryptor, entries: list[Entry], tensors: list[Tensor], advance: Advance) -> None:
    begins = [entry.begin for entry in entries]

    def covering(begin: int, end: int) -> tuple[list[Tensor], int]:
        first = max(0, bisect.bisect_right(begins, begin) - 1)
        return tensors[first : bisect.bisect_right(begins, end)], begins[first]

    with torch.no_grad(), decryptor.reading(covering, begins[0], entries[-1].end, advance, len(entries)):
        pass


def _read_and_copy(decryptor: Decryptor, entry: Entry, tensors: list[Tensor], advance: Advance) -> None:
    """A few windows at a time, so that any strides and any device take little memory."""
    step = 4 * window_bytes(decryptor.device)
    step += -step % decryptor.unit  # a pipe could not give a signed piece twice
    for begin, end in ranges(entry.begin, entry.end, step):
        row = decryptor.read(begin, end)
        for tensor in tensors:
            with torch.inference_mode(tensor.is_inference()):
                for part, values in parts_beside(tensor.detach(), begin - entry.begin, row):
                    part.copy_(values)
        advance(end - begin)
