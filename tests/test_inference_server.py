"""The example server with its real model, and its client, over HTTP on loopback."""

import http.client
import io
import re
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
from cryptography.exceptions import InvalidTag
from pipelines import downloaded
from support import ROOT

transformers = pytest.importorskip("transformers")
client = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/inference_client.py")))

PROMPTS = {
    "The capital of France is": 9,
    "a": 30,
    "日本語のテキスト": 12,
    "def add(a, b):\r\n": 1,
    "Once upon a time": 17,
}
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules.update(torch=None, numpy=None); runpy.run_path(sys.argv.pop(1), None, '__main__')"
)


@contextmanager
def serving(model, *options):
    command = [sys.executable, ROOT / "examples/inference_server.py", "--model", model, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.search(r"http://127.0.0.1:\d+", server.stdout.readline())[0]
        finally:
            server.terminate()


def greedy(model, device):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model).to(device)
    for prompt, count in PROMPTS.items():
        given = tokenizer(prompt, return_tensors="pt").to(device)
        tokens = network.generate(**given, max_new_tokens=count, do_sample=False)[0, given.input_ids.shape[1] :]
        yield tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def status_of(url, body):
    with pytest.raises(HTTPError) as refusal:
        client.urlopen(f"{url}/generate", body)
    refusal.value.close()
    return refusal.value.code


def misbehave(url, key):
    """The status of each bad request, after some connections that are dropped."""
    address = "127.0.0.1", int(url.rpartition(":")[2])
    for text in (b"\xff\x00junk\r\n\r\n", b"POST /generate HTTP/1.1\r\nHost: a\r\nContent-Length: 2000\r\n\r\nhalf"):
        with socket.create_connection(address) as connection:
            connection.sendall(text)
    for _ in range(4):  # more than the server has rows
        connection = http.client.HTTPConnection(*address)
        connection.request("POST", "/generate", client.seal_request(key, (256).to_bytes(2) + b"Never read")[0])
        assert len(connection.getresponse().read(40)) == 40
        connection.close()
    good = client.seal_request(key, b"\0\1a")[0]
    unfit = [b"", b"\0\0a", b"\1\1a", b"\0\1", b"\0\1\xff", b"\0\1" + b" a" * 513]
    bodies = [b"", b"junk", good[:-1], good + b"\0", bytes(16385), *(client.seal_request(key, one)[0] for one in unfit)]
    return [status_of(url, body) for body in bodies]


@pytest.mark.long
def test_each_client_gets_the_models_text_whatever_the_others_do(device):
    model = downloaded("distilbert/distilgpt2")
    with serving(model, "--device", device, "--rows", "3") as (server, url), ThreadPoolExecutor(8) as pool:
        key = client.fetch_key(url)
        statuses = pool.submit(misbehave, url, key)
        texts = list(pool.map(lambda prompt: "".join(client.generate(url, key, prompt, PROMPTS[prompt])), PROMPTS))
        assert statuses.result() == [400] * 4 + [413] + [422] * 6

        command = [sys.executable, "-c", WITHOUT_TORCH, ROOT / "examples/inference_client.py", "--url", url]
        printed = subprocess.run([*command, "--tokens", "9", next(iter(PROMPTS))], capture_output=True, text=True)
        request, *secrets = client.seal_request(key, b"\0\3The")
        first, replayed = (client.urlopen(f"{url}/generate", request).read() for _ in range(2))
        server.terminate()
        batches = re.findall(r"(\d+) in the batch", server.stdout.read())

    assert texts == list(greedy(model, device))
    assert printed.stdout == texts[0] + "\n"
    assert max(map(int, batches)) == 3

    def opened(reply):
        return list(client.open_reply(io.BytesIO(reply), *secrets))

    assert opened(first) == opened(replayed)
    assert first[34:60] != replayed[34:60]
    assert [len(chunk) for chunk in opened(first)] == [129] * 3
    nonce, one, two, last = first[:32], first[32:179], first[179:326], first[326:]
    for damaged in (nonce + one + two, nonce + one + last, nonce + two + one + last, nonce + one + b"\0" + two[2:]):
        with pytest.raises((ValueError, InvalidTag)):
            opened(damaged)
