"""Runs the secret calls, Python and torch's own ops included, with their secrets marked undefined.

The arguments are a library of marks.cpp and planted.cpp, the builds as JSON pairs of a tree and a CPU level, and the
schemes. It prints what it finds in each build, as JSON.
"""

import ctypes
import gc
import hashlib
import json
import multiprocessing
import os
import sys

marks = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
marks.kernels_reasons.restype = ctypes.c_char_p
marks.mark.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool]
marks.is_secret.argtypes, marks.is_secret.restype = [ctypes.c_void_p], ctypes.c_bool
marks.divide.argtypes, marks.divide.restype = [ctypes.c_void_p], None
marks.pause_reports()
gc.disable()  # under valgrind, its passes over what torch imports are slow

import torch  # noqa: E402 (it takes a minute here, so every build is forked from this one import)


def mark(tensor, secret=True):
    for row in [tensor] if tensor.is_contiguous() else tensor:
        assert row.is_contiguous()
        marks.mark(row.data_ptr(), row.nbytes, secret)
    return tensor


def digest(results):
    copies = (mark(one.clone(memory_format=torch.contiguous_format), secret=False) for one in results)
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in copies)).hexdigest()


def planted_division(secret, device):
    byte = secret(1)
    return lambda: marks.divide(byte.data_ptr()) or byte


def check(build):
    tree, level = build
    sys.path.insert(0, tree)
    os.environ["TORCHKEM_CPU"] = level
    import secret_calls

    import torchkem

    assert torchkem.__file__.startswith(os.path.join(tree, "torchkem"))
    torchkem.batch.replay.ENABLED = False  # it would skip the marks, and it runs the same kernels
    torchkem.ops.declassify = lambda tensor, reason: mark(tensor, secret=False)
    cases = secret_calls.of_ciphers() | secret_calls.of_products() | secret_calls.of_signatures()
    for name in sys.argv[3:]:
        cases |= secret_calls.of_scheme(name)

    findings = {}
    for label, case in (cases | secret_calls.PLANTED | {"planted division": planted_division}).items():
        call = case(secret_calls.Secrets("secret", "cpu", mark=mark), "cpu")
        before = marks.error_count()
        marks.resume_reports()
        result = call()
        marks.pause_reports()
        *others, last = torch.utils._pytree.tree_leaves(result)
        reached = marks.is_secret(last.data_ptr() + last.nbytes - 1) or marks.is_secret(last.data_ptr())
        errors = marks.error_count() - before
        findings[label] = {"errors": errors, "secret result": reached, "digest": digest([*others, last])}
    return findings, sorted(marks.kernels_reasons().decode().splitlines())


if __name__ == "__main__":
    torch.set_num_threads(1)
    builds = json.loads(sys.argv[2])
    with multiprocessing.get_context("fork").Pool(min(len(builds), os.cpu_count()), maxtasksperchild=1) as pool:
        print(json.dumps(pool.map(check, builds, chunksize=1)))
