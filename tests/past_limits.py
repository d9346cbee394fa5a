"""Input that is past a limit, or claims more than it has. As a script, it reads each under a cap on memory."""

import io
import itertools
import json
import re
import resource
import struct
import sys
import time
from functools import partial
from pathlib import Path

import dcp_support
import numpy as np
import pem_files as pem
import torch
from checkpoints import IDENTITY, RECIPIENT, STORED, Trickle, decrypted, encrypted, safetensors_bytes, saved
from reference import age
from reference import signing as reference
from signing import STRANGER, TRUSTED, forged
from support import row

import torchkem
from torchkem.age.encrypt import Encryptor
from torchkem.checkpoint import zips
from torchkem.key_files import load_key

MIB = 1 << 20
INTRO = b"age-encryption.org/v1\n"


class Endless(io.RawIOBase):
    def __init__(self, start, repeated):
        self.parts, self.part = itertools.chain([start], itertools.repeat(repeated)), io.BytesIO()

    def readinto(self, buffer):
        while not (count := self.part.readinto(buffer)):
            self.part = io.BytesIO(next(self.parts))
        return count


def claiming(size, held=100_000):
    return encrypted(safetensors_bytes({"t": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}, bytes(held)))


def with_tree(node):
    return encrypted(safetensors_bytes({"__metadata__": {"torchkem": f'{{"version": 1, "tree": {node}}}'}}))


def crowding(bits):
    """Integers with different hashes: a run of slots in the order that a dict tries them, then keys that walk it."""
    slots = 1 << bits
    run = list(itertools.accumulate(range(slots // 3), lambda slot, _: (5 * slot + 1) % slots, initial=0))
    taken = set(run)

    def walks(key):
        slot = key % slots
        while key and slot in taken:
            key >>= 5
            slot = (5 * slot + key + 1) % slots
        return slot in taken

    return run + list(itertools.islice(filter(walks, itertools.count(slots)), slots // 3 - 1))


def headers():
    body = (b"A" * 64 + b"\n") * 1365
    for name, start, repeated, words in [
        ("recipients", b"", b"-> a\n\n", "1024 recipients"),
        ("line", b"-> ", b"a" * 4096, "line is over the limit"),
        ("body", b"-> a\n", body, "part is over the limit"),
        ("long bodies", b"", b"-> a\n" + body + b"\n", "limit of 32 MiB"),
        ("many arguments", b"", b"->" + b" ab" * 21_000 + b"\n\n", "limit of 32 MiB"),
    ]:
        yield f"endless {name}", partial(torchkem.load, Endless(INTRO + start, repeated), IDENTITY), words, 160 * MIB

    begin, end = age.armored(b"").splitlines(keepends=True)
    start, line = (age.armored(data).splitlines(keepends=True)[1] for data in (INTRO + b"-> " + b"a" * 23, b"a" * 48))
    locked = age.encrypt_to(age.scrypt_stanza, b"").replace(b" 4\n", b" 21\n", 1)
    for name, file, words in [
        ("endless line in armor", Endless(begin + start, line * 1000), "line is over the limit"),
        ("endless line of armor", Endless(begin, b"A" * 4096), "armor is damaged"),
        ("endless blanks after armor", Endless(begin + start + end, b"\n" * 4096), "at most 1024 bytes"),
        ("work factor", io.BytesIO(locked), "limit of 20"),
    ]:
        yield name, partial(torchkem.load, file, torchkem.Identity.from_passphrase("a")), words, 64 * MIB


def contents():
    colliding = [[["int", i * sys.hash_info.modulus], ["none", None]] for i in range(20_000)]
    crowded = [[["int", key], ["none", None]] for key in crowding(15)]
    for name, data, words in [
        ("index of an exabyte", encrypted(struct.pack("<Q", 2**60)), "over the limit"),
        ("index that is not there", encrypted(struct.pack("<Q", 99_000_000) + bytes(100_000)), "fewer bytes"),
        ("index nested deeply", encrypted(struct.pack("<Q", MIB) + b"[" * MIB), "not a JSON object"),
        ("tensor that is not there", claiming(8 << 30), "index claims"),
        ("tree nested deeply", with_tree('["list",[' * 50_000 + "]]" * 50_000), "past a limit"),
        ("integer of a million digits", with_tree(f'["int", {"9" * MIB}]'), "past a limit"),
        ("keys with one hash", with_tree(json.dumps(["dict", colliding])), "past a limit"),
        ("keys that crowd a dict", with_tree(json.dumps(["dict", crowded])), "past a limit"),
    ]:
        yield f"{name}, load", partial(torchkem.load, io.BytesIO(data), IDENTITY), words, 64 * MIB
        yield f"{name}, pipe", partial(torchkem.load, Trickle(data, MIB), IDENTITY), words, 64 * MIB
        yield f"{name}, safe_open", partial(torchkem.safe_open, io.BytesIO(data), IDENTITY), words, 64 * MIB
        yield f"{name}, unseal", partial(torchkem.unseal, row(data), IDENTITY), words, 64 * MIB


def keys():
    yield "endless age key file", partial(torchkem.Identity.load, "/dev/zero"), "limit of 16 MiB", 64 * MIB
    yield "long age key", partial(torchkem.Recipient.parse, "age1pq1" + "q" * 8 * MIB), "characters long", 64 * MIB
    for name, text, words in [
        ("blank lines", " \n" * 4 * MIB, "no key"),
        ("BEGIN lines", "-----BEGIN A-----\n" * MIB, "cut short"),
    ]:
        yield f"many {name} as an age key", partial(torchkem.Identity.parse, text), words, 160 * MIB
    yield "endless key file", partial(load_key, "/dev/zero"), "limit of 1 MiB", 64 * MIB
    nested = b""
    for _ in range(4000):
        nested = pem.sequence(nested)
    for name, data, words in [
        ("long DER", pem.pem(pem.sequence(*[pem.integer(0)] * 200_000)), "limit of 16 KiB"),
        (
            "DER that is not there",
            pem.pem(b"\x30\x84\x7f\xff\xff\xff\x02\x01\x00\x30\x84\x7f\xff\xff\x00"),
            "cut short",
        ),
        ("DER nested deeply", pem.pem(nested), "malformed"),
        ("many blocks", b"-----BEGIN PRIVATE KEY-----" * 38_000, "38000 private keys"),
        ("many blank lines", b"\n \t" * 340_000 + b"?", "neither a PEM"),
        ("PBKDF2", pem.protected(b"", pem.pbkdf2(10_000_001)), "10,000,000 iterations"),
        ("scrypt's memory", pem.protected(b"", pem.scrypt(1 << 21, 8, 1)), "1 GiB of memory"),
        ("scrypt's time", pem.protected(b"", pem.scrypt(1 << 20, 8, 3)), "N r p"),
        ("scrypt's width", pem.protected(b"", pem.scrypt(2, 8, 1 << 20)), "its r p"),
    ]:
        yield name, partial(load_key, io.BytesIO(data), "a"), words, 64 * MIB


def write_sparse(path, chunks):
    """Only the chunk after these is authentic."""
    (encryptor := Encryptor([RECIPIENT])).set_aside(chunks)
    with open(path, "wb") as file:
        file.seek(file.write(encryptor.preamble()) + chunks * 65552)
        file.write(encryptor.seal([row(b"a")], chunks * 65536, row(bytes(17)), last=True).numpy())


def distributed(folder):
    blocks = np.array([[0, i, 1] for i in range(10_000)])
    for name, items, paths, words in [
        ("tensor", {"a": ["U8", [8 << 30], np.array([[0, 0, 8 << 30]])]}, {}, "far more bytes"),
        ("tensors", {str(i): ["U8", [MIB], np.array([[0, 0, MIB]])] for i in range(1000)}, {}, "far more bytes"),
        ("list", {"a.2000000000": 0}, {"a.2000000000": ("a", 2_000_000_000)}, "gaps"),
        ("parts", {str(i): ["U8", [10_000], blocks] for i in range(2000)}, {}, "more parts than it holds"),
    ]:
        dcp_support.save({}, folder / name)
        state = torchkem.load(path := folder / name / "dcp-index.age", IDENTITY)
        torchkem.save(state | {"items": items, "planner_data": paths}, path, RECIPIENT)
        yield f"dcp {name}", partial(dcp_support.load_all, folder / name), words, 64 * MIB

    write_sparse(folder / "dcp-index.age", 1 << 14)
    yield "dcp index", partial(dcp_support.load_all, folder), "limit of 1 GiB", 64 * MIB


def signatures(folder):
    def verify(file):
        return partial(torchkem.verify, file, IDENTITY, trusted=TRUSTED)

    end = list(zips.END.unpack(decrypted((STORED / "v1-signed-folder/model.pt").read_bytes())[-zips.END.size :]))
    for name, offset, length in [
        ("of an exabyte", 20, 2**60),
        ("that is not there", 20, 99_000_000),
        ("far", 2**62, 0),
    ]:
        plain = b"PK\3\4" + bytes(8) + struct.pack("<Q", length) + zips.END.pack(*end[:2], offset, *end[3:])
        yield f"zip's signature {name}", verify(io.BytesIO(encrypted(plain))), "not signed", 64 * MIB
    start = saved(1, signer=STRANGER)
    long = forged(start, lambda plain: reference.join(reference.split(plain)[0] + b"[" * 8 * MIB, b""))
    yield "long index of a stranger", verify(io.BytesIO(long)), "trusted key", 64 * MIB

    (folder := folder / "signed").mkdir()
    write_sparse(folder / "torchkem.sig", 1 << 14)
    yield "folder's list", verify(folder), "limit of 100000000 bytes", 64 * MIB
    load_all = torchkem.VerifyingKey.load_all
    yield "endless public key", partial(load_all, "/dev/zero"), "limit of 1 MiB", 64 * MIB
    yield (
        "many public keys",
        partial(load_all, io.BytesIO(b"-----BEGIN PUBLIC KEY-----" * 40_000)),
        "cut short",
        64 * MIB,
    )


def planted():
    """Readers that trust a claim, which the cap must stop."""
    yield "planted bytes", partial(bytearray, 99_000_000), "", 64 * MIB
    yield "planted tensor", partial(torch.empty, 8 << 30, dtype=torch.uint8), "", 64 * MIB


def capped(call, room):
    """The error's type and text, and the CPU seconds that it took."""
    in_use = int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    limits, start = resource.getrlimit(resource.RLIMIT_DATA), time.process_time()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + room, limits[1]))
    try:
        call()
    except Exception as error:
        return type(error).__name__, str(error), time.process_time() - start
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
    return None, "", 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    cases = itertools.chain(planted(), contents(), keys(), distributed(folder), signatures(folder), headers())
    print(json.dumps({name: [words, *capped(call, room)] for name, call, words, room in cases}, indent=1))
