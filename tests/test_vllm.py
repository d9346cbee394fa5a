"""The loader, with vLLM's own package. `make vllm` runs this, in an environment that has it."""

import importlib.util
import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED
from folders import OTHER
from pipelines import downloaded, in_the_clear
from signing import flipped, forge
from support import ROOT

from torchkem.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")]

ENVIRONMENT = os.environ | {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
if not torch.cuda.is_available():
    ENVIRONMENT |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
KEY = {"TORCHKEM_IDENTITY_FILE": str(STORED / "x-wing.key")}
TRUST = {"TORCHKEM_TRUSTED_FILE": str(STORED / "ml-dsa-65.pub")}


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=900)


def last_line(run):
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    return next(line for line in reversed(run.stdout.splitlines()) if line.startswith("> "))[2:]


@pytest.fixture(scope="module")
def plain():
    """Its config names no dtype, so vLLM reads the index of the weights before it has a loader."""
    return downloaded("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def encrypted(plain, tmp_path_factory):
    main(["encrypt", "-r", str(RECIPIENT), "-o", str(folder := tmp_path_factory.mktemp("model")), plain])
    yield folder
    assert not in_the_clear(folder)


@pytest.fixture(scope="module")
def kernels():
    probe = "from vllm.platforms import current_platform as p; p.import_kernels(); import torch"
    if not torch.cuda.is_available() and python("-c", f"{probe}; torch.ops._C.cpu_attention_with_kv_cache").returncode:
        pytest.skip("needs a GPU, or a vLLM that is built for the CPU")


DISCOVERY = """
import sys, vllm.plugins
from vllm.config.load import LoadConfig
from vllm.model_executor.model_loader import get_model_loader
print("> before", flush=True), print("> before", file=sys.stderr, flush=True)
vllm.plugins.load_general_plugins()
print(">", *(type(get_model_loader(LoadConfig(load_format=name))).__name__ for name in ("auto", "torchkem")))
"""


def test_the_plugin_is_found_and_says_nothing():
    run = python("-c", DISCOVERY)
    assert last_line(run) == "DefaultModelLoader EncryptedModelLoader"
    assert len(run.stdout.split("> before\n")[1].splitlines()) == 1
    assert run.stderr.endswith("> before\n")


WEIGHTS = """
import hashlib, sys, torch, vllm.plugins
from vllm.config import LoadConfig, ModelConfig
from vllm.model_executor.model_loader import get_model_loader
vllm.plugins.load_general_plugins()
config, loader = ModelConfig(sys.argv[1]), get_model_loader(LoadConfig(load_format=sys.argv[2]))
weights = loader.get_all_weights(config, torch.nn.Module())
digests = {name: hashlib.sha256(tensor.cpu().numpy()).hexdigest() for name, tensor in weights}
print(">", config.dtype, len(digests), sorted(digests.items()))
"""


def test_the_loader_gives_the_plain_models_weights(plain, encrypted):
    found = last_line(python("-c", WEIGHTS, encrypted, "torchkem", **KEY))
    assert found == last_line(python("-c", WEIGHTS, plain, "auto"))
    assert found.split()[1] == "82"


def test_with_trusted_keys_it_gives_only_signed_weights(plain, tmp_path):
    main(["encrypt", "-r", str(RECIPIENT), "--sign", str(STORED / "ml-dsa-65.key"), "-o", str(tmp_path), plain])
    found = last_line(python("-c", WEIGHTS, tmp_path, "torchkem", **KEY | TRUST))
    assert found == last_line(python("-c", WEIGHTS, plain, "auto"))
    forge(tmp_path / "model.safetensors", flipped(-1))
    run = python("-c", WEIGHTS, tmp_path, "torchkem", **KEY | TRUST)
    assert run.returncode and "does not match its digest" in run.stderr


def test_it_fails_closed(plain, encrypted):
    for words, folder, variables in [
        ("set TORCHKEM_IDENTITY_FILE", encrypted, {}),
        ("no identity given", encrypted, {"TORCHKEM_IDENTITY": OTHER.secret_text()}),
        ("not an encrypted one", plain, KEY),
        ("is not signed", encrypted, KEY | TRUST),
    ]:
        run = python("-c", WEIGHTS, folder, "torchkem", **variables)
        assert run.returncode and words in run.stderr
        assert OTHER.secret_text() not in run.stdout + run.stderr


GENERATION = """
import json, sys, vllm
model = vllm.LLM(sys.argv[1], load_format=sys.argv[2], enforce_eager=True, max_model_len=64)
(output,) = model.generate("The key to", vllm.SamplingParams(temperature=0, max_tokens=16, logprobs=0))[0].outputs
print(">", json.dumps([output.text, output.cumulative_logprob]))
"""


@pytest.fixture(scope="module")
def expected(kernels, plain):
    return json.loads(last_line(python("-c", GENERATION, plain, "auto")))


def test_generation_gives_the_same_text_and_probabilities(encrypted, expected):
    run = python("-c", GENERATION, encrypted, "torchkem", TORCHKEM_IDENTITY=IDENTITY.secret_text())
    assert json.loads(last_line(run)) == expected
    assert len(expected[0].split()) > 5
    assert IDENTITY.secret_text() not in run.stdout + run.stderr


def test_the_example_serves_over_http(plain, expected):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [plain, "--port", port, "--", "--enforce-eager", "--max-model-len", 64]
    assert last_line(python(ROOT / "examples/serving.py", *arguments)) == repr(f"The key to{expected[0]}")
