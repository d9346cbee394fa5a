"""fsspec URLs other than S3's."""

import uuid
import zipfile

import dcp_support
import fsspec
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, assert_same, in_forked_child, saved
from folders import failure
from fsspec.implementations.memory import MemoryFileSystem
from support import seeded

import torchkem
from torchkem.checkpoint import saving

STATE = {"big": seeded("big", 3_000_001).repeat(4), "small": torch.ones(3)}
MEMORY = fsspec.filesystem("memory")


@pytest.fixture
def folder():
    yield (url := f"memory://{uuid.uuid4()}")
    for name in MEMORY.find(url):
        MEMORY.rm_file(name)


@pytest.mark.parametrize("chain", ["", "simplecache::", "filecache::"])
def test_a_second_save_is_the_one_that_loads(folder, chain, device, tmp_path):
    url, options = f"{chain}{folder}/a[1]*.age", {chain[:-2]: {"cache_storage": str(tmp_path)}} if chain else None
    for state in ("first", STATE):
        torchkem.save(state, url, RECIPIENT, storage_options=options)
        assert_same(torchkem.load(url, IDENTITY, device=device, storage_options=options), state)
    assert len(MEMORY.ls(folder)) == 1


def test_a_file_url_is_a_path(tmp_path):
    (tmp_path / "a.age").touch(0o640)
    torchkem.save(5, f"file://{tmp_path}/a.age", RECIPIENT)
    assert (torchkem.load(tmp_path / "a.age", IDENTITY), (tmp_path / "a.age").stat().st_mode & 0o777) == (5, 0o640)


def test_a_member_of_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, archive.open("a.age", "w") as file:
        torchkem.save(STATE, file, RECIPIENT)
    url = f"zip://a.age::file://{tmp_path}/a.zip"
    assert_same(torchkem.load(url, IDENTITY), STATE)
    file = torchkem.safe_open(url, IDENTITY)
    in_forked_child(lambda: assert_same(file.get_tensors(), STATE))
    assert_same(file.get_tensor("small"), STATE["small"])


@pytest.mark.parametrize("ranges", [True, False])
def test_http(ranges, monkeypatch):
    servers = pytest.importorskip("servers", exc_type=ImportError)
    with servers.http_server(saved(STATE), ranges) as server:
        url = f"http://{servers.HOST}:{server.server_port}/a.age?signature=1"
        assert_same(torchkem.load(url, IDENTITY), STATE)
        if ranges:
            assert_same(torchkem.safe_open(url, IDENTITY).get_slice("big")[-9:], STATE["big"][-9:])
        else:
            with pytest.raises(ValueError, match="can seek"):
                torchkem.safe_open(url, IDENTITY)


@pytest.mark.parametrize("failure", [OSError("lost"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_old_file_and_nothing_else(folder, monkeypatch, failure):
    def write_some(file, data):
        file.write(data[:5])
        raise failure

    torchkem.save("old", f"{folder}/a.age", RECIPIENT)
    monkeypatch.setattr(saving, "write_all", write_some)
    with pytest.raises(type(failure)):
        torchkem.save("new", f"{folder}/a.age", RECIPIENT)
    assert (torchkem.load(f"{folder}/a.age", IDENTITY), len(MEMORY.ls(folder))) == ("old", 1)


def silently_keeps_the_old(fs, source, target):
    """As HDFS does."""
    if not fs.exists(target):
        fs.cp_file(source, target)
        fs.rm_file(source)


def silently_drops_the_new(fs, source, target):
    silently_keeps_the_old(fs, source, target)
    if fs.exists(source):
        fs.rm_file(source)


@pytest.mark.parametrize("rename", [silently_keeps_the_old, silently_drops_the_new])
@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_a_rename_that_fails_silently_is_an_error_and_loses_nothing(folder, monkeypatch, rename, chain):
    monkeypatch.setattr(MemoryFileSystem, "mv", rename, raising=False)
    for save, load in [
        (lambda state: dcp_support.save(state, chain + folder), lambda: dcp_support.load_all(chain + folder)),
        (
            lambda state: torchkem.save(state, f"{chain}{folder}/a.age", RECIPIENT),
            lambda: torchkem.load(f"{chain}{folder}/a.age", IDENTITY),
        ),
    ]:
        save({"step": 1})
        with pytest.raises(OSError, match="cannot rename"):
            save({"step": 2})
        assert load() == {"step": 1}


def test_errors_name_the_url_without_its_password(folder):
    with pytest.raises(FileNotFoundError) as caught:
        torchkem.load("memory://user:password@host/a.age?token=password", IDENTITY)
    assert "memory://host/a.age" in str(caught.value)
    assert "password" not in str(caught.value)
    with pytest.raises(ValueError, match="Protocol not known"):
        torchkem.save(1, "nowhere://a.age", RECIPIENT)
    with pytest.raises(TypeError, match="storage_options must be a dict"):
        torchkem.save(1, f"{folder}/a.age", RECIPIENT, storage_options="anon")


def test_the_command_keeps_a_urls_token_out_of_another_librarys_error(tmp_path, monkeypatch):
    servers = pytest.importorskip("servers", exc_type=ImportError)
    IDENTITY.save(tmp_path / "key")
    with servers.http_server(saved(1), ranges=True) as server:
        monkeypatch.setattr(server.RequestHandlerClass, "do_GET", lambda handler: handler.send_error(403))
        url = f"http://{servers.HOST}:{server.server_port}/a.age"
        message = failure(f"verify -i {tmp_path}/key {url}?token=hidden&more=hidden")
    assert "403" in message and url in message and "hidden" not in message
