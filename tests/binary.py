"""The machine code of the built library."""

import functools
import os
import re
import shutil
import subprocess

import pytest

from torchkem import ops

LIBRARY = os.path.join(os.path.dirname(ops.__file__), "..", "libtorchkem.so")


def require(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def output_of(program, *arguments):
    return subprocess.run([require(program), *arguments], capture_output=True, text=True, check=True).stdout


@functools.cache
def cuda_kernels(binary=LIBRARY):
    """Each kernel's name and the set of its opcodes, once for each architecture and template instance."""
    if not ops.HAS_CUDA:
        pytest.skip("built without nvcc")
    parts = re.split(r"Function : (\S+)", output_of("cuobjdump", "-sass", binary))
    # A mangled name also holds that of its source file, which must not count as part of it.
    signatures = output_of("c++filt", *parts[1::2]).splitlines()
    names = [re.search(r"(\w+)[<(]", one.replace("(anonymous namespace)", ""))[1] for one in signatures]
    opcodes = [set(re.findall(r"\*/ +(?:@\S+ +)?([A-Z][\w.]*)", code)) for code in parts[2::2]]
    return list(zip(names, opcodes, strict=True))
