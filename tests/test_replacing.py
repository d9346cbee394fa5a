"""Saving to a path: where the bytes go, what the new file keeps of the old, and mounts that lack a call."""

import errno
import os
import socket
import stat
import tempfile
from pathlib import Path

import dcp_support
import pytest
from checkpoints import IDENTITY, RECIPIENT, STORED, decrypted, in_forked_child, loaded, run, saved

import torchkem
from torchkem.cli import main

NOBODY = 65534


def with_open(value, path):
    with torchkem.open(path, "wb", recipients=RECIPIENT) as file:
        file.write(decrypted(saved(value)))


def with_the_command(value, path):
    with tempfile.NamedTemporaryFile(buffering=0) as plain:
        plain.write(decrypted(saved(value)))
        main(["encrypt", "-r", str(RECIPIENT), "-o", str(path), plain.name])


WRITERS = {
    "save": lambda value, path: torchkem.save(value, path, RECIPIENT),
    "async_save": lambda value, path: torchkem.async_save(value, path, RECIPIENT).result(),
    "open": with_open,
    "command": with_the_command,
}


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd", "/proc/{}/fd", "link"])
@pytest.mark.parametrize("make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_a_path_that_names_a_descriptor_reaches_that_file(write, folder, make, tmp_path):
    (files := tmp_path / "files").mkdir()
    with make(dir=files) as file:
        path, before = f"{folder.format(os.getpid())}/{file.fileno()}", os.listdir(files)
        if folder == "link":
            (path := tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        write(5, path)
        assert loaded(file.read()) == torchkem.load(path, IDENTITY) == 5
        assert os.listdir(files) == before


def test_a_descriptor_that_appends_or_is_a_socket(write, tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier")
        write(5, f"/dev/fd/{log.fileno()}")
    assert loaded((tmp_path / "log").read_bytes().removeprefix(b"earlier")) == 5
    assert (tmp_path / "log").read_bytes().startswith(b"earlier")

    source, sink = socket.socketpair()
    with source:
        with sink:
            write(6, f"/dev/fd/{sink.fileno()}")
        assert torchkem.load(source, IDENTITY) == 6


def test_standard_output_that_is_a_file(tmp_path):
    with open(tmp_path / "out", "w+b") as output:
        run("torchkem.save(5, '/dev/stdout', me.recipient)", capture_output=False, stdout=output, check=True)
        assert loaded(output.read()) == 5


def test_a_file_whose_size_is_given_as_0_is_read_to_its_end(tmp_path, monkeypatch):
    assert os.path.getsize("/proc/version") == 0
    main(["encrypt", "-r", str(RECIPIENT), "-o", str(tmp_path / "a.age"), "/proc/version"])
    assert decrypted((tmp_path / "a.age").read_bytes()) == Path("/proc/version").read_bytes()

    fstat = os.fstat
    monkeypatch.setattr(os, "fstat", lambda file: os.stat_result((*fstat(file)[:6], 0, *fstat(file)[7:])))
    assert torchkem.load(STORED / "v1-x-wing.age", torchkem.Identity.load(STORED / "x-wing.key"))["bytes"] == b"\0\xff"
    with torchkem.open(tmp_path / "a.age", identities=IDENTITY) as file:
        assert file.read() == Path("/proc/version").read_bytes()


def test_a_protected_file_is_not_replaced(write):
    def as_an_ordinary_user():
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            os.chown(path, NOBODY, NOBODY)
            os.seteuid(NOBODY)
        with pytest.raises((PermissionError, SystemExit), match="Permission denied"):
            write("new", path)
        write("new", f"{folder}/other.age")

    with tempfile.TemporaryDirectory() as folder:
        write("old", path := f"{folder}/best.age")
        os.chmod(path, 0o444)
        in_forked_child(as_an_ordinary_user)
        assert torchkem.load(path, IDENTITY) == "old"
        assert sorted(os.listdir(folder)) == ["best.age", "other.age"]


def test_the_owner_the_group_and_the_mode_are_kept(write, tmp_path):
    # Only root can give a file away.
    owners = (NOBODY, NOBODY) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=os.getegid()))
    dcp_support.save({"step": 1}, tmp_path)
    write(1, tmp_path / "a.age")
    for path in (paths := [tmp_path / "a.age", tmp_path / "dcp-index.age"]):
        os.chown(path, *owners)
        path.chmod(0o640)

    dcp_support.save({"step": 2}, tmp_path)
    write(2, tmp_path / "a.age")

    for status in map(os.stat, paths):
        assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (*owners, 0o640)


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOSYS, errno.EINVAL, errno.ENOTSUP], ids=errno.errorcode.get)
def test_a_mount_without_chmod_chown_links_or_a_directorys_fsync(write, number, tmp_path, monkeypatch):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (failing(number) if os.path.isdir(file) else fsync)(file))
    for name in ("fchmod", "chmod", "fchown", "chown", "link"):
        monkeypatch.setattr(os, name, failing(number))

    for step in (1, 2):
        write(step, tmp_path / "a.age")
        dcp_support.save({"step": step}, tmp_path / "run")
    IDENTITY.save(tmp_path / "key")

    assert torchkem.load(tmp_path / "a.age", IDENTITY) == dcp_support.load_all(tmp_path / "run")["step"] == 2
    assert sorted(os.listdir(tmp_path)) == ["a.age", "key", "run"]


def test_a_directorys_fsync_that_lost_data_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: os.path.isdir(file) and failing(errno.EIO)())
    with pytest.raises(OSError, match="Input/output error"):
        torchkem.save(1, tmp_path / "a.age", RECIPIENT)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EBUSY, errno.EXDEV, None], ids=errno.errorcode.get)
def test_without_rename_the_old_file_stays_and_the_advice_works(write, number, tmp_path, monkeypatch):
    write("old", path := tmp_path / "a.age")
    monkeypatch.setattr(os, "replace", failing(number) if number else lambda *_: None)

    with pytest.raises((OSError, SystemExit), match=r"cannot rename.*pass an open file object"):
        write("new", path)

    assert (torchkem.load(path, IDENTITY), os.listdir(tmp_path)) == ("old", ["a.age"])
    with open(path, "wb") as file:
        torchkem.save("new", file, RECIPIENT)
    assert torchkem.load(path, IDENTITY) == "new"
