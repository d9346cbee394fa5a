"""torchkem built again for the CPU, with another compiler or other flags."""

import fcntl
import os
import shutil
import subprocess
import sys
import uuid

from binary import require
from support import ROOT

RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex


def rebuilt(name, compiler, flags):
    """A copy of the source under build/, built in place, once for all the workers of a run."""
    tree = ROOT / "build" / "variants" / name
    tree.mkdir(parents=True, exist_ok=True)
    stamp = tree / "run"
    with open(tree / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != RUN:
            build(tree, compiler, flags)
            stamp.write_text(RUN)
    return tree


def build(tree, compiler, flags):
    """Later runs compile only what has changed."""
    for folder in ("csrc", "torchkem"):
        shutil.rmtree(tree / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for file in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy2(ROOT / file, tree)
    settings = {"TORCHKEM_CUDA": "0", "CXX": require(compiler), "CXXFLAGS": flags, "LDFLAGS": flags}
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    run = subprocess.run(command, cwd=tree, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-4000:]
