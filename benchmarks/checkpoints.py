"""Encrypted checkpoints beside plain safetensors, on memory-backed storage. A suite's docstring is its heading."""

import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from torch import Tensor

import torchkem
from benchmarks import targets
from benchmarks.measure import REPEATS, Result, microseconds, seconds

STORAGE = "/dev/shm"
MIB = 1 << 20


def weights(count: int, size: int, device: str) -> dict[str, Tensor]:
    return {f"layers.{i}.weight": torch.randn(size // 4, device=device) for i in range(count)}


def plain_load(path: Path, device: str) -> dict[str, Tensor]:
    return safetensors.torch.load_file(path, device=device)


def beside_safetensors(state: dict[str, Tensor], device: str) -> Iterator[tuple[str, float, float]]:
    """Our seconds and those of unencrypted safetensors, to save and to load."""
    identity = torchkem.Identity.generate()
    with tempfile.TemporaryDirectory(dir=STORAGE) as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        for call, our_call, their_call in [
            (
                "save",
                partial(torchkem.save, state, ours, identity.recipient),
                partial(safetensors.torch.save_file, state, theirs),
            ),
            ("load", partial(torchkem.load, ours, identity, device=device), partial(plain_load, theirs, device)),
        ]:
            yield call, seconds(our_call, device), seconds(their_call, device)


def small_tensors(device: str) -> Iterator[Result]:
    for call, ours, theirs in beside_safetensors(weights(10_000, 1024, device), device):
        target, peer = (
            10 / theirs / targets.SMALL_TENSOR_COST,
            f"safetensors {10 / theirs:.3g} ({ours / theirs:.2f}x its time)",
        )
        yield Result(f"{call} 10,000 tensors of 1 KiB", 10 / ours, "k/s", target, peer)


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def extra_host_mib(call: Callable[[], object]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = peak_mib()
    call()
    return peak_mib() - before


def memory(size: int) -> Result:
    """Runs in a new process, so that nothing is cached from earlier calls."""
    identity, state = torchkem.Identity.generate(), weights(8, size // 8, "cpu")
    with tempfile.NamedTemporaryFile(dir=STORAGE) as file:
        extra = extra_host_mib(lambda: torchkem.save(state, file.name, identity.recipient))
    return Result(f"save {size / 1e9:.1f} GB, extra memory (lower is better)", extra, "MiB", targets.CPU_EXTRA_MIB)


def in_new_process(size: int) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(memory, size).result()


def on_gpu(names: list[str]) -> Iterator[Result]:
    """Checkpoints of CUDA tensors. The peer runs here too, and does not encrypt."""
    identity = torchkem.Identity.generate()
    for count, target in targets.SEAL_RATES.items():
        state, size = weights(count, 4096 * MIB // count, "cuda"), 4096 * MIB / 1e9
        blob = torchkem.seal(state, identity.recipient)
        for name, call in [
            ("seal", partial(torchkem.seal, state, identity.recipient)),
            ("unseal", partial(torchkem.unseal, blob, identity)),
        ]:
            yield Result(f"{name} 4 GiB in {count} tensors", size / seconds(call, "cuda"), "GB/s", target)
    yield from small_tensors("cuda")


def beside_age(state: dict[str, Tensor]) -> Iterator[Result]:
    size = sum(tensor.nbytes for tensor in state.values()) / 1e9
    with tempfile.TemporaryDirectory(dir=STORAGE) as folder:
        key, plain, sealed = (Path(folder, name) for name in ("key", "plain", "sealed"))
        identity = torchkem.Identity.generate()
        identity.save(key)

        def save() -> None:
            safetensors.torch.save_file(state, plain)
            subprocess.run(["age", "-r", str(identity.recipient), "-o", sealed, plain], check=True)

        def load() -> None:
            subprocess.run(["age", "-d", "-i", key, "-o", plain, sealed], check=True)
            plain_load(plain, "cpu")

        for call, ours, _ in beside_safetensors(state, "cpu"):
            target, peer = None, "the age command is not installed"
            if shutil.which("age"):
                theirs = seconds(save if call == "save" else load, "cpu")
                target, peer = targets.AGE_GAIN * size / theirs, f"safetensors and age {size / theirs:.3g}"
            yield Result(f"{call} 512 MiB in 32 tensors", size / ours, "GB/s", target, peer)


def bare_cipher() -> Result:
    plain, sealed = torch.ones(64 * 65536, dtype=torch.uint8), torch.empty(64 * 65552, dtype=torch.uint8)
    cipher = ChaCha20Poly1305(bytes(32))
    chunks = list(zip(plain.view(64, -1).numpy(), sealed.view(64, -1).numpy(), strict=True))
    ours = seconds(lambda: torchkem.ops.seal_chunks(plain[:32], 0, True, [plain], 0, sealed), "cpu")
    theirs = seconds(
        lambda: [cipher.encrypt_into(bytes(12), chunk.data, None, out.data) for chunk, out in chunks], "cpu"
    )
    size = len(plain) / 1e9
    return Result(
        "ChaCha20-Poly1305 alone", size / ours, "GB/s", None, f"cryptography, on one core, {size / theirs:.3g}"
    )


def load_beside_cipher(state: dict[str, Tensor]) -> Result:
    """They take turns, so that any other load on the machine falls on both."""
    identity, size = torchkem.Identity.generate(), sum(tensor.nbytes for tensor in state.values()) / 1e9
    with tempfile.NamedTemporaryFile(dir=STORAGE) as file:
        torchkem.save(state, file.name, identity.recipient)
        load = partial(torchkem.load, file.name, identity)
        shares = [size / seconds(load, "cpu") / bare_cipher().value for _ in range(REPEATS)]
    return Result(
        "load 512 MiB, as a share of the cipher's rate", statistics.median(shares), "", targets.CPU_LOAD_SHARE
    )


def small_state() -> Iterator[Result]:
    state = weights(1, 1024, "cpu")
    for scheme in ("x-wing", "ml-kem-768"):
        identity = torchkem.Identity.generate(scheme)
        for name, call in [
            ("seal", partial(torchkem.seal, state, identity.recipient)),
            ("unseal", partial(torchkem.unseal, torchkem.seal(state, identity.recipient), identity)),
        ]:
            yield Result(
                f"{name} 1 KiB, {scheme} (lower is better)",
                microseconds(call, "cpu") / 1e3,
                "ms",
                targets.SMALL_SEAL_MS,
            )


def on_two_cores(names: list[str]) -> Iterator[Result]:
    """Checkpoints of CPU tensors, with two threads. The peers run here too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(2, len(os.sched_getaffinity(0))))
    yield bare_cipher()
    yield load_beside_cipher(weights(32, 16 * MIB, "cpu"))
    yield from beside_age(weights(32, 16 * MIB, "cpu"))
    yield from small_tensors("cpu")
    yield from small_state()
    torch.set_num_threads(threads)
    for size in (400_000_000, 4_000_000_000):
        yield in_new_process(size)
