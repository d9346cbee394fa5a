"""What a new user runs first."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT

import torchkem

WATCHED_IMPORT = """
import sys, torch
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
import torchkem
torchkem.get("ml-kem-768").keygen()
assert not torch.cuda.is_initialized()
print("quiet")
"""

FIRST_CALLS = """
import sys, torch, torchkem
ones = torch.ones(2, 2, dtype=torch.uint8)
torchkem.matmul(ones, ones, 7), torchkem.convolve(ones, ones, 7, ring="cyclic")
identity, suite = torchkem.Identity.generate(), torchkem.hpke.Suite("ml-kem-768")
torchkem.unseal(torchkem.seal(ones, identity.recipient), identity)
public_key, secret_key = suite.kem.keygen()
suite.open(secret_key, suite.seal(public_key, ones))
suite.accept(secret_key, suite.request(public_key, ones).sealed).contexts.reply()[0].seal(ones)
print(sorted({"sympy", "torch._dynamo"} & sys.modules.keys()))
"""


def python(*arguments):
    run = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_importing_touches_no_network_and_no_gpu():
    assert python("-c", WATCHED_IMPORT) == "quiet\n"


def test_a_first_call_does_not_import_the_compiler():
    assert python("-c", FIRST_CALLS) == "[]\n"


def test_info_prints_the_build_and_the_devices():
    lines = dict(re.findall(r"(?m)^(.+?)  +(.+)$", python("-m", "torchkem", "info")))
    assert lines["torchkem"] == torchkem.__version__
    assert lines["cpu"].startswith(torchkem.ops.CPU_LEVEL)
    assert {"compiler", "CUDA kernels", "driver"} <= lines.keys()
    assert re.fullmatch(r"\d+\.\d+\.\d+" if torchkem.ops.HAS_CUDA else "none", lines["nvcc"])
    assert {"cuda", "cuda:0"} & lines.keys()


def test_the_demo_prints_device_engine_and_rate(device):
    output = python("examples/batched_key_exchange.py", "--device", device, "--batch", 64)
    engine = "tensor_core" if device == "cuda" else "auto"
    assert re.findall(r"(?m)^(\S+) on (\w+).*, engine (\w+)", output) == [
        ("ml-kem-768", device, engine),
        ("ntru-hps-2048-509", device, engine),
    ]
    assert output.count("per second") == 6


@pytest.mark.cuda
def test_the_host_pipeline_covers_a_last_short_piece():
    assert "40,000 of 40,000 secrets agree" in python("examples/host_pipeline.py", "--batch", 40_000)


@pytest.mark.long
def test_training_resumes_from_an_encrypted_checkpoint_with_the_same_loss(device):
    straight, resumed = re.findall(r"loss (\S+)", python("examples/encrypted_checkpoint.py", "--device", device))
    assert straight == resumed


def test_the_gateway_agrees_with_its_sensors_after_each_refresh(device):
    output = python("examples/iot_gateway.py", "--device", device, "--sensors", 33, "--uses", 3, "--refreshes", 2)
    assert re.findall(r"keys (\d): 3 session keys each for 33 sensors.*, 1 without a valid", output) == ["0", "1"]


@pytest.mark.long
def test_the_benchmark_writes_what_it_prints(tmp_path):
    output = python("-m", "benchmarks", "cpu", "--scheme", "ml-kem-768", "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [result["case"] for result in results] == [f"ml-kem-768 {call}" for call in ("keygen", "encaps", "decaps")]
    assert all(result["value"] > 0 and result["case"] in output for result in results)
