"""The kernels stay inside their memory, and do nothing undefined."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from binary import output_of, require
from builds import rebuilt
from support import ROOT

from torchkem import ops

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
LEVELS = ["portable", "avx2", "avx512"]
PYTEST = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider"]  # a sanitizer's report must not be captured

# A tensor that claims one more byte than was allocated for it.
READ_PAST_THE_END = """
import ctypes, numpy, torch, torchkem
short = numpy.zeros(4000, numpy.uint8)
claimed = (ctypes.c_uint8 * 4001).from_address(short.ctypes.data)
torchkem.ops.sha3_256(torch.frombuffer(claimed, dtype=torch.uint8)[None])
"""


@pytest.fixture(scope="module")
def sanitized():
    tree = rebuilt("sanitized", "g++", FLAGS)
    # Python is not built with ASan, so its runtime must come first, and with it what ASan needs to follow a throw.
    runtimes = [output_of("g++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    settings = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0", "PYTHONPATH": str(tree)}

    def run(command, level="portable"):
        environment = os.environ | settings | {"TORCHKEM_CPU": level}
        return subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("level", LEVELS[: LEVELS.index(ops.CPU_LEVEL) + 1])
def test_cpu_kernels_under_asan_and_ubsan(sanitized, level):
    run = sanitized([*PYTEST, "-m", "kernels and not cuda", ROOT / "tests"], level)
    assert run.returncode == 0, run.stdout[-2000:] + run.stderr[:6000]


def test_asan_and_ubsan_find_planted_faults(sanitized, tmp_path):
    output_of("g++", *FLAGS.split(), "-shared", "-fPIC", HERE / "planted.cpp", "-o", tmp_path / "planted.so")
    overflow = f"import ctypes; ctypes.CDLL('{tmp_path}/planted.so').overflow(1)"
    assert "heap-buffer-overflow" in sanitized([sys.executable, "-c", READ_PAST_THE_END]).stderr
    assert "signed integer overflow" in sanitized([sys.executable, "-c", overflow]).stderr


# Each tool's options, and the tests that it leaves out. Patching the libraries' kernels would take most of the time,
# but initcheck must see what they write. It takes the results of cuBLAS for unwritten even so.
# racecheck stops with an internal error in any test that calls cuBLAS, and takes minutes over every rotation.
OURS_ALONE = "--kernel-name=kns=torchkem"
CUBLAS = ["cublas", "multiply_windows"]
TOOLS = {
    "memcheck": ([OURS_ALONE], []),
    "racecheck": ([OURS_ALONE, "--racecheck-num-workers=2"], [*CUBLAS, "hostile", "every_rotation"]),
    "initcheck": ([], CUBLAS),
}


@pytest.mark.cuda
@pytest.mark.parametrize("tool", TOOLS)
def test_cuda_kernels_under_compute_sanitizer(tool, tmp_path):
    options, left_out = TOOLS[tool]

    def under_tool(log, *command):
        # torch's allocator hands out parts of large, reused blocks, which would hide both kinds of bad access.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
        reports = ["--error-exitcode=9", "--report-api-errors=no", f"--log-file={log}"]
        command = [require("compute-sanitizer"), f"--tool={tool}", *options, *reports, *command]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    # In a child process, as the tests are.
    output_of("nvcc", "-arch=native", HERE / "planted.cu", "-o", tmp_path / "planted")
    assert under_tool(tmp_path / "log", "sh", "-c", f"{tmp_path}/planted {tool}; true").returncode == 9

    log = ROOT / "build" / f"{tool}.log"
    log.parent.mkdir(exist_ok=True)
    tests = " and ".join(f"not {word}" for word in ["efrodokem", *left_out])  # which has the kernels of frodokem
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", "auto", "--maxschedchunk=4"]
    run = under_tool(log, *command, "-m", "kernels and cuda", "-k", tests)
    assert run.returncode == 0, log.read_text()[:6000] + run.stdout[-2000:]
