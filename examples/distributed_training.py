"""FSDP2 training with encrypted distributed checkpoints. It resumes if it is given the secret key.

torchkem keygen -o key.txt
torchkem keygen -y key.txt -o public.txt
torchrun --standalone --nproc-per-node 2 examples/distributed_training.py run -R public.txt
torchrun --standalone --nproc-per-node 1 examples/distributed_training.py run -R public.txt -i key.txt
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import torchkem


class Job:
    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        self.device, self.steps = device, 0
        model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
        self.model = fully_shard(model, mesh=dist.init_device_mesh(device, (dist.get_world_size(),)))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)

    def step(self) -> float:
        self.steps += 1
        batch = torch.randn(240, 16, generator=torch.Generator().manual_seed(self.steps))
        x = batch[dist.get_rank() :: dist.get_world_size()].to(self.device)
        loss = nn.functional.mse_loss(self.model(x), x.sin().sum(dim=1, keepdim=True))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        dist.all_reduce(total := loss.detach().cpu())
        return total.item() / dist.get_world_size()

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        self.steps = state["steps"]


def main() -> None:
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) and torchkem.get("x-wing").engines(
        "cuda"
    )
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", help="a path or an fsspec URL")
    parser.add_argument("-R", dest="recipients", required=True, help="a file of public keys")
    parser.add_argument("-i", dest="identity", help="a key file, to resume with")
    parser.add_argument("--device", default="cuda" if has_gpus else "cpu")
    options = parser.parse_args()

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if options.device == "cuda" else "gloo")
    job = Job(options.device)
    writer = torchkem.dcp.Writer(options.directory, torchkem.Recipient.load_all(options.recipients))
    if options.identity:
        reader = torchkem.dcp.Reader(options.directory, torchkem.Identity.load(options.identity))
        dcp.load({"job": job}, storage_reader=reader)

    for _ in range(15):
        loss = job.step()
        if job.steps % 10 == 0:
            dcp.save({"job": job}, storage_writer=writer)
        if job.steps % 5 == 0 and dist.get_rank() == 0:
            saved = ", saved" if job.steps % 10 == 0 else ""
            print(f"step {job.steps} on {options.device}: loss {loss:.6f}{saved}", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    # gloo's threads outlive the group, and abort the process if they free a tensor while Python shuts down.
    os._exit(0)  # this waits for nothing: finish any background save first


if __name__ == "__main__":
    main()
