"""A stand-in for a GPU, so that a machine without one runs the Python that only CUDA tensors reach.

Tensors that say they are on cuda:0 lie in host memory, and the CPU's kernels work on them at once. What would go wrong
on a real one fails here: mixing devices, reading GPU memory from the host, and using the result of a kernel or a copy
without first waiting for its stream. It says nothing about the CUDA kernels.
"""

import functools
import weakref
from collections import Counter
from contextlib import contextmanager

import torch
from reference import limbs
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchkem import ops
from torchkem.storage import transfer

CUDA = torch.device("cuda:0")
CPU_ENGINE = {"convolve": "cpu", "matrix_product": 0}  # the last argument of each
ANSWERS = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}


class Timeline:
    """A stream, an event or the host. `seen` counts the steps of each stream that are known to be over by then."""

    def __init__(self, host=None, seen=()):
        self.host, self.seen = host, Counter(seen)

    def wait_stream(self, other):
        self.seen |= other.seen

    def record_event(self):
        return Timeline(self.host, self.seen)

    def synchronize(self):
        self.host.wait_stream(self)


def notes(tensor):
    """Of its memory: the stream that made it on the GPU, the last to touch it, and the others that were recorded."""
    return vars(tensor.untyped_storage())


def on_gpu(tensor):
    return "owner" in notes(tensor)


def record_stream(tensor, stream):
    notes(tensor).setdefault("recorded", []).append(stream)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and not leaf.is_meta]


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.host = Timeline()
        self.stream = Timeline(self.host)
        self.capturing, self.waits, self.launches, self.unrecorded = False, 0, [], 0

    @contextmanager
    def installed(self, monkeypatch):
        for name, value in {
            "Stream": lambda device=None: Timeline(self.host),
            "current_stream": lambda device=None: self.stream,
            "stream": self.using,
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: self.capturing,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(Tensor, "record_stream", record_stream)
        monkeypatch.setattr(ops, "HAS_CUDA", True)
        monkeypatch.setattr(transfer, "_copy_stream", functools.cache(transfer._copy_stream.__wrapped__))
        with self:
            yield self
        assert not self.unrecorded, "no record_stream"

    @contextmanager
    def using(self, stream):
        before, self.stream = self.stream, stream
        yield
        self.stream = before

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, operands = dict(kwargs or {}), tensors_in(args, kwargs)
        on_device = any(map(on_gpu, operands))
        if function in ANSWERS and on_device:
            return ANSWERS[function]
        if function is Tensor.numpy:
            assert not on_device, "the host read GPU memory"
            self.check(self.host, operands)
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self.move(function, *args, **kwargs)
        if function in (Tensor.copy_, Tensor.__setitem__):
            if on_device:
                self.queue(operands, wait=not kwargs.get("non_blocking") and not all(map(on_gpu, operands)))
            return function(*args, **kwargs)
        if on_device and function in (Tensor.__bool__, Tensor.__int__, Tensor.tolist, Tensor.nonzero):
            self.queue([], wait=True)

        if (device := kwargs.get("device")) is not None:
            on_device = torch.device(device).type == "cuda"
            kwargs["device"] = "cpu" if on_device else device
        kwargs.pop("pin_memory", None)
        if on_device and getattr(function, "namespace", None) == "torchkem":
            result = self.run_op(function, args, kwargs)
        else:
            assert len({on_gpu(one) for one in operands if one.dim()}) < 2, f"{function} mixes devices"
            result = function(*args, **kwargs)
        for tensor in tensors_in(result) if on_device else ():
            notes(tensor).setdefault("owner", self.stream)
        return result

    def move(self, function, tensor, *args, copy=False, **kwargs):
        if function is Tensor.to:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        else:
            device, dtype, non_blocking = torch.device(function.__name__), None, False
        to_gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        moved = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != on_gpu(tensor))
        if to_gpu:
            notes(moved).setdefault("owner", self.stream)
        if to_gpu != on_gpu(tensor):
            self.queue([tensor, moved], wait=not non_blocking)
        return moved

    def run_op(self, op, args, kwargs):
        if op.has_kernel_for_dispatch_key("CompositeExplicitAutograd"):  # a body in Python, which is simulated too
            with self:
                return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        name = op._opname
        operands = tensors_in(args[1:] if name.endswith("_chunks") else args, kwargs)  # their key is on the host
        assert all(map(on_gpu, operands)), f"{name} mixes devices"
        self.launches.append((name, args[-1]) if name in CPU_ENGINE else name)
        result = getattr(limbs, name, op)(*((*args[:-1], CPU_ENGINE[name]) if name in CPU_ENGINE else args), **kwargs)
        self.queue(operands + tensors_in(result), wait=name == "all_true")
        return result

    def queue(self, tensors, wait=False):
        """One step on the current stream."""
        stream = self.stream
        stream.wait_stream(self.host)
        self.check(stream, tensors)
        stream.seen[stream] += 1
        for tensor, known in zip(tensors, map(notes, tensors), strict=True):
            known["touched"] = stream, stream.seen[stream]
            if known.get("owner", stream) is not stream:
                weakref.finalize(tensor.untyped_storage(), self.freed, known, *known["touched"])
        if wait:
            assert not self.capturing, "a graph cannot wait"
            self.waits += 1
            stream.synchronize()

    def freed(self, known, stream, step):
        """The stream that made this memory may use it again at once."""
        self.unrecorded += stream not in known.get("recorded", ()) and self.host.seen[stream] < step

    def check(self, timeline, tensors):
        for stream, step in (known["touched"] for known in map(notes, tensors) if "touched" in known):
            assert timeline.seen[stream] >= step, "a result was used without waiting for its stream"
