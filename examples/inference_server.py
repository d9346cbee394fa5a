"""An HTTP server on loopback that opens prompts in batches, and streams a language model's tokens back encrypted.

Requests join the running batch at any step. It needs `pip install aiohttp transformers`. inference_client.py is its
client, and docs/replies.md gives the wire format.
"""

import argparse
import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from aiohttp import web
from inference_client import INFO, REPLY_LABEL, fetch_key, generate
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from torchkem import hpke

MAX_BODY_BYTES, MAX_PROMPT_TOKENS, MAX_NEW_TOKENS, MAX_WAITING = 16384, 512, 256, 1024


@dataclass(eq=False)
class Job:
    """What a handler and the batch share. The batch never waits for a client: `output` holds a whole reply."""

    body: bytes
    output: asyncio.Queue[bytes | web.HTTPException | None] = field(default_factory=asyncio.Queue)
    gone: bool = False
    tokens: list[int] = field(default_factory=list)
    left: int = 0


Sends = list[tuple[Job, bytes | web.HTTPException | None]]  # None ends a reply


class Model:
    """Greedy decoding by a GPT-2."""

    def __init__(self, name: str, device: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token, self.end = self.tokenizer.eos_token, self.tokenizer.eos_token_id
        self.network, self.device = AutoModelForCausalLM.from_pretrained(name).to(device), device
        self.batch: list[Job] = []

        # Every token's chunk is as long as the longest, since lengths alone would give much of the text away.
        byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
        words = self.tokenizer.convert_ids_to_tokens(list(range(len(self.tokenizer))))
        words[self.end] = ""
        self.chunks, _ = hpke.pack([bytes([len(word), *map(byte_of.get, word)]) for word in words], device)

    def next_tokens(self, batch: list[Job]) -> Tensor:
        if batch == self.batch:
            ids, self.mask = self.latest[:, None], torch.nn.functional.pad(self.mask, (0, 1), value=1)
        else:  # the cache is built again when the batch changes
            padded = self.tokenizer.pad({"input_ids": [job.tokens for job in batch]}, return_tensors="pt")
            ids, self.mask = padded.input_ids.to(self.device), padded.attention_mask.to(self.device)
            self.batch, self.cache = batch, None
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        logits, self.cache = self.network(
            ids, self.cache, attention_mask=self.mask, position_ids=positions, logits_to_keep=1
        ).to_tuple()
        self.latest = logits[:, -1].argmax(1)
        return self.latest


class Batch:
    """The requests that are being answered, each in a row of the writer."""

    def __init__(self, model: Model, capacity: int) -> None:
        self.model, self.device, self.suite = model, model.device, hpke.Suite("ml-kem-768", aead="aes-256-gcm")
        public_key, secret_key = self.suite.kem.keygen(device=self.device)
        self.public_key, self.decapsulate = hpke.unpack(public_key)[0], self.suite.kem.decapsulator(secret_key)
        self.writer = hpke.ReplyWriter(self.suite, capacity, self.device, label=REPLY_LABEL)
        self.live: dict[int, Job] = {}

    @torch.inference_mode()
    def step(self, arrivals: list[Job]) -> Sends:
        sends = self.admit(arrivals) if arrivals else []
        if gone := [row for row, job in self.live.items() if job.gone]:
            self.writer.leave(torch.tensor(gone, device=self.device))
            self.live = {row: job for row, job in self.live.items() if row not in gone}
        return sends + self.advance() if self.live else sends

    def admit(self, jobs: list[Job]) -> Sends:
        sealed, lengths = hpke.pack([job.body for job in jobs], self.device)
        records, ok, contexts = self.suite.accept(self.decapsulate, sealed, INFO, lengths=lengths)
        requests = hpke.unpack(records, (lengths - self.suite.overhead) * ok)
        free = (row for row in range(self.writer.capacity) if row not in self.live)
        refusals, rows = [], []
        for job, request, opened in zip(jobs, requests, ok.tolist(), strict=True):
            refusals.append(self.parse(job, request) if opened else web.HTTPBadRequest())
            rows.append(next(free) if refusals[-1] is None else -1)
        self.live |= {row: job for row, job in zip(rows, jobs, strict=True) if row >= 0}
        nonces = hpke.unpack(self.writer.join(contexts, torch.tensor(rows, device=self.device)))
        print(f"{len(jobs)} arrived, {rows.count(-1)} refused, {len(self.live)} in the batch", flush=True)
        return [(job, nonce if no is None else no) for job, nonce, no in zip(jobs, nonces, refusals, strict=True)]

    def parse(self, job: Job, request: bytes) -> web.HTTPException | None:
        job.left = int.from_bytes(request[:2])
        with suppress(UnicodeDecodeError):
            job.tokens = self.model.tokenizer.encode(request[2:].decode(), split_special_tokens=True, verbose=False)
        if 0 < job.left <= MAX_NEW_TOKENS and 0 < len(job.tokens) <= MAX_PROMPT_TOKENS:
            return None
        limits = f"Ask for 1 to {MAX_NEW_TOKENS} tokens after a UTF-8 prompt of 1 to {MAX_PROMPT_TOKENS}"
        return web.HTTPUnprocessableEntity(reason=limits)

    def advance(self) -> Sends:
        rows, jobs = list(self.live), list(self.live.values())
        tokens = self.model.next_tokens(jobs)
        last = (tokens == self.model.end) | torch.tensor([job.left == 1 for job in jobs], device=self.device)
        sealed = self.writer.seal(self.model.chunks[tokens], rows=torch.tensor(rows, device=self.device), last=last)
        sends: Sends = []
        for row, job, token, chunk, ends in zip(
            rows, jobs, tokens.tolist(), hpke.unpack(*sealed), last.tolist(), strict=True
        ):
            job.tokens.append(token)
            job.left -= 1
            if ends:
                sends += [(job, b"\x00" + chunk), (job, None)]
                del self.live[row]
            else:
                sends.append((job, (0x4000 | len(chunk)).to_bytes(2) + chunk))
        return sends


class Server:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.waiting, self.arrived = batch, deque[Job](), asyncio.Event()

    async def key(self, request: web.Request) -> web.Response:
        return web.Response(body=self.batch.public_key)

    async def generate(self, request: web.Request) -> web.StreamResponse:
        job, response = Job(await request.read()), web.StreamResponse()
        if len(self.waiting) >= MAX_WAITING:
            raise web.HTTPServiceUnavailable
        self.waiting.append(job)
        self.arrived.set()
        try:
            while (data := await job.output.get()) is not None:
                if isinstance(data, web.HTTPException):
                    raise data
                await response.prepare(request)
                await response.write(data)
        except ConnectionError:
            pass
        finally:
            job.gone = True
        return response

    async def run(self) -> None:
        while True:
            if not self.waiting and not self.batch.live:
                self.arrived.clear()
                await self.arrived.wait()
            room = min(len(self.waiting), self.batch.writer.capacity - len(self.batch.live))
            for job, data in await asyncio.to_thread(self.batch.step, [self.waiting.popleft() for _ in range(room)]):
                job.output.put_nowait(data)


async def main(model: str, device: str, port: int, rows: int, clients: int) -> None:
    server, app = Server(Batch(Model(model, device), rows)), web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.get("/key", server.key), web.post("/generate", server.generate)])
    runner = web.AppRunner(app, handler_cancellation=True, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0 if clients else port).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        print(f"serving {model} on {device} at {url}", flush=True)
        async with asyncio.TaskGroup() as tasks:
            batching = tasks.create_task(server.run())
            if clients:
                await asyncio.to_thread(demonstrate, url, clients)
                batching.cancel()
    finally:
        await runner.cleanup()


def demonstrate(url: str, clients: int) -> None:
    key, prompts = fetch_key(url), [f"The number {number} is" for number in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        for text in pool.map(lambda prompt: prompt + "".join(generate(url, key, prompt, 8)), prompts):
            print(repr(text))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2: a folder, or a name on the hub")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free one")
    parser.add_argument("--rows", type=int, default=64, help="the most requests that are answered at once")
    parser.add_argument("--clients", type=int, default=0, help="answer this many clients of its own, and stop")
    with suppress(KeyboardInterrupt):
        asyncio.run(main(**vars(parser.parse_args())))
