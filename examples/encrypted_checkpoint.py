"""A training job that holds only a public key writes a checkpoint, and the key's owner resumes from it."""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import nn

import torchkem


class Job:
    def __init__(self, device: str) -> None:
        self.device = device
        self.model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, step_size=30)

    def train(self, steps: int) -> float:
        for _ in range(steps):
            x = torch.randn(128, 16).to(self.device)
            loss = nn.functional.mse_loss(self.model(x), x.sin().sum(dim=1, keepdim=True))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.scheduler.step()
        return loss.item()

    def save(self, path: Path, recipient: torchkem.Recipient) -> None:
        state = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scheduler")}
        torchkem.save(state | {"random": torch.get_rng_state()}, path, recipient)

    def resume(self, path: Path, identity: torchkem.Identity) -> None:
        # On the CPU, where generator state must be. load_state_dict moves the rest.
        state = torchkem.load(path, identity)
        torch.set_rng_state(state.pop("random"))
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


def main() -> None:
    has_gpu = torch.cuda.is_available() and torchkem.get("x-wing").engines("cuda")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if has_gpu else "cpu")
    device = parser.parse_args().device

    owner = torchkem.Identity.generate()
    public_key = str(owner.recipient)  # all that the training job is given

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "step-20.safetensors.age"
        job = Job(device)
        job.train(20)
        job.save(path, torchkem.Recipient.parse(public_key))
        print(f"saved {path.stat().st_size:,} encrypted bytes from {device} after 20 steps")
        print(f"20 more steps, straight on:   loss {job.train(20)!r}")

        restarted = Job(device)
        restarted.resume(path, owner)
        print(f"20 more steps, after resuming: loss {restarted.train(20)!r}")


if __name__ == "__main__":
    main()
