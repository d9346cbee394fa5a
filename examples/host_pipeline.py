"""Key exchange on a GPU for keys and ciphertexts that are in host memory.

PCIe is slower than the kernels, so the batch goes in pieces: while one is worked on, the next goes up and the last
comes down.
"""

import argparse
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import torchkem


class Pipeline:
    def __init__(self, rows: int = 16_384) -> None:
        self.rows, self.streams = rows, [torch.cuda.Stream() for _ in range(4)]

    def run(self, call: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Fills `outputs` with call(*inputs). All are in pinned memory, with a row for each exchange."""

        def on_stream_of(start: int) -> torch.cuda.StreamContext:
            return torch.cuda.stream(self.streams[start // self.rows % len(self.streams)])

        def upload(start: int) -> list[Tensor]:
            with on_stream_of(start):
                return [tensor[start : start + self.rows].cuda(non_blocking=True) for tensor in inputs]

        ahead = upload(0)
        for start in range(0, len(inputs[0]), self.rows):
            piece, ahead = ahead, upload(start + self.rows)  # first, since a key check waits for its piece
            with on_stream_of(start):
                for output, result in zip(outputs, call(*piece), strict=True):
                    output[start : start + self.rows].copy_(result, non_blocking=True)
        for stream in self.streams:
            stream.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=100_000)
    rows, kem, pipeline = parser.parse_args().batch, torchkem.get("ml-kem-768"), Pipeline()

    def pinned(width: int) -> Tensor:
        return torch.empty(rows, width, dtype=torch.uint8, pin_memory=True)

    public_key, secret_key = (key.cpu().pin_memory() for key in kem.keygen(rows, device="cuda"))
    ciphertext, sent, received = map(pinned, (kem.ciphertext_bytes, kem.shared_secret_bytes, kem.shared_secret_bytes))
    pipeline.run(kem.encaps, [public_key], [ciphertext, sent])
    pipeline.run(lambda *piece: [kem.decaps(*piece)], [secret_key, ciphertext], [received])
    print(f"{int((sent == received).all(dim=1).sum()):,} of {rows:,} secrets agree")


if __name__ == "__main__":
    main()
