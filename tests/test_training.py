"""Killing and resuming Trainer, Accelerate, Lightning and FSDP inside `protect`."""

import importlib
import json
import os
import subprocess
import sys

import pytest
from checkpoints import IDENTITY
from pipelines import CANARY, in_the_clear
from support import ROOT, TORCHRUN

import torchkem

for name in ("transformers", "accelerate", "lightning", "hydra"):
    pytest.importorskip(name)

FRAMEWORKS = ["trainer", "accelerate", "lightning", "fsdp"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # CUDA must outlive a fork


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, **{"env": ONE_THREAD} | options)
    assert run.returncode == 0, run.stdout[-2000:] + run.stderr[-6000:]
    return run.stdout


@pytest.mark.long
@pytest.mark.parametrize(("on", "ranks"), [("cpu", 1), ("cpu", 2), pytest.param("cuda", 1, marks=pytest.mark.cuda)])
def test_a_killed_job_that_held_only_the_public_key_resumes_to_the_same_bits(tmp_path, on, ranks):
    python(*([*TORCHRUN, ranks] if ranks > 1 else []), ROOT / "tests/training_runs.py", tmp_path, on, *FRAMEWORKS)

    for rank in range(ranks):
        records = list(map(json.loads, (tmp_path / f"rank{rank}.jsonl").read_text().splitlines()))
        assert [record for record in records if "clear" in record] == []
        for framework in FRAMEWORKS:
            its = [record for record in records if record["framework"] == framework]
            assert [one["step"] for one in its if "step" in one] == [1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 5, 6]
            plain, resumed = (one["digest"] for one in its if "digest" in one)
            assert plain == resumed, framework
    for framework in FRAMEWORKS:
        assert in_the_clear(tmp_path / "plain" / framework)  # so the search can find them
        torchkem.verify(tmp_path / "encrypted" / framework, IDENTITY)


SPAWNING = """
import sys, tempfile, lightning, torch, torchkem
from checkpoints import IDENTITY, RECIPIENT
from omegaconf import OmegaConf
from pipelines import tokens, watching
from training_runs import Module, digest

if __name__ == "__main__":
    module = Module(OmegaConf.create({"optimizer": {"lr": 0.01, "weight_decay": 0}}))
    before, options = digest(module.state_dict()), {"accelerator": "cpu", "devices": 1, "logger": False}
    with watching(".", sys.exit), torchkem.protect("out", RECIPIENT):
        trainer = lightning.Trainer(default_root_dir="out", strategy="ddp_spawn", max_epochs=1, **options)
        trainer.fit(module, torch.utils.data.DataLoader(tokens(), 2))
    assert digest(module.state_dict()) != before
    torchkem.verify("out", IDENTITY)
"""


@pytest.mark.long
def test_lightning_spawns_a_process_that_saves_and_hands_back_its_weights_encrypted(tmp_path):
    (tmp_path / "job.py").write_text(SPAWNING)
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    python("job.py", cwd=tmp_path, env=ONE_THREAD | {"PYTHONPATH": paths, "TMPDIR": str(tmp_path)})
    assert len(list(tmp_path.glob("out/checkpoints/*.ckpt"))) == 1


@pytest.mark.parametrize("package", ["lightning.fabric", "lightning_fabric"])
@pytest.mark.parametrize("protocol", ["", "file://", "memory://"])
def test_fabric_under_both_its_names_saves_to_a_path_or_a_url(tmp_path, package, protocol):
    folder = f"{protocol}{tmp_path}/out"
    with torchkem.protect(folder, IDENTITY.recipient, IDENTITY):
        fabric = importlib.import_module(package).Fabric(accelerator="cpu")
        fabric.save(f"{folder}/new/a.ckpt", {"weight": CANARY})
        assert fabric.load(f"{folder}/new/a.ckpt")["weight"].equal(CANARY)
    torchkem.verify(folder, IDENTITY)


@pytest.mark.long
def test_the_trainer_example_resumes(tmp_path, device):
    output = python(ROOT / "examples/trainer.py", "--device", device, cwd=tmp_path)
    assert "the resumed run ends with the same weights" in output
