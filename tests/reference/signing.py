"""Signed safetensors files, by `blake3` and `cryptography` alone."""

import base64
import json

from blake3 import blake3

MIB = 1 << 20
START, CONTEXT = b'{"__metadata__":{"torchkem.signature":"', b"torchkem/checkpoint/v1"


def digests(runs):
    return b"".join(blake3(run[at : at + MIB]).digest() for run in runs for at in range(0, len(run), MIB))


def split(plain):
    """The index's text, and the data."""
    end = 8 + int.from_bytes(plain[:8], "little")
    return plain[8:end], plain[end:]


def join(text, data):
    return len(text).to_bytes(8, "little") + text + data


def tensors_of(plain):
    """Each one's bytes, in the order of the file."""
    text, data = split(plain)
    places = sorted(entry["data_offsets"] for name, entry in json.loads(text).items() if name != "__metadata__")
    return [data[begin:end] for begin, end in places]


def signature_and_message(text):
    assert text.startswith(START)
    end = text.index(b'"', len(START))
    return base64.b64decode(text[len(START) : end], validate=True), text[end:]


def sign_message(key, message, context=CONTEXT):
    return START + base64.b64encode(key.sign(message, context)) + message


def sign(key, plain, context=CONTEXT):
    """With spaces in its JSON and no padding, so its tensors lie anywhere."""
    text, data = split(plain)
    index = json.loads(text)
    metadata = {name: value for name, value in index.pop("__metadata__", {}).items() if name != "torchkem.signature"}
    metadata["torchkem.digests"] = base64.b64encode(digests(tensors_of(plain))).decode()
    rest = json.dumps({"__metadata__": metadata} | index).removeprefix('{"__metadata__": {')
    return join(sign_message(key, f'", {rest}'.encode(), context), data)
