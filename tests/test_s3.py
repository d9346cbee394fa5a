"""s3:// URLs, with s3fs and a real server."""

import gc
import io
import json
import pickle
import shutil
import signal
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from checkpoints import IDENTITY, RECIPIENT, assert_same, in_forked_child, run
from dcp_support import unwrapped
from folders import ENCRYPTED, OTHER, READABLE, model_folder, tree_of
from support import seeded

import torchkem
from torchkem.checkpoint import saving
from torchkem.cli import main
from torchkem.dcp import Reader, Writer

s3fs = pytest.importorskip("s3fs")
pytestmark = [
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]
MIB = 1 << 20


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    import servers

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*", "NO_PROXY": "*"}.items():
            patch.setenv(name, value)
        with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as port, servers.serving(servers.Relay(port)) as relay:
            relay.options = servers.s3_options(relay.server_address[1])
            yield relay


@pytest.fixture
def s3(relay):
    """A new folder. `at` has the keyword that leads there."""
    fs = s3fs.S3FileSystem(**relay.options, use_listings_cache=False)
    folder = f"s3://bucket/{uuid.uuid4()}"
    return SimpleNamespace(fs=fs, folder=folder, url=f"{folder}/a.age", at={"storage_options": relay.options})


@pytest.fixture(scope="module")
def big(relay):
    """More than one part of an upload."""
    state = {f"w{i}": seeded(i, 1_500_001).repeat(i + 1) for i in range(9)} | {"small": torch.ones(9)}
    state |= {f"bias{i}": seeded(f"bias{i}", 20_001) for i in range(100)}
    torchkem.save(state, url := "s3://bucket/big.age", RECIPIENT, storage_options=relay.options)
    return url, state


def downloaded(relay, call):
    relay.downloads.clear()
    return call(), sum(relay.downloads)


def test_one_small_tensor_costs_under_a_mebibyte(relay, s3, big):
    url, state = big
    for name in ("small", "bias50"):
        found, cost = downloaded(relay, lambda: torchkem.safe_open(url, IDENTITY, **s3.at).get_tensor(name))  # noqa: B023
        assert_same(found, state[name])
        assert cost < MIB
    _, cost = downloaded(relay, lambda: torchkem.safe_open(s3.fs.open(url), IDENTITY).get_slice("w8")[-9:])
    assert cost < MIB


ORDERS = {
    "by name": lambda file: file.keys(),
    "by offset": lambda file: file.offset_keys(),
    "in short runs": lambda file: [name for name in file.keys() if name[0] != "w"] + [f"w{i}" for i in "673401582"],  # noqa: SIM118
}


@pytest.mark.parametrize("way", ["load", "file object", "into", "open", *ORDERS])
def test_a_whole_file_is_downloaded_once(relay, s3, big, way):
    url, state = big

    def read():
        if way in ORDERS:
            file = torchkem.safe_open(url, IDENTITY, **s3.at)
            return {name: file.get_tensor(name) for name in ORDERS[way](file)}
        if way == "open":
            shutil.copyfileobj(torchkem.open(url, identities=IDENTITY, **s3.at), plain := io.BytesIO())
            return pytest.importorskip("safetensors.torch").load(plain.getvalue())
        into = {name: torch.empty_like(tensor) for name, tensor in state.items()} if way == "into" else None
        return torchkem.load(s3.fs.open(url) if way == "file object" else url, IDENTITY, into=into, **s3.at)

    found, cost = downloaded(relay, read)
    assert_same({name: found[name] for name in state}, state)
    assert 1 < cost / s3.fs.size(url) < 1.05


def test_ranges_are_fetched_side_by_side(s3, big, monkeypatch):
    fetch, together, turns = s3fs.S3File._fetch_range, threading.Barrier(4), iter(range(4))

    def meeting(file, start, end):
        if end - start > MIB and next(turns, None) is not None:
            together.wait(60)
        return fetch(file, start, end)

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", meeting)
    assert_same(torchkem.load(big[0], IDENTITY, **s3.at), big[1])
    assert next(turns, None) is None


@pytest.mark.parametrize("failure", [OSError("lost"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("written", [0, 60 * MIB])
def test_a_failed_save_leaves_the_old_object_and_no_upload(s3, big, monkeypatch, failure, written):
    def write_some(file, data, write_all=saving.write_all):
        write_all(file, data)
        if file.tell() > written:
            raise failure

    torchkem.save("old", s3.url, RECIPIENT, **s3.at)
    monkeypatch.setattr(saving, "write_all", write_some)
    with pytest.raises(type(failure)):
        torchkem.save(big[1], s3.url, RECIPIENT, **s3.at)
    failure.__traceback__ = None
    gc.collect()

    assert torchkem.load(s3.url, IDENTITY, **s3.at) == "old"
    assert len(s3.fs.ls(s3.folder)) == 1
    assert not [upload for upload in s3.fs.list_multipart_uploads("bucket") if upload["Key"] in s3.url]


UNFINISHED = """
import json
url, at = sys.argv[1], {"storage_options": json.loads(sys.argv[2])}
torchkem.async_save(torch.ones(1 << 24), url + ".async", me.recipient, **at)
file = torchkem.open(url, "wb", recipients=me.recipient, **at)
file.write(bytes(60 << 20))
if sys.argv[3] == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.long
@pytest.mark.parametrize("end", ["kill", "exit"])
def test_a_process_that_ends_completes_its_async_save_and_no_half_written_file(relay, s3, end):
    torchkem.save("old", s3.url, RECIPIENT, **s3.at)
    ended = run(UNFINISHED, s3.url, json.dumps(relay.options), end)
    assert ended.returncode == (-signal.SIGKILL if end == "kill" else 0), ended.stderr
    assert torchkem.load(s3.url, IDENTITY, **s3.at) == "old"
    if end == "exit":
        assert torchkem.load(f"{s3.url}.async", IDENTITY, **s3.at).sum() == 1 << 24


def test_no_cache_hides_what_another_client_has_saved(relay, s3):
    other = {"storage_options": relay.options | {"skip_instance_cache": True}}
    for value in ("first", "a longer second"):
        torchkem.save(value, s3.url, RECIPIENT, **other)
        assert torchkem.load(s3.url, IDENTITY, **s3.at) == value
        s3fs.S3FileSystem(**relay.options).ls(s3.folder)


def test_a_handle_works_after_a_fork_and_as_a_pickle(s3, big):
    def read():
        assert_same(file.get_tensor("w5"), big[1]["w5"])
        torchkem.save(1, s3.url, RECIPIENT, **s3.at)

    file = torchkem.safe_open(big[0], IDENTITY, **s3.at)
    read()
    in_forked_child(read)
    file = pickle.loads(pickle.dumps(file))
    read()


def test_distributed_checkpoints(relay, s3, big):
    writer, state = Writer(s3.folder, RECIPIENT, **s3.at), big[1]
    dcp.save({"step": 1}, storage_writer=writer)
    unwrapped(dcp.async_save(state | {"step": 2}, storage_writer=writer).result)
    target = {name: torch.empty_like(tensor) for name, tensor in state.items()} | {"step": 0}

    _, cost = downloaded(relay, lambda: dcp.load(target, storage_reader=Reader(s3.folder, IDENTITY, **s3.at)))

    assert_same(target, state | {"step": 2})
    assert len(s3.fs.ls(s3.folder)) == 2
    assert cost < 1.05 * s3.fs.du(s3.folder)


def test_the_command_and_key_files(relay, s3, tmp_path, monkeypatch, capsys):
    def command(line):
        main([*line.format(s3.folder).split(), "--storage-options", json.dumps(relay.options)])

    monkeypatch.chdir(tmp_path)
    torchkem.save({"w": torch.ones(2)}, "first.age", RECIPIENT)
    IDENTITY.save(f"{s3.folder}/key", **s3.at)
    command("keygen -o {0}/new")
    command("keygen -y {0}/new -o {0}/public")
    command("decrypt -i {0}/key -o {0}/plain first.age")
    command("encrypt -R {0}/public -o {0}/a.age {0}/plain")
    command("inspect -i {0}/new {0}/a.age")

    assert "w  F32   [2]" in capsys.readouterr().out
    assert torchkem.load(s3.url, torchkem.Identity.load(f"{s3.folder}/new", **s3.at), **s3.at)["w"].tolist() == [1, 1]
    for line, words in [
        ("keygen -o {0}/key", "never overwritten"),
        ("encrypt -R {0}/public -o {0}/key first.age", "key file, which is never overwritten"),
        ("encrypt -R {0}/public -o {0}/plain {0}/plain", "both the input and the output"),
        ("inspect {0}/missing", "missing: No such file"),
    ]:
        with pytest.raises(SystemExit, match=words):
            command(line)
    assert list(Path().iterdir()) == [Path("first.age")]


def test_wrong_credentials_and_a_missing_bucket_are_errors(relay, s3):
    with pytest.raises(PermissionError):
        torchkem.save(1, s3.url, RECIPIENT, storage_options=relay.options | {"secret": "wrong"})
    with pytest.raises(FileNotFoundError, match="s3://other/a"):
        torchkem.load("s3://other/a.age", IDENTITY, **s3.at)


def test_a_folder_is_encrypted_verified_rekeyed_and_decrypted(relay, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("key"), OTHER.save("other"), model_folder("plain")
    options = ["--storage-options", json.dumps(relay.options)]
    main(["encrypt", "-i", "key", "-o", s3.folder, "plain", *options])
    with torchkem.protect(s3.folder, RECIPIENT, **s3.at):
        dcp.save({"weight": torch.ones(3)}, checkpoint_id=f"{s3.folder}/sub/dcp")

    torchkem.rekey(s3.folder, IDENTITY, OTHER.recipient, **s3.at)
    main(["verify", "-i", "other", s3.folder, *options])
    main(["decrypt", "-i", "other", "-o", "opened", s3.folder, *options])
    found = {name: data for name, data in tree_of("opened").items() if "dcp" not in name}
    assert found | {"empty": False} == tree_of("plain")
    assert len(s3.fs.find(s3.folder)) == len(ENCRYPTED + READABLE) + 2

    data = bytearray(s3.fs.cat_file(f"{s3.folder}/weights"))
    data[5_000_000] ^= 1
    s3.fs.pipe_file(f"{s3.folder}/weights", bytes(data))
    with pytest.raises(torchkem.CorruptFileError, match="weights: "):
        torchkem.rekey(s3.folder, OTHER, RECIPIENT, f"{s3.folder}-new", **s3.at)
    assert s3.fs.du(f"{s3.folder}-new") == 0
    main(["encrypt", "-i", "key", "-o", f"{s3.folder}-new", "plain", *options])
