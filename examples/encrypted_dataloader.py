"""A DataLoader over encrypted shards. Its workers decrypt them in memory, so no plaintext reaches the disk."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import torchkem


class EncryptedShards(IterableDataset):
    def __init__(self, paths: list[Path], identity: torchkem.Identity) -> None:
        self.paths, self.identity = paths, identity  # a spawned worker is sent their pickle, over a pipe

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers] if worker else self.paths:
            shard = torchkem.load(path, self.identity)  # on the CPU: a forked worker cannot use the GPU
            for row in torch.randperm(len(shard["labels"])):
                yield shard["features"][row], shard["labels"][row]


def write_shards(folder: Path, recipient: torchkem.Recipient) -> list[Path]:
    """Whoever collects the data needs only the public key."""
    paths = [folder / f"shard-{number}.safetensors.age" for number in range(8)]
    for number, path in enumerate(paths):
        torchkem.save({"features": torch.randn(256, 16), "labels": torch.arange(256) + 256 * number}, path, recipient)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--start", nargs="+", default=["fork", "spawn"], help="how the workers are started")
    options = parser.parse_args()

    identity = torchkem.Identity.generate()
    with tempfile.TemporaryDirectory() as folder:
        dataset = EncryptedShards(write_shards(Path(folder), identity.recipient), identity)
        for start in options.start:
            loader = DataLoader(
                dataset, 64, num_workers=2, multiprocessing_context=start, pin_memory=options.device != "cpu"
            )
            batches = [[part.to(options.device, non_blocking=True) for part in batch] for batch in loader]
            features, labels = map(torch.cat, zip(*batches, strict=True))
            print(
                f"{start}: {len(labels)} samples on {labels.device.type}, {len(labels.unique())} distinct, "
                f"sum {features[labels.argsort()].sum():.6f}"
            )


if __name__ == "__main__":
    main()
