"""What setup.py decides to build."""

import platform
import runpy
from pathlib import Path

import pytest
import torch
from support import ROOT

setuptools = pytest.importorskip("setuptools", "77")
pytest.importorskip("ninja")


@pytest.fixture
def setup_py(monkeypatch, tmp_path):
    """Its names, on a machine with these GPUs and variables, and an nvcc that knows sm_80 to sm_90."""

    def load(gpus=(), **variables):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/nvcc").write_text("#!/bin/sh\necho sm_80 sm_86 sm_89 sm_90")
        (tmp_path / "bin/nvcc").chmod(0o755)
        unset = dict.fromkeys(["TORCHKEM_CUDA", "TORCH_CUDA_ARCH_LIST"], "")
        for name, value in (unset | {"CUDA_HOME": str(tmp_path), "TORCHKEM_NATIVE": "1"} | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(setuptools, "setup", lambda **_: None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: gpus[index])
        return runpy.run_path(str(ROOT / "setup.py"))

    return load


@pytest.mark.parametrize(
    ("gpus", "variables", "expected"),
    [
        ([], {}, ""),
        ([], {"TORCH_CUDA_ARCH_LIST": "8.0"}, ""),
        ([], {"TORCHKEM_CUDA": "1"}, "sm_80 sm_90 compute_90"),
        ([], {"TORCHKEM_NATIVE": "0"}, "sm_80 sm_90 compute_90"),
        ([(9, 0), (8, 6), (9, 0)], {}, "sm_86 sm_90"),
        ([(7, 5)], {}, ""),
        ([(7, 5), (8, 9)], {}, "sm_89"),
        ([(12, 0)], {}, "sm_80 sm_90 compute_90"),
        ([(9, 0)], {"TORCH_CUDA_ARCH_LIST": "7.0;8.0+PTX"}, "sm_80 compute_80"),
        ([(9, 0)], {"TORCHKEM_CUDA": "0"}, ""),
        ([(9, 0)], {"CUDA_HOME": "/nowhere"}, ""),
    ],
)
def test_the_cuda_architectures(setup_py, capsys, gpus, variables, expected):
    assert setup_py(gpus, **variables)["plan_cuda"]()[1] == expected.split()
    assert ("leaving out CUDA, since" in capsys.readouterr().out) == (not expected)


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"CUDA_HOME": "/nowhere"}, "there is no nvcc"), ({"TORCH_CUDA_ARCH_LIST": "7.5"}, "8.0 or newer")],
)
def test_cuda_that_was_asked_for_is_never_left_out(setup_py, variables, words):
    with pytest.raises(SystemExit, match=words):
        setup_py(TORCHKEM_CUDA="1", **variables)["plan_cuda"]()


@pytest.mark.parametrize(("native", "expected"), [("1", "portable avx2"), ("0", "portable avx2 avx512")])
def test_the_cpu_levels(setup_py, monkeypatch, native, expected):
    cpu_levels = setup_py(TORCHKEM_NATIVE=native)["cpu_levels"]
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(Path, "read_text", lambda _: "flags : sse2 avx2 bmi2 avx512f")
    assert [*cpu_levels()] == expected.split()
