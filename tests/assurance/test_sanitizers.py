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


def any_of(*words):
    return f"({' or '.join(words)})"


# Besides the tests of kernels, those of odd batch sizes, shapes and alignments. efrodokem has the kernels of frodokem.
MATMUL = "test_matmul and " + any_of("python_integers", "each_size", "broadcast")
ALL = any_of("kernels", MATMUL, "test_batch_sizes", "any_strides", "broadcasting_and_slices", "chunk_boundary")
ALL += " and not efrodokem"

# racecheck stops with an internal error in a test that calls cuBLAS, and initcheck takes its results for unwritten.
NO_CUBLAS = f"{ALL} and not cublas and not multiply_windows"

# racecheck takes about 10 us for each access to shared memory, so all tests would take hours. It gets those of the ops
# and most sets' known answers, less the longest. They launch every kernel that has shared memory.
OF_OPS = any_of("test_ops_", "opcheck", "test_convolve", "test_products", "test_matmul")
OF_SETS = any_of("acvp", "test_dsa_known", "first_nist_record and (640-shake or not test_frodo)", "designers_code")
LONG_ON_INT32 = "cuda-int32 and not " + any_of("short_length", "any_strides", "broadcast", "lightsaber", "test_frodo")
LONG = any_of("sponge_pads", "every_rotation", "over_4_gib", "every_residue", LONG_ON_INT32)
RACES = f"{NO_CUBLAS} and {any_of(OF_OPS, OF_SETS)} and not {LONG}"

# Patching the libraries' kernels would take most of the time, but initcheck must see what they write.
OURS_ALONE = "--kernel-name=kns=torchkem"
# On a second stream, initcheck sometimes misses a write to new memory. test_replay.py checks the order of streams.
IN_TURN = "--force-blocking-launches"
TOOLS = {
    "memcheck": ([OURS_ALONE], ALL),
    "racecheck": ([OURS_ALONE, "--racecheck-num-workers=2"], RACES),
    "initcheck": ([IN_TURN], NO_CUBLAS),
}


@pytest.mark.cuda
@pytest.mark.parametrize("tool", TOOLS)
def test_cuda_kernels_under_compute_sanitizer(tool, tmp_path):
    options, tests = TOOLS[tool]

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
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"-n{os.cpu_count()}"]
    command += ["--maxschedchunk=1"]
    run = under_tool(log, *command, "-m", "cuda", "-k", tests)
    assert run.returncode == 0, log.read_text()[:6000] + run.stdout[-2000:]
