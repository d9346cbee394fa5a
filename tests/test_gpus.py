"""A GPU or a driver that this build cannot use gets one sentence, which says what to do."""

import inspect
import io
import os
import subprocess
import sys
import types

import pytest
import torch
from binary import output_of
from checkpoints import IDENTITY, RECIPIENT, saved

import torchkem
from torchkem import info, ops
from torchkem.ops import gpus, library

WHEEL = "sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120"
CUDA = torch.device("cuda", 0)

# What `driver` calls in NVIDIA's two libraries.
DRIVER = """
#include <string.h>
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { strncpy(text, "550.54.15", size); return 0; }
int cuDriverGetVersion(int* number) { *number = 12040; return 0; }
"""


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpu, driver=(13, 0), built=WHEEL, nvcc="13.0.88"):
        properties = types.SimpleNamespace(name="Card", major=gpu[0], minor=gpu[1], total_memory=2**34)
        answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_name": "Card"}
        for name, answer in (answers | {"get_device_capability": gpu, "get_device_properties": properties}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(gpus, "driver", lambda: gpus.Driver("500.1", driver))
        monkeypatch.setattr(gpus, "_obstacle", inspect.unwrap(gpus._obstacle))
        monkeypatch.setattr(library, "CUDA_ARCHITECTURES", built.split())
        monkeypatch.setattr(library, "NVCC_VERSION", nvcc)
        monkeypatch.setattr(ops, "HAS_CUDA", bool(built))

    return pretend


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (((7, 5),), "needs sm_80 (Ampere) or newer, and this GPU is Card (sm_75), so use a newer one or the CPU."),
        (((7, 0), (12, 2), "", ""), "needs sm_80"),
        (((9, 0), (12, 8)), "needs a driver for CUDA 13.0, and driver 500.1 stops at 12.8, so update the driver"),
        (((10, 0), (12, 8), "sm_90 compute_90", "12.9.86"), "needs a driver for CUDA 12.9"),
        (((11, 0),), "no code for Card (sm_110), so install it again from source with TORCH_CUDA_ARCH_LIST=11.0."),
        (((8, 0), (13, 0), "sm_86 sm_90 compute_90"), "no code for"),
        (((10, 3), (13, 0), "sm_100a compute_100a"), "no code for"),
        (((12, 0), (13, 0), "compute_100f"), "no code for"),
    ],
)
def test_the_sentence(machine, case, words):
    machine(*case)
    assert words in (sentence := gpus.obstacle(CUDA))
    assert ". " not in sentence and "\n" not in sentence
    assert sentence in info.describe()


@pytest.mark.parametrize(
    "case",
    [
        ((8, 0),),
        ((8, 7),),
        ((10, 3),),
        ((13, 0),),
        ((9, 0), (12, 0), WHEEL, "12.9.86"),
        ((12, 0), (13, 0), "sm_80 compute_80", "12.9.86"),
        ((9, 0), (13, 0), "sm_90a"),
        ((10, 3), (13, 0), "sm_100f"),
    ],
)
def test_a_gpu_that_can_run_the_build_gets_none(machine, case):
    machine(*case)
    assert gpus.obstacle(CUDA) is None


def test_a_driver_that_is_too_old_for_torch_as_well(machine, monkeypatch):
    machine((9, 0), (12, 4))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=r"needs a driver for CUDA 13\.0, and driver 500\.1 stops at 12\.4"):
        torchkem.get("ml-kem-768").keygen(device="cuda")


def test_info_lists_each_gpu(machine, monkeypatch):
    machine((9, 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert info.describe().splitlines()[-2:] == [f"cuda:{i}        Card, sm_90, 16 GiB" for i in range(2)]


CALLS = {
    "keygen": lambda: torchkem.get("ml-kem-768").keygen(device="cuda"),
    "signing keys": lambda: torchkem.dsa.get("ml-dsa-44").keygen(device="cuda:0"),
    "load": lambda: torchkem.load(io.BytesIO(saved(1)), IDENTITY, device="cuda"),
    "replies": lambda: torchkem.hpke.ReplyWriter(torchkem.hpke.Suite("ml-kem-768"), 1, "cuda"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_raises_it(machine, name):
    machine((7, 5))
    with pytest.raises(RuntimeError, match=r"^[^\n]+: torchkem needs sm_80"):
        CALLS[name]()


def test_entering_protect_does_not_start_cuda(machine, monkeypatch, tmp_path):
    machine((9, 0))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: pytest.fail("a later fork could not use the GPU"))
    with torchkem.protect(tmp_path, RECIPIENT, device="cuda"):
        torch.save(torch.ones(1), tmp_path / "a.pt")
    assert (tmp_path / "a.pt").read_bytes().startswith(b"age-")


def test_the_check_does_not_break_a_compiled_graph(monkeypatch):
    monkeypatch.setattr(ops, "HAS_CUDA", True)

    @torch.compile(backend="eager", fullgraph=True)
    def checked(x):
        ops.require_device("here", torch.device("cuda", 0))
        return x + 1

    assert checked(torch.ones(1)).item() == 2


def test_the_drivers_versions_come_from_its_libraries(tmp_path):
    (tmp_path / "driver.c").write_text(DRIVER)
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        output_of("gcc", "-shared", "-fPIC", tmp_path / "driver.c", "-o", tmp_path / name)
    script = "from torchkem.ops import gpus; print(*gpus.driver())"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"550.54.15 (12, 4)\n"


@pytest.mark.cuda
def test_info_agrees_with_nvidia_smi():
    release = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").split()[0]
    assert f"{release}, for CUDA up to" in info.describe()
    assert gpus.obstacle(CUDA) is None
