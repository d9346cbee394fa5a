"""The storage layer's sources: archives and compressed streams, direct I/O, and reading ahead."""

import bz2
import errno
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, saved
from hypothesis import given
from hypothesis import strategies as st
from support import as_bytes, seeded

import torchkem
from torchkem import storage
from torchkem.checkpoint import lookahead
from torchkem.memory import CPU
from torchkem.storage import descriptors, sources

STATE = {f"w{i:02}": seeded(i, 70_001) for i in range(24)}
FILE = saved(STATE)


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += len(data := super().read(size))
        return data


def tar_of(data, compression=""):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name in ("before", "member", "after"):
            (member := tarfile.TarInfo(name)).size = len(data) if name == "member" else 9
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zip_of(data, compression):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("before", b"other")
        archive.writestr("member", data)
    return file.getvalue()


def tar_member(file, mode="r"):
    archive = tarfile.open(fileobj=file, mode=mode)  # noqa: SIM115
    return archive.extractfile(next(member for member in archive if member.name == "member"))


def zip_member(file):
    return zipfile.ZipFile(file).open("member")


PACKED = {
    "tar": (tar_of, tar_member),
    "tar.gz": (lambda data: tar_of(data, "gz"), tar_member),
    "zip": (lambda data: zip_of(data, zipfile.ZIP_STORED), zip_member),
    "deflated zip": (lambda data: zip_of(data, zipfile.ZIP_DEFLATED), zip_member),
    "gzip": (gzip.compress, gzip.open),
    "bzip2": (bz2.compress, bz2.open),
    "xz": (lambda data: lzma.compress(data, preset=0), lzma.open),
}


@pytest.mark.parametrize("kind", PACKED)
def test_a_member_or_a_compressed_file_is_read_in_few_passes(kind, device):
    pack, unpack = PACKED[kind]
    packed = pack(FILE)
    assert_same(torchkem.load(unpack(file := Counting(packed)), IDENTITY, device=device), STATE)
    assert file.count < 1.1 * len(packed)

    with torchkem.safe_open(unpack(file := Counting(packed)), IDENTITY, device=device) as opened:
        assert_same({name: opened.get_tensor(name) for name in opened.offset_keys()}, STATE)
    assert file.count < 3.5 * len(packed)  # to find the end, to check the last chunk, and to read


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        PACKED["gzip"],
        PACKED["xz"],
        (tar_of, lambda file: tar_member(file, "r|")),
        (PACKED["tar.gz"][0], lambda file: tar_member(file, "r|gz")),
    ],
    ids=["gzip", "xz", "tar", "tar.gz"],
)
def test_the_same_from_a_pipe(pack, unpack):
    packed = pack(FILE)
    assert_same(torchkem.load(unpack(Trickle(packed)), IDENTITY), STATE)
    with torchkem.open(unpack(Trickle(packed)), identities=IDENTITY) as file:
        assert not file.seekable()
        assert file.read().endswith(as_bytes(STATE["w23"]))
    with pytest.raises(ValueError, match="can seek"):
        torchkem.safe_open(unpack(Trickle(packed)), IDENTITY)


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    (path := tmp_path_factory.mktemp("big") / "data").write_bytes(data := as_bytes(seeded("big", 13_000_001)))
    return path, data


@pytest.mark.parametrize("cache", ["warm", "cold", "cold, with no direct I/O"])
@given(start=st.sampled_from([0, 1, 4096]), offset=st.integers(0, 13_000_002), size=st.integers(1 << 20, 9 << 20))
def test_a_regular_file_gives_its_bytes_at_any_alignment(big, cache, start, offset, size):
    def refuse(*arguments):
        raise OSError(errno.EINVAL, "no direct I/O")

    path, data = big
    spans = [(at, size) for at in (offset, offset // 2, 0)]
    expected = [data[start + at :][:size] for at, size in spans]
    with pytest.MonkeyPatch.context() as patch, open(path, "rb") as file:
        patch.setattr(descriptors.RegularFile, "_may_be_cached", lambda *_: cache == "warm")
        if cache.endswith("direct I/O"):
            patch.setattr(descriptors, "_open_directly", refuse)
        file.seek(start)
        with storage.open_source(file) as source:
            assert [source.read_bytes(*span) for span in spans] == expected
            assert list(source.map(lambda _, part: part.numpy().tobytes(), spans, CPU)) == expected
            source.prefetch(spans, CPU)
            assert [part.numpy().tobytes() for part in source.read_each(spans, CPU)] == expected


def test_a_file_that_is_not_in_the_page_cache(tmp_path, device):
    state = {name: seeded(name, 5_000_001).repeat(4) for name in "abc"}
    torchkem.save(state, path := tmp_path / "a.age", RECIPIENT)
    for read in (torchkem.load, lambda *file, **options: torchkem.safe_open(*file, **options).get_tensors()):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert_same(read(path, IDENTITY, device=device), state)


def test_a_read_error_on_a_worker_reaches_the_caller(tmp_path, device, monkeypatch):
    def read_at(file, offset, buffer, real=descriptors.read_at):
        if offset < 9_000_000 < offset + len(buffer):
            raise OSError(errno.EIO, "bad sector")
        return real(file, offset, buffer)

    torchkem.save(torch.ones(5_000_000), tmp_path / "a.age", RECIPIENT)
    monkeypatch.setattr(descriptors, "read_at", read_at)
    with pytest.raises(OSError, match="bad sector"):
        torchkem.load(tmp_path / "a.age", IDENTITY, device=device)


@pytest.mark.parametrize("order", ["keys", "offset_keys", "backwards"])
@pytest.mark.also_simulated
def test_safe_open_reads_ahead_only_of_a_caller_who_goes_in_order(device, order, tmp_path, monkeypatch):
    def watched(source, spans, device):
        hints.append(spans := list(spans))
        prefetch(source, spans, device)

    state = {name: seeded(name, lookahead._LEAST_BYTES + 3 * i) for i, name in enumerate("cafebd")} | {
        "c2": STATE["w00"]
    }
    torchkem.save(state, tmp_path / "a.age", RECIPIENT)
    hints, prefetch = [], sources.ParallelSource.prefetch
    monkeypatch.setattr(sources.ParallelSource, "prefetch", watched)

    with torchkem.safe_open(tmp_path / "a.age", IDENTITY, device=device) as file:
        for name in sorted(state, reverse=True) if order == "backwards" else getattr(file, order)():
            assert_same(file.get_tensor(name), state[name])

    assert (max(map(len, hints), default=0) > 1) == (order != "backwards")
