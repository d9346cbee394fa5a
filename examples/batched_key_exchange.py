"""Many clients agree on a secret with a server, in one batch. Uses the GPU if there is one."""

import argparse
import time
from collections.abc import Callable
from typing import TypeVar

import torch

import torchkem

Result = TypeVar("Result")


def timed(label: str, rows: int, call: Callable[[], Result], device: torch.device) -> Result:
    """Runs `call` twice to warm up, and once against the clock."""
    wait = torch.get_device_module(device).synchronize
    for _ in range(2):
        call()
    wait(device)
    start = time.perf_counter()
    result = call()
    wait(device)
    print(f"  {label}  {rows / (time.perf_counter() - start):>13,.0f} per second")
    return result


def exchange(name: str, engine: str | None, rows: int, device: torch.device) -> None:
    if engine is None:
        # Name the engine that "auto" stands for. The CPU has no other.
        engine = torchkem.get(name).engines(device)[1] if device.type == "cuda" else "auto"
    kem = torchkem.get(name, engine=engine)
    hardware = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    print(f"{kem.name} on {device}{hardware}, engine {engine}, {rows:,} rows with a key each")

    public_key, secret_key = timed("keygen", rows, lambda: kem.keygen(rows, device=device), device)
    ciphertext, sent = timed("encaps", rows, lambda: kem.encaps(public_key), device)
    received = timed("decaps", rows, lambda: kem.decaps(secret_key, ciphertext), device)

    if not torch.equal(sent, received):
        raise SystemExit("the two sides disagree")
    print(f"  both sides hold the same {rows:,} secrets")


def best_device() -> str:
    if not torch.cuda.is_available():
        return "cpu"
    try:
        torchkem.get("ml-kem-768").keygen(device="cuda")
    except RuntimeError as error:
        print(f"Using the CPU. {error}")
        return "cpu"
    return "cuda"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheme", nargs="+", default=["ml-kem-768", "ntru-hps-2048-509"])
    parser.add_argument("--engine", help="default: the fastest")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--batch", type=int, help="default: 262144 on a GPU, 4096 on the CPU")
    options = parser.parse_args()

    device = torch.device(options.device or best_device())
    try:
        for name in options.scheme:
            exchange(name, options.engine, options.batch or (262_144 if device.type == "cuda" else 4096), device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
