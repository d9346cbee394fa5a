"""`torchkem.open`: any bytes, as a file object."""

import gc
import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, decrypted, encrypted, in_forked_child, loaded
from hypothesis import given
from hypothesis import strategies as st
from reference.age import CHUNK
from safetensors.torch import save
from support import as_bytes, seeded

import torchkem
from torchkem.age.encrypt import window_bytes
from torchkem.memory import CPU

WINDOW = window_bytes(CPU)
DATA = as_bytes(seeded("data", 2 * WINDOW + 1))
SHORT = DATA[: 3 * CHUNK + 5]
SHORT_FILE = encrypted(SHORT)


def writing(file):
    return torchkem.open(file, "wb", recipients=RECIPIENT)


def reading(file):
    return torchkem.open(file, "rb", identities=IDENTITY)


def test_a_star_import_leaves_the_built_in():
    exec("from torchkem import *", names := {})
    assert {"open", "async_save"} & names.keys() == {"async_save"}


@pytest.mark.parametrize("size", [0, 1, CHUNK, CHUNK + 1, WINDOW, 2 * WINDOW + 1])
@pytest.mark.parametrize("step", [70_001, 1 << 30])
def test_any_size_in_any_steps(size, step):
    with writing(output := io.BytesIO()) as file:
        for start in range(0, size, step):
            assert file.write(part := DATA[start : min(size, start + step)]) == len(part)
        assert file.tell() == size
    assert decrypted(output.getvalue()) == DATA[:size]
    with reading(Trickle(output.getvalue(), 99_999)) as file:
        shutil.copyfileobj(file, copy := io.BytesIO(), step)
    assert copy.getvalue() == DATA[:size]


offsets = st.integers(0, 4).flatmap(lambda chunk: st.integers(max(0, chunk * CHUNK - 9), chunk * CHUNK + 9))
calls = (
    st.tuples(st.just("seek"), offsets)
    | st.tuples(st.just("seek"), st.integers(-9, 9), st.just(os.SEEK_END))
    | st.tuples(st.just("seek"), st.integers(0, 9), st.just(os.SEEK_CUR))
    | st.tuples(st.sampled_from(["read", "readline"]), offsets | st.just(-1))
)


@given(st.lists(calls, min_size=5, max_size=20))
def test_it_reads_as_a_plain_file_does(calls):
    ours, plain = reading(io.BytesIO(SHORT_FILE)), io.BytesIO(SHORT)
    for name, *arguments in calls:
        assert getattr(ours, name)(*arguments) == getattr(plain, name)(*arguments)
        assert ours.tell() == plain.tell()


def test_arrays_text_archives_and_torch_files(tmp_path):
    path, array = tmp_path / "a.age", np.arange(6.0).reshape(2, 3)
    with writing(path) as file:
        file.write(array)
    found = np.empty((2, 3))
    assert reading(path).readinto(found) == 48
    assert_same(found, array)

    with io.TextIOWrapper(writing(path), "utf-8") as text:
        text.write("é\nb\n")
    assert list(io.TextIOWrapper(reading(path), "utf-8")) == ["é\n", "b\n"]

    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", SHORT)
    assert zipfile.ZipFile(reading(path)).read("member") == SHORT

    with writing(path) as file, tarfile.open(fileobj=file, mode="w") as archive:
        (member := tarfile.TarInfo("member")).size = len(SHORT)
        archive.addfile(member, io.BytesIO(SHORT))
    with tarfile.open(fileobj=reading(path)) as archive:
        assert archive.extractfile("member").read() == SHORT

    with writing(path) as file:
        torch.save({"w": torch.ones(3)}, file)
    assert_same(torch.load(reading(path)), {"w": torch.ones(3)})

    with writing(path) as file:
        file.write(save({"w": torch.ones(3)}))
    assert_same(loaded(path.read_bytes()), {"w": torch.ones(3)})


def test_the_file_appears_only_at_a_clean_close(tmp_path):
    (path := tmp_path / "a.age").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), writing(path) as file:
        file.write(DATA)
        raise KeyboardInterrupt
    with pytest.warns(UserWarning, match="never closed"):
        writing(path).write(DATA)
        gc.collect()

    file = writing(path)
    file.write(DATA)
    file.flush()
    assert path.read_bytes() == b"old"
    file.close()
    file.close()
    assert (decrypted(path.read_bytes()), os.listdir(tmp_path)) == (DATA, ["a.age"])
    with pytest.raises(ValueError, match="closed"):
        file.write(b"more")


def test_a_stream_that_was_abandoned_does_not_look_whole():
    with pytest.raises(ZeroDivisionError), writing(output := io.BytesIO()) as file:
        file.write(DATA)
        raise ZeroDivisionError
    with pytest.raises(torchkem.CorruptFileError):
        reading(Trickle(output.getvalue(), 1 << 20)).read()


def test_a_forked_child_can_neither_write_under_the_parents_key_nor_end_its_file(tmp_path):
    def child():
        with pytest.raises(RuntimeError, match="reuse one key"):
            file.write(b"child")
        file.close()

    with writing(tmp_path / "a.age") as file:
        file.write(b"before ")
        in_forked_child(child)
        assert not (tmp_path / "a.age").exists()
        file.write(b"after")
    assert reading(tmp_path / "a.age").read() == b"before after"


def test_only_verified_bytes_come_out_and_a_failed_read_skips_none():
    data = bytearray(SHORT_FILE)
    data[-2 * CHUNK] ^= 1
    file = reading(io.BytesIO(data))
    assert file.read(10) == SHORT[:10]
    for _ in range(2):
        with pytest.raises(torchkem.CorruptFileError, match="chunk 1"):
            file.read()
        assert file.tell() == 10


def test_mistakes(tmp_path):
    IDENTITY.save(key := tmp_path / "key")
    for call, error, words in [
        (lambda: torchkem.open(key, "r", identities=IDENTITY), ValueError, "TextIOWrapper"),
        (lambda: torchkem.open(key, "ab", recipients=RECIPIENT), ValueError, "mode must be"),
        (lambda: torchkem.open(key, "wb", identities=IDENTITY), TypeError, "needs recipients="),
        (lambda: torchkem.open(key), TypeError, "needs identities="),
        (lambda: writing(key), ValueError, "key file"),
        (lambda: reading(Trickle(SHORT_FILE)).seek(0), io.UnsupportedOperation, "cannot seek"),
        (lambda: reading(io.BytesIO(SHORT_FILE)).seek(-1), ValueError, "cannot seek to -1"),
        (lambda: reading(io.BytesIO(SHORT_FILE)).write(b""), io.UnsupportedOperation, "write"),
        (lambda: reading(io.BytesIO(SHORT_FILE[:-1])), torchkem.CorruptFileError, "cut short"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert torchkem.Identity.load(key).recipient == RECIPIENT
