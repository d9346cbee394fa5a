"""The Python that only CUDA tensors reach, on a simulated GPU. Tests marked `also_simulated` add to these."""

import io
import threading

import dcp_support
import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, Trickle, assert_same, loaded, saved
from polynomials import check_convolve, check_matrix
from reference.age import CHUNK
from simulated_gpu import SimulatedGpu, Timeline, on_gpu, tensors_in
from support import all_distinct, as_bytes, row, seeded, seeded_ints, seeded_keys

import torchkem
from torchkem.age import decrypt
from torchkem.batch import running
from torchkem.checkpoint import saving
from torchkem.kem.registry import find
from torchkem.rings import PolynomialRing, cublas, matrices

pytestmark = pytest.mark.simulated
KEM = torchkem.get("ml-kem-512")


@pytest.fixture
def short_windows(monkeypatch):
    for module in (saving, decrypt):
        monkeypatch.setattr(module, "window_bytes", lambda _: CHUNK)
    monkeypatch.setattr(decrypt, "_UNCHECKED_WINDOWS", 4)


def round_trip():
    state = {"gpu": seeded("gpu", 9 * CHUNK, device="cuda"), "cpu": seeded("cpu", 3 * CHUNK + 1)}
    found = loaded(saved(state), device="cuda")
    assert_same(found, state)
    assert all(tensor.is_cuda for tensor in found.values())


def test_windows_go_to_and_from_the_gpu_in_order(short_windows):
    round_trip()
    with torch.cuda.stream(torch.cuda.Stream()):
        round_trip()


@pytest.mark.parametrize("wait", ["wait_stream", "synchronize"])
def test_the_simulation_finds_a_missing_wait(short_windows, monkeypatch, wait):
    monkeypatch.setattr(Timeline, wait, lambda *_: None)
    with pytest.raises(AssertionError, match="without waiting"):
        round_trip()


def test_the_simulation_finds_memory_that_is_freed_while_another_stream_uses_it(simulated_gpu, short_windows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        round_trip()
    found, simulated_gpu.unrecorded = simulated_gpu.unrecorded, 0
    assert found


def with_async_save(state, folder, staging):
    torchkem.async_save(state, folder / "a.age", RECIPIENT, staging=staging).result()
    return torchkem.load(folder / "a.age", IDENTITY, into=[torch.empty_like(state[0]), torch.empty_like(state[1])])[0]


def with_dcp_staging(state, folder, staging):
    writer = torchkem.dcp.Writer(folder, RECIPIENT, staging=staging)
    dcp_support.save(writer.stage({"weight": state[0]}), writer)
    return dcp_support.load({"weight": torch.empty_like(state[0])}, folder)["weight"]


WAYS = {
    "save": lambda state, *_: loaded(saved(state), device="cuda")[0],
    "async_save": with_async_save,
    "dcp.async_save": with_dcp_staging,
}


@pytest.mark.parametrize("staging", ["host", "device"])
@pytest.mark.parametrize("way", WAYS)
def test_a_gpu_tensors_plaintext_never_reaches_the_host(monkeypatch, tmp_path, way, staging):
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)  # the simulation is of this thread only

    def watched(*arguments):
        result = handler(*arguments)
        if arguments[1] is torch.empty:
            result.zero_()  # here the host may be given memory that the GPU freed
        host.extend(tensor for tensor in tensors_in(result) if not on_gpu(tensor))
        return result

    state = [seeded("weight", 100, 3000, device="cuda").T, seeded("step", 32)]
    host, handler, secrets = [], SimulatedGpu.__torch_function__, [as_bytes(state[0][1000]), as_bytes(state[1])]
    with monkeypatch.context() as patch:
        patch.setattr(SimulatedGpu, "__torch_function__", watched)
        found = WAYS[way](state, tmp_path, staging)
        state[1].clone()  # which shows that the search works
    assert_same(found, state[0])
    seen = [as_bytes(tensor.flatten()) for tensor in host]
    assert [any(secret in data for data in seen) for secret in secrets] == [False, True]


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("chunk", range(1, 10))
def test_a_load_names_the_damaged_chunk_whichever_check_it_falls_to(short_windows, place, chunk):
    data = bytearray(saved(seeded("plain", 10 * CHUNK + 1000)))
    data[2000 + chunk * (CHUNK + 16)] ^= 1
    for file in (io.BytesIO(data), Trickle(data, CHUNK)):
        with pytest.raises(torchkem.CorruptFileError, match=f"chunk {chunk}, .* not authentic"):
            torchkem.load(file, IDENTITY, device=place)
    with pytest.raises(torchkem.CorruptFileError, match=f"chunk {chunk}, .* not authentic"):
        torchkem.unseal(row(data, place), IDENTITY)
    with pytest.raises(torchkem.CorruptFileError, match=f"chunk {chunk}, .* not authentic"):
        torchkem.safe_open(io.BytesIO(data), IDENTITY, device=place).get_tensor("tensor")


def test_a_load_waits_once_in_several_windows_and_stops_soon_after_damage(simulated_gpu, short_windows):
    data = bytearray(saved(seeded("plain", 40 * CHUNK)))
    loaded(data, device="cuda")
    assert simulated_gpu.waits <= 40 // 4 + 5

    data[2 * CHUNK] ^= 1
    simulated_gpu.launches.clear()
    with pytest.raises(torchkem.CorruptFileError):
        loaded(data, device="cuda")
    assert simulated_gpu.launches.count("open_chunks") == 4 + 2  # with the last chunk, and the index


def test_unseal_opens_the_index_and_then_all_the_rest(simulated_gpu):
    blob = torchkem.seal(seeded("plain", 3 * CHUNK, device="cuda"), RECIPIENT)
    simulated_gpu.launches, simulated_gpu.waits = [], 0
    torchkem.unseal(blob, IDENTITY)
    assert simulated_gpu.launches == ["open_chunks"] * 2
    assert simulated_gpu.waits == 5  # for the header, two verdicts, the index's length and the index


@pytest.mark.parametrize(
    ("name", "engine"),
    [("x-wing", "auto"), ("ntru-hps-2048-509", "auto"), ("lightsaber", "cublas"), ("frodokem-640-aes", "cublas")],
)
def test_a_kem_gives_the_cpus_bytes_in_slices(name, engine, monkeypatch):
    def transcript(kem, device):
        public_key, secret_key = seeded_keys(kem, 3, 1, device=device)
        sent = kem.encaps(public_key, coins=seeded("coins", 3, 2, kem.encaps_coin_bytes, device=device))
        results = public_key, secret_key, *sent, kem.decapsulator(secret_key)(sent.ciphertext)
        assert {result.device.type for result in results} == {device}
        return list(map(as_bytes, results))

    scheme, kept = find(name, engine), running.CUBLAS_KEEPS_BYTES * (engine == "cublas")
    monkeypatch.setattr(running, "CUDA_SCRATCH_BYTES", kept + 4 * scheme.scratch_bytes)
    assert running.slice_rows(scheme, torch.device("cuda")) == 4
    assert transcript(torchkem.get(name, engine=engine), "cuda") == transcript(torchkem.get(name), "cpu")


def test_a_captured_encaps_expands_its_keys_before_it_draws(simulated_gpu):
    public_key, secret_key = KEM.keygen(3, device="cuda")
    simulated_gpu.capturing, simulated_gpu.launches = True, []
    ciphertext, secret = KEM.encaps(public_key.expand(2, 3, -1), check_keys=False)
    simulated_gpu.capturing = False

    assert simulated_gpu.launches[:4] == ["sample_uniform", "sponge", "concat", "entropy"]
    assert torch.equal(KEM.decaps(secret_key, ciphertext), secret)
    assert all_distinct(secret)


def test_what_waits_or_would_repeat_a_key_cannot_be_captured(simulated_gpu):
    public_key, _ = KEM.keygen(device="cuda")
    encapsulate, lengths = KEM.encapsulator(public_key), torch.ones((), dtype=torch.int64, device="cuda")
    simulated_gpu.capturing = True
    for call, words in [
        (lambda: KEM.encaps(public_key), "check_keys=False"),
        (lambda: torchkem.hpke.Suite(KEM).seal(encapsulate, public_key, lengths=lengths), "checking lengths waits"),
        (lambda: torchkem.seal(public_key, RECIPIENT), "reuse one key"),
        (torchkem.Identity.generate, "reuse one key"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()


def test_hpke_opens_the_cpus_records_without_waiting(simulated_gpu):
    suite, records = torchkem.hpke.Suite("x-wing"), seeded("records", 2, 3, 50)
    public_key, secret_key = seeded_keys(suite.kem)
    arguments = secret_key.cuda(), suite.seal(public_key, records, b"info").cuda()
    before = simulated_gpu.waits
    opened = suite.open(*arguments, b"info")
    assert simulated_gpu.waits == before
    assert torch.equal(opened.records.cpu(), records)


def test_auto_picks_an_engine(simulated_gpu):
    for n in (40, 512):
        check_convolve(*seeded_ints("polys", 0, 2048, 2, 3, n), 2048, "cyclic", "auto", "cuda")
    assert simulated_gpu.launches == [("convolve", "int32"), ("convolve", "tensor_core")]


@pytest.mark.parametrize("rows", [(2, 2), (2, 6), (6, 2), (1, 70), (64, 2)])
@pytest.mark.parametrize(("shape", "transposed"), [((1, 1), False), ((3, 2), False), ((2, 3), True)])
@pytest.mark.parametrize(("q", "b_bits"), [(2048, 4), (65521, 16)])
def test_cublas_cuts_limbs_and_slices(monkeypatch, rows, shape, transposed, q, b_bits):
    monkeypatch.setattr(cublas, "_SCRATCH_BYTES", 100_000)
    ring, top = PolynomialRing(40, q, "cublas", "negacyclic"), 2 ** (b_bits - 1)
    a, b = seeded_ints("a", -(2**15), 2**15, rows[0], *shape, 40), seeded_ints("b", 1 - top, top, rows[1], shape[1], 40)
    check_matrix(ring, a, b, b_bits, "cuda", transposed)

    none = torch.empty(0, 40, dtype=torch.int16, device="cuda")
    assert ring.multiply(none, none).shape == (0, 64)


def test_cublas_multiplies_matrices_in_slices(simulated_gpu, monkeypatch):
    monkeypatch.setattr(matrices, "_CUBLAS_SCRATCH_BYTES", 10_000)
    a, b = (torch.from_numpy(seeded_ints(shape, 0, 3329, *shape)) for shape in [(3, 1, 5, 20), (3, 4, 20, 7)])
    assert torch.equal(torchkem.matmul(a.cuda(), b.cuda(), 3329, engine="cublas").cpu(), (a @ b % 3329).int())
    assert simulated_gpu.launches.count(("matrix_product", 1)) > 2
