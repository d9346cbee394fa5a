"""An inference server that opens requests in batches on the model's device, and seals each reply to its client.

The clients need only `cryptography`. A request holds the client's public key and then its features.
"""

import argparse
import asyncio
import os
import struct

import torch
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import mlkem

import torchkem

FEATURES, CLASSES = 8, 3
REQUEST, REPLY = b"example request", b"example reply"  # as `info`, so that neither can pass for the other


class Server:
    def __init__(self, model: torch.nn.Module, device: str) -> None:
        self.model, self.device, self.suite = model.to(device), device, torchkem.hpke.Suite("ml-kem-768")
        public_key, secret_key = self.suite.kem.keygen(device=device)
        self.public_key = public_key.cpu().numpy().tobytes()
        self.decapsulate = self.suite.kem.decapsulator(secret_key)
        self.request_bytes = self.suite.overhead + self.suite.kem.public_key_bytes + 4 * FEATURES
        self.waiting: asyncio.Queue[tuple[bytes, asyncio.StreamWriter]] = asyncio.Queue()

    async def receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            self.waiting.put_nowait((await reader.readexactly(self.request_bytes), writer))
        except asyncio.IncompleteReadError:
            writer.close()

    async def run(self) -> None:
        while True:
            batch = [await self.waiting.get()]
            await asyncio.sleep(0.01)  # lets a batch gather
            batch += [self.waiting.get_nowait() for _ in range(self.waiting.qsize())]
            requests, writers = zip(*batch, strict=True)
            sealed = torch.frombuffer(bytearray().join(requests), dtype=torch.uint8).view(len(batch), -1)
            replies, ok = self.answer(sealed.to(self.device))
            for writer, reply, good in zip(writers, replies.cpu().numpy(), ok.tolist(), strict=True):
                writer.write(reply.tobytes() if good else b"")
                writer.close()
            print(f"a batch of {len(batch)} on {self.device}, {int((~ok).sum())} refused")

    @torch.inference_mode()
    def answer(self, sealed: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        records, ok = self.suite.open(self.decapsulate, sealed, REQUEST)
        client_keys, features = records[:, : -4 * FEATURES], records[:, -4 * FEATURES :]
        scores = self.model(features.view(torch.float32)).view(torch.uint8)
        # One client's bad key must not raise for the whole batch, so its row is dropped instead.
        ok &= self.suite.kem.is_valid_public_key(client_keys)
        return self.suite.seal(client_keys, scores, REPLY, check_keys=False), ok


async def ask(port: int, server_key: bytes, features: list[float]) -> tuple[float, ...]:
    suite = hpke.Suite(hpke.KEM.MLKEM768, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
    own_key = mlkem.MLKEM768PrivateKey.generate()
    request = own_key.public_key().public_bytes_raw() + struct.pack(f"<{FEATURES}f", *features)
    reply = await send(port, suite.encrypt(request, mlkem.MLKEM768PublicKey.from_public_bytes(server_key), REQUEST))
    return struct.unpack(f"<{CLASSES}f", suite.decrypt(reply, own_key, REPLY))


async def send(port: int, request: bytes) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    reply = await reader.read()
    writer.close()
    return reply


async def main(device: str, clients: int) -> None:
    server, inputs = Server(torch.nn.Linear(FEATURES, CLASSES), device), torch.randn(clients, FEATURES)
    async with await asyncio.start_server(server.receive, "127.0.0.1", 0) as listener, asyncio.TaskGroup() as tasks:
        port, batching = listener.sockets[0].getsockname()[1], tasks.create_task(server.run())
        asks = (ask(port, server.public_key, features) for features in inputs.tolist())
        to_junk, *scores = await asyncio.gather(send(port, os.urandom(server.request_bytes)), *asks)
        batching.cancel()
    torch.testing.assert_close(torch.tensor(scores), server.model(inputs.to(device)).cpu())
    print(f"{len(scores)} clients got their scores, and a junk request got {len(to_junk)} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--clients", type=int, default=64)
    asyncio.run(main(**vars(parser.parse_args())))
