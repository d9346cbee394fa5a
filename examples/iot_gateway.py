"""A gateway that decapsulates many sensors' session keys in one batch, and refreshes its keys every few uses.

On a GPU, two streams take turns, so that one part's copy from the host overlaps the other's kernels.
"""

import argparse
import time

import torch

import torchkem

KEM = torchkem.get("ml-kem-768")


class Gateway:
    """Holds a key pair for each sensor."""

    def __init__(self, sensors: int, device: torch.device) -> None:
        self.sensors, self.device = sensors, device
        self.streams = [torch.cuda.Stream(device) for _ in range(2)] if device.type == "cuda" else []

    def refresh_keys(self) -> torch.Tensor:
        """The new public keys, for the sensors."""
        public_keys, secret_keys = KEM.keygen(self.sensors, device=self.device)
        self.decapsulate = KEM.decapsulator(secret_keys)
        return public_keys.cpu()  # waits for the GPU, so the other streams will find the keys ready

    def session_keys(self, ciphertexts: torch.Tensor) -> torch.Tensor:
        """[rounds, sensors, 1088] on the host gives [rounds, sensors, 32] there. Each round is one batch."""
        keys = torch.empty(*ciphertexts.shape[:-1], 32, dtype=torch.uint8, pin_memory=bool(self.streams))
        for i, (received, out) in enumerate(zip(ciphertexts, keys, strict=True)):
            with torch.cuda.stream(self.streams[i % 2] if self.streams else None):
                out.copy_(self.decapsulate(received.to(self.device, non_blocking=True)), non_blocking=True)
        for stream in self.streams:
            stream.synchronize()
        return keys


def main(device: torch.device, sensors: int, uses: int, refreshes: int) -> None:
    gateway = Gateway(sensors, device)
    for generation in range(refreshes):
        ciphertexts, sensors_keys = KEM.encaps(gateway.refresh_keys(), (uses, sensors))  # the sensors' side
        if device.type == "cuda":
            ciphertexts = ciphertexts.pin_memory()  # only a copy from pinned memory overlaps with kernels

        start = time.perf_counter()
        keys = gateway.session_keys(ciphertexts)
        rate = uses * sensors / (time.perf_counter() - start)

        assert torch.equal(keys, sensors_keys)
        print(
            f"keys {generation}: {uses} session keys each for {sensors:,} sensors on {device}, {rate:,.0f} per second"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--sensors", type=int, default=4096)
    parser.add_argument("--uses", type=int, default=8, help="of a key pair, before it is replaced")
    parser.add_argument("--refreshes", type=int, default=3)
    main(**vars(parser.parse_args()))
