"""A client of inference_server.py that needs only `cryptography`. docs/replies.md gives the wire format."""

import argparse
import codecs
import hmac
import sys
from collections.abc import Iterator
from http.client import HTTPException
from itertools import count
from typing import BinaryIO
from urllib.request import ProxyHandler, build_opener

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

INFO, REPLY_LABEL = b"torchkem inference request", b"torchkem inference reply"
PREFIX = b"HPKE-v1" + b"HPKE" + bytes.fromhex("0041 0001 0002")  # ML-KEM-768, HKDF-SHA256, AES-256-GCM
MAX_CHUNK_BYTES = 16384

urlopen = build_opener(ProxyHandler({})).open  # a proxy cannot reach this machine's loopback


def mac(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def expand(prk: bytes, info: bytes, size: int) -> bytes:
    """HKDF-Expand, for up to one block."""
    return mac(prk, info + b"\x01")[:size]


def labeled_expand(prk: bytes, label: bytes, context: bytes, size: int) -> bytes:
    return expand(prk, size.to_bytes(2) + PREFIX + label + context, size)


def seal_request(server_key: bytes, plaintext: bytes) -> tuple[bytes, bytes, bytes]:
    """The request, its encapsulation and the reply's secret. `cryptography`'s own HPKE has no exporter."""
    shared_secret, enc = MLKEM768PublicKey.from_public_bytes(server_key).encapsulate()
    context = b"\x00" + mac(b"", PREFIX + b"psk_id_hash") + mac(b"", PREFIX + b"info_hash" + INFO)
    secret = mac(shared_secret, PREFIX + b"secret")
    key, nonce, exporter = (
        labeled_expand(secret, label, context, size)
        for label, size in ((b"key", 32), (b"base_nonce", 12), (b"exp", 32))
    )
    return enc + AESGCM(key).encrypt(nonce, plaintext, b""), enc, labeled_expand(exporter, b"sec", REPLY_LABEL, 32)


def open_reply(stream: BinaryIO, enc: bytes, secret: bytes) -> Iterator[bytes]:
    """Each chunk's plaintext. It raises if one is changed, dropped or reordered, or if the last does not come."""

    def read(size: int) -> bytes:
        if size > MAX_CHUNK_BYTES or len(data := stream.read(size)) < size:
            raise ValueError("the reply is cut off or damaged")
        return data

    prk = mac(enc + read(32), secret)
    cipher, base = AESGCM(expand(prk, b"key", 32)), int.from_bytes(expand(prk, b"nonce", 12))
    for number in count():
        first = read(1)[0]  # of a QUIC integer, whose top two bits give its width
        size = int.from_bytes(bytes([first & 63]) + read((1 << (first >> 6)) - 1))
        nonce = (base ^ number).to_bytes(12)
        if size == 0:
            yield cipher.decrypt(nonce, stream.read(MAX_CHUNK_BYTES), b"final")
            return
        yield cipher.decrypt(nonce, read(size), b"")


def generate(url: str, server_key: bytes, prompt: str, tokens: int) -> Iterator[str]:
    """The text that follows the prompt, a token at a time."""
    request, enc, secret = seal_request(server_key, tokens.to_bytes(2) + prompt.encode())
    with urlopen(f"{url}/generate", request, timeout=600) as reply:
        pieces = (chunk[1 : 1 + chunk[0]] for chunk in open_reply(reply, enc, secret))
        yield from codecs.iterdecode(pieces, "utf-8", "replace")  # a token may end inside a character


def fetch_key(url: str) -> bytes:
    """Whoever answers is trusted. Beyond one machine, give clients the key by a way that they can check."""
    with urlopen(f"{url}/key", timeout=60) as reply:
        return reply.read()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--tokens", type=int, default=32, choices=range(1, 257), metavar="1..256")
    options = parser.parse_args()
    try:
        for text in generate(options.url, fetch_key(options.url), options.prompt, options.tokens):
            # A model's text must not drive the terminal.
            print("".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text), end="", flush=True)
    except InvalidTag:
        sys.exit(f"{options.url}: the reply is cut off or damaged")
    except (OSError, ValueError, HTTPException) as error:
        sys.exit(f"{options.url}: {error}")
    print()
