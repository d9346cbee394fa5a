"""Helpers for the tests of encrypted files."""

import io
import json
import multiprocessing
import struct
import subprocess
import sys
from collections import Counter, OrderedDict
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import torch
from reference import age
from support import ROOT, seeded

import torchkem

STORED = ROOT / "tests" / "stored"
IDENTITY = torchkem.Identity.load(STORED / "x-wing.key")
RECIPIENT = IDENTITY.recipient


def saved(state, recipients=RECIPIENT, **options):
    file = io.BytesIO()
    torchkem.save(state, file, recipients, **options)
    return file.getvalue()


def loaded(data, identities=IDENTITY, **options):
    return torchkem.load(io.BytesIO(data), identities, **options)


def decrypted(data):
    with torchkem.open(io.BytesIO(data), identities=IDENTITY) as file:
        return file.read()


def run(program, *arguments, **options):
    """In a new interpreter, where `me` is the identity."""
    start = f"import os, resource, signal, sys, torch, torchkem; me = torchkem.Identity.load('{STORED}/x-wing.key')\n"
    command = [sys.executable, "-c", start + program, *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 120} | options)


def in_forked_child(call):
    """Raises unless `call` returns there."""
    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def encrypted(plain, edit=lambda stanza: stanza):
    """Any plaintext, in a file that torchkem did not write."""
    return age.encrypt(RECIPIENT._key.data, age.split(plain), edit)


def safetensors_bytes(index, data=b""):
    text = json.dumps(index).encode()
    return struct.pack("<Q", len(text)) + text + data


def raw(tensor):
    dense = tensor.detach().resolve_conj().resolve_neg()
    dense = dense.view(torch.uint8) if dense.itemsize == 1 else dense
    return dense.cpu().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def assert_same(found, expected):
    """Equal to the bit, with the same types, in the same order."""
    if isinstance(expected, torch.Tensor):
        assert (type(found), found.dtype, found.shape) == (torch.Tensor, expected.dtype, expected.shape)
        assert torch.equal(raw(found), raw(expected))
        return
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
        assert_same(getattr(found, "_metadata", None), getattr(expected, "_metadata", None))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, set | frozenset):
        assert_same(sorted(found, key=repr), sorted(expected, key=repr))
    elif isinstance(expected, io.BytesIO):
        assert (found.getvalue(), found.tell()) == (expected.getvalue(), expected.tell())
    else:
        assert repr(found) == repr(expected)


def stored_state():
    """What the files in tests/stored hold. Neither they nor this may ever change."""
    weight = seeded("weight", 130, 512).view(torch.bfloat16)
    model = OrderedDict([("embed.weight", weight), ("head.weight", weight), ("mask", torch.tensor([True, False]))])
    model._metadata = OrderedDict([("", {"version": 1})])
    return {
        "model": model,
        "optimizer": {0: {"step": torch.tensor(7.0)}, (1, "a"): [None, True, -(2**70), float("inf"), 0.1, "é"]},
        "milestones": Counter({30: 1}),
        "array": np.arange(3, dtype=np.uint32),
        "bytes": b"\x00\xff",
        "empty": torch.empty(0, 4),
        "model.mask": torch.tensor([1 + 2j]),
    }


def stored_values():
    """What the files of version 2 hold. It may never change either."""
    (buffer := io.BytesIO(b"buffer")).seek(2)
    return {
        "weight": seeded("weight", 2, 8).view(torch.float16),
        "torch": [torch.bfloat16, torch.device("cuda", 1), torch.device("cpu")],
        "sets": [{1, "a", (2.5, None)}, frozenset([frozenset([b"x"])]), set()],
        "complex": complex(-0.0, float("inf")),
        "buffers": [bytearray(b"\x00\xff"), buffer],
        "paths": [Path("runs/é"), PurePosixPath("/data"), PureWindowsPath("C:/data")],
        "long": bytes(range(256)) * 2,
        "keys": {torch.int8: 0, 1j: 1, frozenset([1]): 2, Path("a"): 3},
    }


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and moves few bytes a call."""

    def __init__(self, data=b"", most=5000):
        self.file, self.most = io.BytesIO(data), most

    def readinto(self, buffer):
        return self.file.readinto(memoryview(buffer)[: self.most])

    def write(self, data):
        return self.file.write(data[: self.most])


def protect(folder="out", **options):
    return torchkem.protect(folder, **{"recipients": RECIPIENT, "identities": IDENTITY} | options)
