"""Helpers for the tests of whole folders."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import seeded

import torchkem
from torchkem.cli import main

OTHER = torchkem.Identity.generate()
ENCRYPTED = ["model.safetensors", "weights", "sub/optimizer.pt", "sub/last.ckpt"]
READABLE = ["config.json", "token", "sub/notes\x1b[2J.safetensors", "nothing.bin"]


def model_folder(name):
    """With a link that leads out of it, as in Hugging Face's cache, and one that stays inside."""
    (root := Path(name)).mkdir(), (root / "sub").mkdir(), (root / "empty").mkdir()
    save_file({"a": seeded("a", 70_000)}, f"{name}-blob")
    os.symlink(f"../{name}-blob", root / "model.safetensors")
    save_file({"b": seeded("b", 9_000_000)}, root / "weights")
    torch.save({"c": seeded("c", 100)}, root / "sub/optimizer.pt")
    os.symlink("optimizer.pt", root / "sub/last.ckpt")
    for file in READABLE:
        (root / file).write_text("" if file == "nothing.bin" else "{}\r\n")
    (root / "token").chmod(0o600)


def tree_of(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in Path(root).rglob("*")}


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def command(line):
    main(line.split())


def failure(line):
    with pytest.raises(SystemExit) as caught:
        command(line)
    assert caught.value.code.startswith("torchkem: error: ")
    assert "\n" not in caught.value.code
    return caught.value.code
