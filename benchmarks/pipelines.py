"""What `protect` costs Transformers, and the commands on a folder. A suite's docstring is its heading."""

import multiprocessing
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import torchkem
from benchmarks.checkpoints import MIB, STORAGE
from benchmarks.measure import Result, seconds
from benchmarks.storage import in_turns
from torchkem.folders.converting import decrypt_folder, encrypt_folder
from torchkem.storage import place_of


def transformers() -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers


def llama(device: str, layers: int, width: int) -> Any:
    config = transformers().LlamaConfig(hidden_size=width, intermediate_size=7 * width // 2, num_hidden_layers=layers)
    with torch.device(device):
        return transformers().AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def protected(folder: str, identity: torchkem.Identity, device: str, call: Callable[[str], object]) -> None:
    with torchkem.protect(folder, identity.recipient, identity, device=device):
        call(folder)


def on_gpu(names: list[str]) -> Iterator[Result]:
    """A Llama of 3.4 GB on the GPU, on memory-backed storage. Entering and leaving the block is timed too."""
    identity, model = torchkem.Identity.generate(), llama("cuda", 6, 4096)
    load = partial(transformers().AutoModelForCausalLM.from_pretrained, device_map="cuda")
    for shards, size in ("one file", "50GB"), ("shards of 1 GB", "1GB"):
        save = partial(model.save_pretrained, max_shard_size=size)
        with tempfile.TemporaryDirectory(dir=STORAGE) as ours, tempfile.TemporaryDirectory(dir=STORAGE) as plain:
            for name, call in ("save_pretrained", save), ("from_pretrained", load):
                calls = {"ours": partial(protected, ours, identity, "cuda", call), "plain": partial(call, plain)}
                taken = in_turns(calls)
                yield Result(f"{name}, {shards} (lower is better)", taken["ours"], "s", taken["plain"])


def peak_mib(folder: str, identity: torchkem.Identity | None, dtype: torch.dtype) -> float:
    """A plain model's files are mapped, and count only once they are read. So every weight is used."""
    with torchkem.protect(folder, identities=identity) if identity else nullcontext():
        model = transformers().AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    for weight in model.parameters():
        weight.detach().max()
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def on_cpu(names: list[str]) -> Iterator[Result]:
    """Peak resident memory of a new process that loads a Llama of 3.2 GB on the CPU, and reads every weight."""
    identity, model = torchkem.Identity.generate(), llama("cpu", 24, 2048)
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        protected(ours, identity, "cpu", model.save_pretrained)
        del model
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for dtype in torch.bfloat16, torch.float32:
                peak, theirs = pool.map(peak_mib, [ours, plain], [identity, None], [dtype] * 2)
                case = f"from_pretrained, {dtype} (lower is better)"
                yield Result(case, peak, "MiB", 1.1 * theirs, f"plain {theirs:.0f}")


def folders(names: list[str]) -> Iterator[Result]:
    """2 GiB in a folder, on the CPU and on memory-backed storage."""
    identity, total = torchkem.Identity.generate(), 2048 * MIB
    for count in 1, 8:
        with tempfile.TemporaryDirectory(dir=STORAGE) as root:
            plain, encrypted = place_of(root) / "plain", place_of(root) / "encrypted"
            plain.make_directory()
            for number in range(count):
                weight = torch.ones(total // count, dtype=torch.uint8)
                safetensors.torch.save_file({"weight": weight}, f"{plain}/{number}.safetensors")
            encrypt_folder(plain, encrypted, [identity.recipient], False)
            outputs = (place_of(root) / f"new/{number}" for number in range(100))
            for name, call in {
                "encrypt": lambda: encrypt_folder(plain, next(outputs), [identity.recipient], False),  # noqa: B023
                "decrypt": lambda: decrypt_folder(encrypted, next(outputs), [identity], False),  # noqa: B023
                "verify": partial(torchkem.verify, str(encrypted), identity),
                "rekey": partial(torchkem.rekey, str(encrypted), identity, identity.recipient),
            }.items():
                yield Result(f"{name}, {count} file{'s' * (count > 1)}", total / seconds(call, "cpu") / 1e9, "GB/s")
                shutil.rmtree(f"{root}/new", ignore_errors=True)
