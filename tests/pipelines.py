"""Small models for the frameworks, and a search for weights in the clear that shares no code with torchkem's own."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

CANARY = torch.tensor([0.125, -0.375, 0.4375, 0.0625, -0.21875, 0.15625, -0.09375, 0.28125])
_WATCHED = []


def tiny_config():
    from transformers import GPT2Config

    return GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)


def tiny_gpt2():
    from transformers import GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(tiny_config())
    with torch.no_grad():
        model.transformer.wpe.weight[-1, : len(CANARY)] = CANARY  # a position that no batch reaches
    return model


def downloaded(name):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")


def tokens(count=4):
    return torch.randint(64, (count, 8), generator=torch.Generator().manual_seed(1))


def is_clear(file):
    data = Path(file).read_bytes()
    return CANARY.numpy().tobytes() in data or b"/data.pkl" in data or b'"data_offsets"' in data


def in_the_clear(path):
    path = Path(path)
    return [str(file) for file in (path, *path.rglob("*")) if file.is_file() and is_clear(file)]


def _audit(event, arguments):
    if not _WATCHED or event not in ("os.remove", "os.rename", "os.truncate", "shutil.rmtree", "open"):
        return
    if event != "open" or arguments[2] & os.O_TRUNC:
        for path in arguments[: 1 + (event == "os.rename")]:
            for root, report in _WATCHED if isinstance(path, str | os.PathLike) else ():
                if Path(path).resolve().is_relative_to(root):
                    for file in in_the_clear(path):
                        report(file)


sys.addaudithook(_audit)


@contextmanager
def watching(root, report):
    """Reports each file under `root` that is in the clear as it is removed, moved or overwritten, or at the end."""
    _WATCHED.append(watch := (Path(root).resolve(), report))
    try:
        yield
    finally:
        _WATCHED.remove(watch)
    for file in in_the_clear(root):
        report(file)
