"""A GPU's repeatable hardware counters do not depend on a secret, or on whether a ciphertext is valid."""

from functools import partial
from unittest.mock import patch

import dsa_twins
import pytest
import secret_calls
from cupti import Counters
from reference import ml_dsa
from support import cuda_engines

import torchkem
from torchkem import ops
from torchkem.batch import replay
from torchkem.rings import PolynomialRing

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

# Those named "sass" are counted by patching the kernel. The units' own counts of the same events are not repeatable:
# they include replays that depend on timing, and what runs when another process takes its turn.
CONTROL = [
    f"smsp__sass_{name}.sum" for name in ("inst_executed", "thread_inst_executed", "branch_targets_threads_divergent")
]
ARITHMETIC = [f"smsp__inst_executed_pipe_{pipe}.sum" for pipe in ("alu", "fma")]
WAVEFRONTS = [f"smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum" for op in ("ld", "st")]
SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_{space}_op_{op}.sum" for space in ("global", "local") for op in ("ld", "st")]
COUNTERS = CONTROL + ARITHMETIC + WAVEFRONTS + SECTORS

# The second repeats the first, to tell a counter that is not repeatable from a leak.
RUNS = {"first": ("one", False), "again": ("one", False), "other secrets": ("two", False), "forged": ("one", True)}


@pytest.fixture(scope="module")
def counters():
    return Counters(COUNTERS)


@pytest.fixture(autouse=True)
def _plainly(monkeypatch):
    """A replay would skip the patches below, and it runs the same kernels."""
    monkeypatch.setattr(replay, "ENABLED", False)


def runs_of(case):
    # What is declassified is public, so every run is given the values of one that is not counted.
    public, call = [], case(secret_calls.Secrets("one", "cuda"), "cuda")
    with patch.object(ops, "declassify", lambda tensor, reason: public.append(tensor.clone()) or tensor):
        call()

    def run(call):
        values = iter(public)
        with patch.object(ops, "declassify", lambda tensor, reason: next(values)):
            call()

    return [partial(run, case(secret_calls.Secrets(label, "cuda", forged), "cuda")) for label, forged in RUNS.values()]


def differences(counters, cases):
    """By case and run, the counts that are not those of the first run."""
    counts, found = iter(counters.of([run for case in cases.values() for run in runs_of(case)])), {}
    for label in cases:
        first = next(counts)
        assert first[CONTROL[0]] > 0
        # cuBLAS's own kernels wait in loops, so that their control flow differs even between identical runs.
        names = [name for name in COUNTERS if name not in CONTROL or not label.endswith("cublas")]
        for run, other in zip(list(RUNS)[1:], counts, strict=False):
            if changed := {name: (first[name], other[name]) for name in names if first[name] != other[name]}:
                found[label, run] = changed
    return found


def on(engines, cases):
    return {f"{label} on {engine}": case for engine in engines for label, case in cases(engine).items()}


@pytest.mark.parametrize("name", torchkem.schemes())
def test_a_scheme_on_every_engine(counters, name):
    assert differences(counters, on(cuda_engines(name), partial(secret_calls.of_scheme, name))) == {}


def test_the_ciphers_and_products(counters):
    found = differences(counters, secret_calls.of_ciphers() | on(PolynomialRing.ENGINES, secret_calls.of_products))
    assert found.keys() == {("chunks", "forged")}  # that a chunk fails is public, and it is then cleared


@pytest.mark.parametrize("name", ml_dsa.SETS)
def test_ml_dsa(counters, name):
    assert differences(counters, dsa_twins.cases(name)) == {}


def test_the_planted_faults_are_found(counters):
    found = differences(counters, secret_calls.PLANTED)
    assert found.keys() == {("planted branch", "other secrets"), ("planted address", "other secrets")}
    assert found["planted branch", "other secrets"].keys() >= {CONTROL[0], ARITHMETIC[0], WAVEFRONTS[1]}
    assert SECTORS[0] in found["planted address", "other secrets"]
