"""torchkem built again for the CPU, with another compiler or other flags."""

import os
import shutil
import subprocess
import sys

from binary import require
from support import ROOT


def rebuilt(name, compiler, flags):
    """A copy of the source under build/, built in place. Later runs compile only what has changed."""
    tree = ROOT / "build" / "variants" / name
    for folder in ("csrc", "torchkem"):
        shutil.rmtree(tree / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for file in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy2(ROOT / file, tree)
    settings = {"TORCHKEM_CUDA": "0", "CXX": require(compiler), "CXXFLAGS": flags, "LDFLAGS": flags}
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    run = subprocess.run(command, cwd=tree, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-4000:]
    return tree
