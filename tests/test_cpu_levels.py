"""The kernel tests again, on each SIMD level that this processor has but does not choose."""

import os
import subprocess
import sys

import pytest
from support import ROOT

from torchkem import ops

LEVELS = ["portable", "avx2", "avx512"]


def python(level, *arguments):
    environment = os.environ | {"TORCHKEM_CPU": level}
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.long
@pytest.mark.parametrize("level", LEVELS)
def test_level(level):
    if LEVELS.index(level) >= LEVELS.index(ops.CPU_LEVEL):
        pytest.skip(f"this run itself uses {ops.CPU_LEVEL}")
    run = python(level, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-m", "kernels and not cuda")
    assert run.returncode == 0, run.stdout[-4000:]


@pytest.mark.kernels
def test_the_level_asked_for_is_the_level_in_use():
    assert ops.CPU_LEVEL in ([os.environ["TORCHKEM_CPU"].lower()] if os.environ.get("TORCHKEM_CPU") else LEVELS)


def test_an_unknown_level_is_refused():
    assert (
        "TORCHKEM_CPU must be a level that this processor has (portable"
        in python("sse9", "-c", "import torchkem").stderr
    )
