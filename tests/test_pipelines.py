"""The prepared modules and HPKE inside torch's own machinery. Each test would see a repeated secret."""

import contextlib
import io

import pytest
import torch
from support import all_distinct, seeded, seeded_keys
from torch.utils.data import DataLoader, Dataset

from torchkem.hpke import Suite

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
INFO = b"\xffinfo"


class Relay(torch.nn.Module):
    """Opens requests, and answers each twice with identical calls that an optimiser would like to merge."""

    def __init__(self, device, name="ml-kem-512", kdf="hkdf-sha256"):
        super().__init__()
        self.suite = Suite(name, kdf)
        public_key, secret_key = seeded_keys(self.suite.kem, device=device)
        self.encapsulate = self.suite.kem.encapsulator(public_key)
        self.decapsulate = self.suite.kem.decapsulator(secret_key)

    def forward(self, sealed, aad, lengths):
        records, ok = self.suite.open(self.decapsulate, sealed, INFO, aad, lengths)
        return ok, torch.stack([self.suite.seal(self.encapsulate, records) for _ in range(2)])

    def requests(self, count, width=40):
        """Row 1 claims a wrong length."""
        device = self.encapsulate._key[0].device
        aad = seeded("aad", count, 5, device=device)
        sealed = self.suite.seal(self.encapsulate, seeded("records", count, width, device=device), INFO, aad)
        return sealed, aad, sealed.shape[1] - (torch.arange(count, device=device) == 1).long()

    def check(self, results):
        for ok, replies in results:
            records, valid = self.suite.open(self.decapsulate, replies)
            assert valid.all()
            assert ok.tolist() == [i != 1 for i in range(len(ok))]
            assert (records.cpu() == seeded("records", *records.shape[1:]) * ok.cpu()[:, None]).all()
        assert all_distinct(*(replies[..., :32] for _, replies in results))
        assert all_distinct(*(replies[..., -16:] for _, replies in results))


@pytest.mark.parametrize(
    ("backend", "name", "kdf"), [("inductor", "ml-kem-768", "hkdf-sha256"), ("aot_eager", "x-wing", "shake256")]
)
def test_one_compiled_graph_serves_every_batch_size_and_width(device, backend, name, kdf):
    relay = Relay(device, name, kdf)
    torch._dynamo.reset()
    compiled = torch.compile(relay, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        relay.check([compiled(*relay.requests(count, 40 + count)) for count in (*range(6, 18), 6, 600)])


def test_compiled_code_takes_keys_as_tensors_and_checks_lengths(device):
    suite, records = Suite("ml-kem-512"), seeded("records", 3, 9, device=device)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def there_and_back(public_key, secret_key, lengths):
        sealed = suite.seal(public_key, records, lengths=lengths)
        return suite.open(secret_key, sealed, lengths=lengths + suite.overhead).records

    keys = seeded_keys(suite.kem, 3, device=device)
    assert torch.equal(there_and_back(*keys, torch.tensor([9, 9, 9], device=device)), records)
    with pytest.raises(ValueError, match="lengths must lie in"):
        there_and_back(*keys, torch.tensor([9, 10, 9], device=device))


def test_an_exported_program_is_saved_and_loaded(device):
    relay, file, rows = Relay(device), io.BytesIO(), {0: torch.export.Dim("rows", max=1 << 20)}
    program = torch.export.export(relay, relay.requests(3), dynamic_shapes=[rows] * 3)
    torch.export.save(program, file)
    modules = [program.module(), program.run_decompositions().module(), torch.export.load(file).module()]
    relay.check([module(*relay.requests(count)) for module in modules for count in (3, 3, 20)])


def test_inference_mode_and_autocast(device):
    results = []
    for context in (torch.inference_mode(), torch.autocast(device), contextlib.nullcontext()):
        with context:
            relay = Relay(device)
            results += [relay(*relay.requests(3)) for _ in range(2)]
    relay.check(results)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "kdf"), [("ml-kem-768", "hkdf-sha256"), ("x-wing", "shake256")])
def test_every_replay_of_a_cuda_graph_reads_new_requests_and_draws_again(name, kdf):
    relay, graph, results = Relay("cuda", name, kdf), torch.cuda.CUDAGraph(), []
    inputs = [torch.zeros_like(tensor) for tensor in relay.requests(5)]
    relay(*inputs)
    with torch.cuda.graph(graph):
        outputs = relay(*inputs)
    for _ in range(6):
        torch._foreach_copy_(inputs, relay.requests(5))
        graph.replay()
        results.append([output.clone() for output in outputs])
    relay.check(results)


@pytest.mark.cuda
def test_compile_with_cuda_graphs():
    relay = Relay("cuda")
    torch._dynamo.reset()
    compiled = torch.compile(relay, mode="reduce-overhead", fullgraph=True)
    relay.check([[output.clone() for output in compiled(*relay.requests(5))] for _ in range(6)])


@pytest.mark.cuda
def test_a_check_of_lengths_cannot_be_captured():
    relay = Relay("cuda")
    sealed, _, lengths = relay.requests(5)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="checking lengths waits"):
        relay.suite.seal(relay.encapsulate, sealed, lengths=lengths)


class Requests(Dataset):
    """Every item is the same call, after the same seed."""

    def __init__(self, relay):
        self.relay, self.request = relay, Relay("cpu").requests(3)

    def __len__(self):
        return 4

    def __getitem__(self, _):
        self.relay = self.relay or Relay("cpu")
        torch.manual_seed(0)
        return self.relay(*self.request)


@pytest.mark.long
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_every_data_loader_worker_draws_its_own(start):
    relay = Relay("cpu")
    dataset = Requests(relay if start == "fork" else None)  # a spawned worker builds its own decapsulator
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context=start)
    epochs = 2 if start == "fork" else 1  # each epoch forks anew, from the same parent
    relay.check([relay(*dataset.request), *(item for _ in range(epochs) for item in loader)])


@pytest.mark.filterwarnings("ignore:Got pickle error")
def test_a_decapsulator_is_not_sent_to_a_spawned_worker():
    loader = DataLoader(Requests(Relay("cpu")), num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(TypeError, match="Make one from the key in the process that needs it"):
        next(iter(loader))
