"""A gateway that checks many sensors' signatures and decapsulates their session keys, a batch at a time.

Each sensor signs the ciphertext that it sends, so the gateway knows whose key it gets. The gateway refreshes its own
keys every few uses. On a GPU, two streams take turns, so that one round's copies overlap another's kernels.
"""

import argparse
import time

import torch

import torchkem

KEM, DSA = torchkem.get("ml-kem-768"), torchkem.dsa.get("ml-dsa-65")


def context(generation: int, round_number: int) -> bytes:
    """A signature is valid for one round alone, so a recorded message cannot be sent again."""
    return f"session key {generation}.{round_number}".encode()


class Gateway:
    """Holds each sensor's public signing key, and a key pair of its own for each."""

    def __init__(self, verifying_keys: torch.Tensor, device: torch.device) -> None:
        self.sensors, self.device, self.generation = len(verifying_keys), device, -1
        self.verify = DSA.verifier(verifying_keys.to(device))
        self.streams = [torch.cuda.Stream(device) for _ in range(2)] if device.type == "cuda" else []

    def refresh_keys(self) -> torch.Tensor:
        """The new public keys, for the sensors."""
        public_keys, secret_keys = KEM.keygen(self.sensors, device=self.device)
        self.decapsulate, self.generation = KEM.decapsulator(secret_keys), self.generation + 1
        return public_keys.cpu()  # waits for the GPU, so the other streams will find the keys ready

    def session_keys(self, messages: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From [rounds, sensors, bytes] on the host, each message's key, or zeros, and whether its sensor signed it."""
        keys = torch.empty(*messages.shape[:-1], 32, dtype=torch.uint8, pin_memory=bool(self.streams))
        signed = torch.empty(messages.shape[:-1], dtype=torch.bool, pin_memory=bool(self.streams))
        for i, received in enumerate(messages):
            with torch.cuda.stream(self.streams[i % 2] if self.streams else None):
                received = received.to(self.device, non_blocking=True)
                ciphertexts, signatures = received.split([KEM.ciphertext_bytes, DSA.signature_bytes], dim=-1)
                ok = self.verify(ciphertexts, signatures, context=context(self.generation, i))
                keys[i].copy_(self.decapsulate(ciphertexts) * ok[:, None], non_blocking=True)
                signed[i].copy_(ok, non_blocking=True)
        for stream in self.streams:
            stream.synchronize()
        return keys, signed


def main(device: torch.device, sensors: int, uses: int, refreshes: int) -> None:
    verifying_keys, signing_keys = DSA.keygen(sensors, device=device)  # made when the sensors are installed
    gateway, sign = Gateway(verifying_keys, device), DSA.signer(signing_keys)
    for _ in range(refreshes):
        # The sensors' side. In the last round, someone sends the first sensor's first message again.
        ciphertexts, sensors_keys = KEM.encaps(gateway.refresh_keys().to(device), (uses, sensors))
        signatures = [sign(one, context=context(gateway.generation, i)) for i, one in enumerate(ciphertexts)]
        messages = torch.cat([ciphertexts, torch.stack(signatures)], dim=-1).cpu()
        messages[-1, 0] = messages[0, 0]
        if device.type == "cuda":
            messages = messages.pin_memory()  # only a copy from pinned memory overlaps with kernels

        start = time.perf_counter()
        keys, signed = gateway.session_keys(messages)
        rate = uses * sensors / (time.perf_counter() - start)

        assert torch.equal(keys, sensors_keys.cpu() * signed[..., None])
        print(
            f"keys {gateway.generation}: {uses} session keys each for {sensors:,} sensors on {device}, "
            f"{int((~signed).sum())} without a valid signature, {rate:,.0f} per second"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--sensors", type=int, default=4096)
    parser.add_argument("--uses", type=int, default=8, help="of a key pair, before it is replaced")
    parser.add_argument("--refreshes", type=int, default=3)
    main(**vars(parser.parse_args()))
