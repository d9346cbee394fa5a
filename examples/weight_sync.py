"""Keeps inference processes' weights in step with a trainer. Only ciphertext crosses the network, a bucket at a time.

torchrun --standalone --nproc-per-node 2 examples/weight_sync.py
"""

import argparse
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn

import torchkem

TRAINER = 0  # every other rank serves


def buckets(model: nn.Module, most_bytes: int) -> Iterator[dict[str, Tensor]]:
    """The same on every rank. One bucket's ciphertext is all the memory that an update takes."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, tensor in model.state_dict().items():
        if bucket and size + tensor.nbytes > most_bytes:
            yield bucket
            bucket, size = {}, 0
        bucket[name], size = tensor, size + tensor.nbytes
    yield bucket


def send(bucket: dict[str, Tensor], step: int, recipients: list[torchkem.Recipient]) -> None:
    blob = torchkem.seal({"step": step, "weights": bucket}, recipients)
    dist.broadcast(torch.tensor(len(blob)), TRAINER)
    dist.broadcast(blob, TRAINER)


def receive(bucket: dict[str, Tensor], identity: torchkem.Identity, device: str) -> int:
    dist.broadcast(size := torch.tensor(0), TRAINER)
    dist.broadcast(blob := torch.empty(int(size), dtype=torch.uint8, device=device), TRAINER)
    # The parameters keep their addresses, so a captured CUDA graph stays valid.
    return torchkem.unseal(blob, identity, into={"weights": bucket})["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--bucket-bytes", type=int, default=1 << 20, help="for a large model, take hundreds of MB")
    options = parser.parse_args()
    device, gpus = options.device, torch.cuda.device_count() if options.device == "cuda" else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    rank = dist.get_rank()

    # Each server keeps its own secret key. Outside a demo, the trainer gets the public ones from a place it trusts.
    identity, public_keys = torchkem.Identity.generate(), [""] * dist.get_world_size()
    dist.all_gather_object(public_keys, str(identity.recipient))
    servers = [torchkem.Recipient.parse(text) for other, text in enumerate(public_keys) if other != TRAINER]

    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(16, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1)).to(device)
    optimizer, probe = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(16, device=device)
    for step in range(1, 4):
        if rank == TRAINER:
            x = torch.randn(64, 16, device=device)
            nn.functional.mse_loss(model(x), x.sum(dim=1, keepdim=True)).backward()
            optimizer.step()
            optimizer.zero_grad()
        for bucket in buckets(model, options.bucket_bytes):
            if rank == TRAINER:
                send(bucket, step, servers)
            elif receive(bucket, identity, device) != step:
                raise RuntimeError("this bucket is from another step.")
        role = "trainer" if rank == TRAINER else "server"
        print(f"step {step}, {role} on {device}: output {model(probe).item():.6f}\n", end="", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    # gloo's threads outlive the group, and abort the process if they free a tensor while Python shuts down.
    os._exit(0)  # this waits for nothing: finish any background save first


if __name__ == "__main__":
    main()
