"""The built code, not its source, has no branch, address or division that depends on a secret."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from binary import cuda_kernels, output_of, require
from builds import rebuilt
from support import REPRESENTATIVE, ROOT

import torchkem

HERE = Path(__file__).parent
LEVELS = ["portable"] if torchkem.ops.CPU_LEVEL == "portable" else ["portable", "avx2"]  # valgrind cannot run AVX-512
# Each build but the one that checks its divisions is scanned.
BUILDS = {
    "gcc-O3": ("g++", "-O3"),
    "gcc-Os": ("g++", f"-Os -include {HERE}/checked_division.h"),
    "clang-O3": ("clang++", "-O3"),
    "clang-Os": ("clang++", "-Os"),
}

# SECURITY.md and the README list them.
PUBLIC_IN_KERNELS = [
    "the challenge of an attempt to sign",
    "which half-bytes the sampler of secrets drops",
    "which test ends an attempt to sign",
]


def divisions(*objects):
    """The functions with a divide instruction, or a call of the compiler's routine for a wide one."""
    parts = re.split(r"(?m)^\w+ <(.+)>:$", output_of("objdump", "-dCr", "--no-show-raw-insn", *objects))
    functions = zip(parts[1::2], parts[2::2], strict=True)
    return [name for name, code in functions if re.search(r"\t(ds )?[isuv]?div|__u?(div|mod)\w*ti", code)]


def kernel_objects(tree):
    if not (tree / "build/ninja").exists():
        pytest.skip("needs the objects that `make build` leaves")
    objects = [path for level in ("portable", "avx2", "avx512") for path in tree.glob(f"build/ninja/{level}/*/*.o")]
    assert len(objects) > 30
    return objects


def dividing_cuda_kernels(*binary):
    # A GPU divides by way of a reciprocal.
    return [name for name, opcodes in cuda_kernels(*binary) if any(one.startswith("MUFU.RCP") for one in opcodes)]


def test_no_cpu_kernel_divides():
    assert divisions(*kernel_objects(ROOT)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcc-O3", "clang-O3", "clang-Os"])
def test_no_cpu_kernel_divides_in_other_builds(name):
    assert divisions(*kernel_objects(rebuilt(name, *BUILDS[name]))) == []


def test_no_cuda_kernel_divides():
    assert len(cuda_kernels()) > 20
    assert dividing_cuda_kernels() == []


def test_the_scans_find_planted_divisions(tmp_path):
    output_of("g++", "-Os", "-c", HERE / "planted.cpp", "-o", tmp_path / "cpu.o")
    output_of("nvcc", "-arch=sm_80", "-c", HERE / "planted.cu", "-o", tmp_path / "cuda.o")
    assert divisions(tmp_path / "cpu.o") == dividing_cuda_kernels(tmp_path / "cuda.o") == ["divide"]


def check_under_valgrind(trees, schemes, folder):
    marks, builds = folder / "marks.so", [(str(tree), level) for tree in trees for level in LEVELS]
    command = [require("valgrind"), "-q", "--error-limit=no", "--leak-check=no", f"--suppressions={HERE}/torch.supp"]
    output_of(
        "g++", *BUILDS["gcc-Os"][1].split(), "-shared", "-fPIC", HERE / "marks.cpp", HERE / "planted.cpp", "-o", marks
    )
    command += [sys.executable, HERE / "under_valgrind.py", marks, json.dumps(builds), *schemes]
    # This allocator fills new memory, so that only secrets are undefined. Python 3.11 computes with bytes it never set.
    settings = {"PYTHONMALLOC": "malloc_debug", "PYTHONPATH": str(HERE.parent)}

    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr[-4000:]
    reports, reasons = zip(*json.loads(run.stdout), strict=True)
    assert all(found == PUBLIC_IN_KERNELS for found in reasons)
    for build, findings in zip(builds, reports, strict=True):
        faulty = [label for label, found in findings.items() if found["errors"]]
        assert faulty == ["planted branch", "planted address", "planted division"], f"{build}\n{run.stderr[:8000]}"
        # A result that is not secret would mean that the marks were lost on the way, or too much was declassified.
        assert all(found["secret result"] for label, found in findings.items() if label not in faulty), build
        # Valgrind hides VAES, so on a processor that has it, only this checks the bytes of plain AES-NI.
        assert [label for label, found in findings.items() if found["digest"] != reports[0][label]["digest"]] == []


@pytest.mark.long
def test_no_secret_decides_a_branch_or_an_address(tmp_path):
    check_under_valgrind([Path(torchkem.__file__).parent.parent], REPRESENTATIVE, tmp_path)


@pytest.mark.slow
def test_nor_in_any_scheme_with_any_compiler_and_flags(tmp_path):
    check_under_valgrind([rebuilt(name, *build) for name, build in BUILDS.items()], torchkem.schemes(), tmp_path)
