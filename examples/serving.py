"""Encrypts a model's folder, serves it with `vllm serve --load-format torchkem`, and asks it for a completion.

It needs vLLM. Arguments after `--` go to the server.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

from huggingface_hub import snapshot_download

PROMPT = "The key to"


def command(name: str, *arguments: str) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *arguments]


def complete(server: subprocess.Popen[bytes], port: str) -> str:
    body = json.dumps({"prompt": PROMPT, "max_tokens": 16, "temperature": 0}).encode()
    request = Request(f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"})
    while server.poll() is None:
        try:
            with urlopen(request) as reply:
                return json.load(reply)["choices"][0]["text"]
        except URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError):
                raise
            time.sleep(1)  # it is still starting
    sys.exit("the server has ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2", help="a folder, or a name on the hub")
    parser.add_argument("--port", default="8000")
    options, for_vllm = parser.parse_known_args()
    plain = options.model
    if not os.path.isdir(plain):
        plain = snapshot_download(plain, allow_patterns=["*.json", "*.txt", "*.safetensors"])

    with tempfile.TemporaryDirectory() as folder:
        key, encrypted = f"{folder}/key.txt", f"{folder}/model"
        subprocess.run(command("torchkem", "keygen", "-o", key), check=True, capture_output=True)
        subprocess.run(command("torchkem", "encrypt", "-i", key, "-o", encrypted, plain), check=True)

        serve = command("vllm", "serve", encrypted, "--load-format", "torchkem", "--host", "127.0.0.1")
        serve += ["--port", options.port, *(argument for argument in for_vllm if argument != "--")]
        with subprocess.Popen(serve, env=os.environ | {"TORCHKEM_IDENTITY_FILE": key}, stdout=sys.stderr) as server:
            try:
                print(">", repr(PROMPT + complete(server, options.port)))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
