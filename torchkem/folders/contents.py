"""What a folder holds. A file is known by its first bytes."""

import functools
import posixpath
import re
import threading
from collections import defaultdict
from typing import Literal

from torchkem.age import armor
from torchkem.age.header import INTRO
from torchkem.dcp_names import DISTRIBUTED
from torchkem.errors import CorruptFileError, holds_secret_key, shown
from torchkem.processes import side_by_side
from torchkem.storage import Item, Place
from torchkem.storage.place import UNFINISHED

# A "stub" is what is left of a tensor file, and "distributed" is a part of a checkpoint of `torchkem.dcp`.
Kind = Literal["encrypted", "distributed", "tensors", "stub", "secret", "readable", "directory", "draft"]
Contents = dict[Kind, list[Item]]

_START_BYTES = 64 << 10
# Either half may be the one that is damaged, and such a file must not pass for a readable one.
_ENCRYPTED = re.compile(rb"age-encryption\.org/|.{20,26}-> (mlkem768x25519 |torchkem/)", re.S)
_TENSORS = re.compile(
    rb'....\0\0\0\0\{\s*["}]'  # safetensors
    rb"|PK\x03\x04(.{26}[^\0]{1,300}?(FB.\0|\.npy)|.*/data\.pkl)"  # a zip from torch or NumPy
    rb"|\x80[\x02-\x05].*?(l\xfc\x9cF\xf9 j\xa8P\x19|torch\.(_utils|distributed\.checkpoint))"  # torch's pickles
    rb"|\x93NUMPY|GGUF.\0\0\0|\x89HDF\r\n|\x08[\x01-\x1f][\x12\x3a]",  # the last is ONNX
    re.S,
)
_SUFFIXES = ".safetensors", ".pt", ".pth", ".ckpt", ".age"  # not .bin, which may be anything
_REFUSALS: dict[Kind, tuple[type[Exception], str]] = {
    "tensors": (CorruptFileError, "is a tensor file that is not encrypted, or is damaged."),
    "stub": (CorruptFileError, "is cut short, or is a Git LFS pointer."),
    "secret": (ValueError, "holds a secret key, which would be copied readable. Move it."),
}


def kind_of(file: Place) -> Kind:
    start, name = file.start(_START_BYTES), str(file).lower()
    if _ENCRYPTED.match(start) or armor.is_age(start):
        return "encrypted"
    if _TENSORS.match(start) or (name.endswith((*_SUFFIXES, ".distcp")) and b"\0" in start):
        return "tensors"
    if name.endswith(_SUFFIXES) and (INTRO.startswith(start) or start.startswith(b"version https://git-lfs")):
        return "stub"
    return "secret" if holds_secret_key(start.decode("latin-1")) else "readable"


def is_ours(name: str) -> bool:
    """Whether it is, or lies in, a draft or a note of torchkem's own."""
    return "/.torchkem-" in f"/{name}"


def survey(folder: Place) -> Contents:
    contents: Contents = defaultdict(list)
    files = []
    for item in folder.walk():
        if (name := posixpath.basename(item.name)) == UNFINISHED:
            raise CorruptFileError(f"{folder} was never finished. Remove it, and write it again.")
        if is_ours(item.name):
            if item.kind != "directory":
                contents["draft"].append(item)
            continue
        if item.kind == "other":
            raise OSError(f"{shown(folder / item.name)} is neither a file nor a folder that can be read.")
        if item.kind == "directory" or DISTRIBUTED.fullmatch(name):
            contents["directory" if item.kind == "directory" else "distributed"].append(item)
        else:
            files.append(item)
    kinds = side_by_side([functools.partial(kind_of, folder / item.name) for item in files], threading.Event())
    for item, kind in zip(files, kinds, strict=True):
        contents[kind].append(item)
    return contents


def refuse(folder: Place, contents: Contents, kind: Kind) -> None:
    if contents[kind]:
        error, reason = _REFUSALS[kind]
        raise error(f"{shown(folder / contents[kind][0].name)} {reason}")


def survey_encrypted(folder: Place) -> Contents:
    """Of a folder in which every tensor file should be encrypted."""
    contents = survey(folder)
    refuse(folder, contents, "tensors")
    refuse(folder, contents, "stub")
    if not contents["encrypted"] and not contents["distributed"]:
        raise CorruptFileError(f"{folder} holds no encrypted file.")
    return contents


def checkpoints_in(contents: Contents) -> list[str]:
    """The directories of its distributed checkpoints."""
    return sorted({posixpath.dirname(item.name) for item in contents["distributed"]})
