"""A GPU's repeatable hardware counters do not depend on a secret, or on whether a ciphertext is valid."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from binary import require
from support import ROOT
from under_profiler import RUNS

import torchkem

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

COUNTERS = [
    "smsp__inst_executed.sum",
    "smsp__sass_branch_targets_threads_divergent.sum",
    "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum",
]


def runs_in(report):
    """For each run, its kernels' names and counts."""
    lines = [line for line in report.splitlines() if line.startswith('"')]
    runs = [[]]
    for kernel in list(csv.DictReader(lines))[1:]:  # the first holds the units
        if "spin_kernel" in kernel["Kernel Name"]:
            runs.append([])
        else:
            runs[-1].append((kernel["Kernel Name"], *(float(kernel[name].replace(",", "")) for name in COUNTERS)))
    return runs[:-1]


def differences(name, folder):
    """By case and run, the first kernel whose counts are not those of the first run."""
    command = [require("ncu"), "--profile-from-start=off", "--clock-control=none", "--cache-control=none", "--csv"]
    command += ["--page=raw", "--print-units=base", f"--metrics={','.join(COUNTERS)}", f"--log-file={folder}/report"]
    command += [sys.executable, Path(__file__).with_name("under_profiler.py"), name]
    path = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    report = (folder / "report").read_text()
    assert run.returncode == 0, run.stderr[-4000:] + report[-2000:]

    cases, runs, found = json.loads(run.stdout), runs_in(report), {}
    assert len(runs) == len(cases) * len(RUNS)
    assert all(runs)
    for i, case in enumerate(cases):
        first, *others = runs[i * len(RUNS) : (i + 1) * len(RUNS)]
        for label, other in zip(list(RUNS)[1:], others, strict=True):
            if other != first:
                found[case, label] = next(
                    (pair for pair in zip(first, other, strict=False) if pair[0] != pair[1]), None
                )
    return found


@pytest.mark.parametrize("name", torchkem.schemes())
def test_a_scheme_on_every_engine(name, tmp_path):
    assert differences(name, tmp_path) == {}


def test_the_ciphers_and_products_but_not_the_planted_faults(tmp_path):
    assert differences("others", tmp_path).keys() == {
        ("planted branch", "other secrets"),
        ("planted address", "other secrets"),
    }
