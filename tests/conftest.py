import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from simulated_gpu import SimulatedGpu
from support import DEVICES, variants

import torchkem
from torchkem.batch import replay
from torchkem.ops import gpus

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

HAS_GPU = torch.cuda.is_available() and torchkem.ops.HAS_CUDA and not gpus.obstacle(torch.device("cuda", 0))
SIMULATED = pytest.param("cuda", id="simulated", marks=pytest.mark.simulated)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the checks that take minutes")
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a tool or a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    items.sort(key=lambda item: not item.get_closest_marker("long"))  # first, while other workers have tests to run
    if not HAS_GPU:
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU, and a build with nvcc"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """On a GPU, one worker may come to hold 20 GiB."""
    room = torch.cuda.get_device_properties(0).total_memory // (24 << 30) if HAS_GPU else 4
    return max(1, min(room, len(os.sched_getaffinity(0))))


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would walk every test and every imported framework


def pytest_generate_tests(metafunc):
    """A test of `kem` runs for every scheme (or those its module lists in SCHEMES), device and engine."""
    if "kem" in metafunc.fixturenames:
        names = getattr(metafunc.module, "SCHEMES", torchkem.schemes())
        metafunc.parametrize(("kem", "device"), variants(names))
    elif "device" in metafunc.fixturenames:
        simulated = [SIMULATED] if metafunc.definition.get_closest_marker("also_simulated") else []
        metafunc.parametrize("device", DEVICES + simulated)


@pytest.fixture
def simulated_gpu(monkeypatch):
    with SimulatedGpu().installed(monkeypatch) as gpu:
        yield gpu


@pytest.fixture(autouse=True)
def _simulate(request):
    if request.node.get_closest_marker("simulated"):
        request.getfixturevalue("simulated_gpu")


@pytest.fixture(autouse=True)
def _replay_unless_patching(request, _simulate):
    """A replay would skip what a test has patched, and a recording would keep it."""
    replay.ENABLED = "monkeypatch" not in request.fixturenames
