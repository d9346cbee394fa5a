"""Trains with each framework: straight and plain, and then encrypted, killed and resumed. It also runs under torchrun.

    python training_runs.py FOLDER DEVICE FRAMEWORK...

Each run is a forked child, so the imports are paid for once. Nothing in the three trainers knows of torchkem.
"""

import hashlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
from checkpoints import IDENTITY, RECIPIENT
from omegaconf import OmegaConf
from pipelines import tiny_gpt2, tokens, watching
from signing import SIGNER, TRUSTED
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import torchkem

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
STEPS, KILLED_AT = 6, 5  # with a checkpoint every two


def with_trainer(out, device, resume, after_step):
    class Steps(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            after_step(state.global_step)

    options = {"save_steps": 2, "save_total_limit": 1, "per_device_train_batch_size": 2, "learning_rate": 1e-2}
    arguments = TrainingArguments(out, max_steps=STEPS, use_cpu=device == "cpu", disable_tqdm=True, **options)
    data = [{"input_ids": row, "labels": row} for row in tokens(32)]
    trainer = Trainer(tiny_gpt2(), arguments, train_dataset=data, callbacks=[Steps()])
    trainer.train(resume_from_checkpoint=resume)
    trainer.save_model(f"{out}/final")
    return trainer.model.state_dict(), trainer.optimizer.state_dict()


def with_accelerate(out, device, resume, after_step):
    project = accelerate.utils.ProjectConfiguration(out, automatic_checkpoint_naming=True, total_limit=1)
    accelerator, model = accelerate.Accelerator(cpu=device == "cpu", project_config=project), tiny_gpt2().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
    if resume:
        accelerator.load_state()
    for step in range(schedule.scheduler.last_epoch // RANKS + 1, STEPS + 1):
        batch = torch.randint(64, (2 + RANK, 8)).to(accelerator.device)  # so the random state must come back too
        accelerator.backward(model(batch, labels=batch).loss)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
        if step % 2 == 0:
            accelerator.save_state()
        after_step(step)
    return model.state_dict(), optimizer.state_dict()


class Module(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.save_hyperparameters()
        self.model = tiny_gpt2().eval()  # Lightning does not restore the random state that dropout would use

    def training_step(self, batch):
        return self.model(batch, labels=batch).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), **self.hparams.config.optimizer)


def with_lightning(out, device, resume, after_step, **options):
    from hydra import compose, initialize

    class Steps(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            after_step(trainer.global_step)

    with initialize(None, version_base=None):
        config = compose(overrides=["+rate=0.01", "+optimizer={lr:${rate},weight_decay:0}"])
    callbacks = [Steps(), lightning.pytorch.callbacks.ModelCheckpoint(out, save_last=True)]
    options = {"accelerator": device, "devices": RANKS, "enable_progress_bar": False, "logger": False} | options
    trainer = lightning.Trainer(default_root_dir=out, max_epochs=STEPS // 2, callbacks=callbacks, **options)
    module, last = Module(config), f"{out}/last.ckpt"
    trainer.fit(module, DataLoader(tokens(4 * RANKS), 2), ckpt_path=last if resume else None, weights_only=False)
    loaded = Module.load_from_checkpoint(last, weights_only=False)
    assert OmegaConf.is_dict(loaded.hparams.config) and loaded.hparams.config.optimizer.lr == 0.01
    assert digest(loaded.state_dict()) == digest(module.state_dict())
    return module.state_dict(), trainer.optimizers[0].state_dict()


def with_fsdp(out, device, resume, after_step):
    """As Accelerate and Lightning use torch's storage."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(tiny_gpt2().eval(), mesh=dist.init_device_mesh(device, (RANKS,)))
    optimizer, state = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0), {"step": 0}
    if resume:
        state["model"], state["optimizer"] = get_state_dict(model, optimizer)
        dcp.load(state, storage_reader=dcp.FileSystemReader(out))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    for step in range(state["step"] + 1, STEPS + 1):
        batch = tokens(16)[step + RANK :][:2].to(device)
        model(batch, labels=batch).loss.backward()
        optimizer.step(), optimizer.zero_grad()
        if step % 2 == 0:
            state["step"], (state["model"], state["optimizer"]) = step, get_state_dict(model, optimizer)
            dcp.save(state, storage_writer=dcp.FileSystemWriter(out))
        after_step(step)
    return [one.to_local() for one in tree_leaves(get_state_dict(model, optimizer)) if hasattr(one, "to_local")]


def digest(state):
    tensors = (leaf for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor))
    return hashlib.sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in tensors)).hexdigest()


def run(root, device, framework, phase):
    def record(**found):
        with open(root / f"rank{RANK}.jsonl", "a") as file:
            print(json.dumps({"framework": framework, "phase": phase} | found), file=file)

    def after_step(step):
        record(step=step)
        if phase == "killed" and step == KILLED_AT:
            if RANKS > 1:
                dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    if RANKS > 1 or framework == "fsdp":
        store = f"file://{root}/{framework}-{phase}.store"
        dist.init_process_group("gloo" if device == "cpu" else "nccl", store, rank=RANK, world_size=RANKS)
    train, watched = globals()[f"with_{framework}"], root / "encrypted"
    if phase == "plain":
        record(digest=digest(train(f"{root}/plain/{framework}", device, False, after_step)))
        return
    os.chdir(watched)
    tempfile.tempdir = os.environ["TMPDIR"] = str(watched)
    keys = {"recipients": RECIPIENT} | ({"identities": IDENTITY} if phase == "resumed" else {})
    if RANKS > 1 or device == "cuda":  # so that the runs try both kinds of file
        keys |= {"signer": SIGNER, "trusted": TRUSTED}
    with watching(watched, lambda file: record(clear=file)):
        with torchkem.protect(framework, device=device, **keys):
            record(digest=digest(train(framework, device, phase == "resumed", after_step)))
        if RANKS > 1:
            dist.barrier()


if __name__ == "__main__":
    root, device = Path(sys.argv[1]), sys.argv[2]
    (root / "encrypted").mkdir(exist_ok=True)
    transformers.GPT2LMHeadModel.config_class()  # which imports it
    for framework in sys.argv[3:]:
        for phase in ("plain", "killed", "resumed"):
            child = multiprocessing.get_context("fork").Process(target=run, args=(root, device, framework, phase))
            child.start()
            child.join()
            assert child.exitcode == (-signal.SIGKILL if phase == "killed" else 0), (framework, phase)
