"""No transformation of a program may repeat a secret. Each test would see one repeated."""

import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import HAS_JIT, REPRESENTATIVE, all_distinct, as_bytes, cuda_engines, jit
from torch.fx.experimental.proxy_tensor import make_fx

import torchkem
from torchkem import ops
from torchkem.batch import running

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
SCHEMES = REPRESENTATIVE
KEM, DSA = torchkem.get("ml-kem-512"), torchkem.dsa.get("ml-dsa-44")


class TwoDraws(torch.nn.Module):
    """Pairs of identical calls on constants, which an optimiser would like to merge and to fold."""

    def __init__(self, device):
        super().__init__()
        self.encapsulate = KEM.encapsulator(KEM.keygen(device=device).public_key)
        self.signing_key = DSA.keygen(device=device).secret_key
        self.sign = DSA.signer(self.signing_key)

    def forward(self, x):
        secrets = [self.encapsulate(x.shape[0]).shared_secret for _ in range(2)]
        keys = [KEM.keygen(2, device=x.device).secret_key[:, -32:] for _ in range(2)]
        keys += [DSA.keygen(2, device=x.device).secret_key[:, 32:64] for _ in range(2)]
        messages = torch.zeros(2, 4, dtype=torch.uint8, device=x.device)
        signatures = [self.sign(messages) for _ in range(2)] + [DSA.sign(self.signing_key, messages) for _ in range(2)]
        return torch.cat(secrets + keys + [signature[:, :32] for signature in signatures])


def test_every_row_and_slice_gets_its_own_coins(kem, device, monkeypatch):
    monkeypatch.setattr(running, "slice_rows", lambda *_: 7)
    public_key, secret_key = kem.keygen((3, 10), device=device)
    expanded = public_key[0, 0].expand(30, -1)

    secrets = [kem.encaps(expanded), kem.encaps(public_key[0], (3, 10)), kem.encapsulator(public_key[0, 0])(30)]

    assert all_distinct(public_key)
    assert all_distinct(secret_key[..., -32:], *(result.shared_secret for result in secrets))


@pytest.mark.parametrize("slice_rows", [None, 7])
def test_every_signature_is_hedged(device, monkeypatch, slice_rows):
    monkeypatch.setattr(torchkem.batch.replay, "ENABLED", True)
    if slice_rows:
        monkeypatch.setattr(running, "slice_rows", lambda *_: slice_rows)
    secret_key = DSA.keygen(device=device).secret_key
    messages, signer = secret_key.new_zeros(64).expand(3, 9, -1), DSA.signer(secret_key)
    calls = [partial(DSA.sign, secret_key), partial(DSA.sign_mu, secret_key), signer]

    assert all_distinct(*(sign(messages) for sign in calls for _ in range(4)))
    with pytest.raises(RuntimeError, match="cannot draw randomness under vmap"):
        torch.vmap(signer)(messages)
    with pytest.raises(RuntimeError, match="cannot draw randomness under torch"):
        torch.fx.symbolic_trace(lambda: DSA.sign(secret_key, messages))


def test_torch_generators_are_neither_used_nor_advanced(device):
    state = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    secrets = []
    for _ in range(2):
        torch.manual_seed(0)
        before = state()
        secrets.append(KEM.keygen(4, device=device).secret_key)
        assert torch.equal(before, state())
    assert all_distinct(*secrets)


def test_queued_draws_differ_in_every_byte(device):
    seeds = torch.cat([ops.entropy(torch.empty(0, device=device)) for _ in range(200)])
    assert all_distinct(seeds)
    assert all(len(column.unique()) > 64 for column in seeds.T)


def draw_secret_key(_):
    return as_bytes(KEM.keygen().secret_key)


def test_forked_processes_draw_their_own():
    before = draw_secret_key(None)
    with multiprocessing.get_context("fork").Pool(2, torch.set_num_threads, (1,), maxtasksperchild=1) as pool:
        children = pool.map(draw_secret_key, range(4), chunksize=1)
    assert len({before, *children, draw_secret_key(None)}) == 6


def test_a_failing_source_is_an_error(tmp_path):
    (tmp_path / "fail.c").write_text("#include <errno.h>\nint getentropy(void* p, long n) { errno = EIO; return -1; }")
    subprocess.run(["c++", "-xc", "-shared", "-fPIC", "fail.c", "-o", "fail.so"], cwd=tmp_path, check=True)
    program = "import torchkem; torchkem.get('ml-kem-512').keygen()"

    run = subprocess.run(["env", f"LD_PRELOAD={tmp_path}/fail.so", sys.executable, "-c", program], capture_output=True)

    assert b"the operating system gave no randomness" in run.stderr


@pytest.mark.parametrize("freezing", [False, True])
def test_compile_neither_merges_nor_freezes_draws(device, freezing):
    torch._dynamo.reset()
    with torch._inductor.config.patch(freezing=freezing, force_disable_caches=True), torch.no_grad():
        compiled = torch.compile(TwoDraws(device).eval(), fullgraph=True)
        assert all_distinct(*(compiled(torch.empty(3, device=device)) for _ in range(3)))


def test_the_draw_is_tagged_for_the_passes_that_do_not_look_at_effects():
    assert torch.Tag.nondeterministic_seeded in torch.ops.torchkem.entropy.default.tags


def test_a_scheme_can_be_looked_up_inside_compiled_code():
    # In a new process, where nothing has been looked up before.
    call = "torch.compile(lambda: torchkem.get('ml-kem-512').keygen(), backend='eager', fullgraph=True)()"
    assert subprocess.run([sys.executable, "-c", f"import torch, torchkem; {call}"]).returncode == 0


def test_compile_keeps_both_draws_when_training(device):
    # Only a graph with a backward pass goes through the partitioner, which merges equal calls.
    draws = TwoDraws(device)
    compiled = torch.compile(lambda x: (x.sin(), draws(x)), backend="aot_eager", fullgraph=True)
    assert all_distinct(*(compiled(torch.ones(3, device=device, requires_grad=True))[1] for _ in range(2)))


def test_one_compiled_graph_serves_every_batch_size(device):
    public_key, secret_key = KEM.keygen(device=device)
    decapsulate = KEM.decapsulator(secret_key)

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def exchange(x):
        ciphertext, shared_secret = KEM.encaps(public_key, x.shape[0])
        return shared_secret, decapsulate(ciphertext), KEM.decaps(secret_key, ciphertext)

    torch._dynamo.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        results = [exchange(torch.empty(rows)) for rows in (*range(2, 14), 1100)]
    assert all(torch.equal(sent, first) and torch.equal(sent, second) for sent, first, second in results)
    assert all_distinct(*(result[0] for result in results))


def test_export_draws_on_every_call(device):
    example = (torch.empty(3, device=device),)
    program = torch.export.export(TwoDraws(device), example, dynamic_shapes=[{0: torch.export.Dim("rows")}])
    for module in (program.module(), program.run_decompositions().module()):
        assert all_distinct(*(module(torch.empty(rows, device=device)) for rows in (3, 3, 20)))


def test_jit_neither_merges_nor_freezes_draws(device):
    x = torch.empty(3, device=device)
    traced = jit().trace(TwoDraws(device).eval(), x, check_trace=False)
    for module in (traced, jit().freeze(traced)):
        assert all_distinct(*(module(x) for _ in range(4)))  # later calls run the optimised graph


def test_symbolic_tracing_is_refused(device):
    public_key, _ = KEM.keygen(device=device)
    encapsulate, suite = KEM.encapsulator(public_key), torchkem.hpke.Suite(KEM)

    class Model(torch.nn.Module):
        def __init__(self, draw, *children):
            super().__init__()
            self.draw, self.parts = draw, torch.nn.ModuleList([encapsulate, *children])

        def forward(self):
            return self.draw()

    def secret():
        return encapsulate(4).shared_secret

    models = [
        Model(lambda: KEM.keygen(device=device).secret_key),
        Model(lambda: KEM.encaps(public_key, 4).shared_secret),
        Model(secret),
        Model(lambda: suite.seal(public_key, public_key)),
        Model(lambda: suite.seal(encapsulate, public_key)),
        # Graphs, which call the op itself.
        make_fx(secret)(),
        *([Model(torch.jit.trace(secret, (), check_trace=False))] if HAS_JIT else []),
    ]
    exported = torch.export.export(Model(secret), ()).module()
    for model in [*models, Model(exported.forward, exported)]:
        with pytest.raises(RuntimeError, match="every replay would reuse one key"):
            torch.fx.symbolic_trace(model)
        assert not torch.equal(model(), model())


def test_a_tracer_with_a_trace_of_its_own_is_refused():
    class Tracer(torch.fx.Tracer):
        def trace(self, root):
            return root()

    with pytest.raises(RuntimeError, match="every replay would reuse one key"):
        Tracer().trace(KEM.keygen)


@torch.fx.wrap
def draw_like(x):
    return KEM.keygen(len(x)).secret_key


def test_a_wrapped_call_and_make_fx_draw_again():
    x = torch.empty(3)
    graphs = [make_fx(TwoDraws("cpu"), pre_dispatch=early)(x) for early in (False, True)]
    for graph in (*graphs, torch.fx.symbolic_trace(lambda x: draw_like(x))):
        graph.graph.eliminate_dead_code()
        graph.recompile()
        assert all_distinct(*(graph(x) for _ in range(3)))


def test_a_trace_does_not_stop_other_threads():
    def traced(x):
        assert all_distinct(pool.submit(KEM.keygen, 2).result().secret_key)
        return x

    with ThreadPoolExecutor(1) as pool:
        torch.fx.symbolic_trace(traced)


WITHOUT_EACH_PRIVATE_NAME = """
import importlib.util, pkgutil, re, sys, torch, torch._library.effects
from unittest.mock import patch
def refusal():
    try:
        import torchkem
    except ImportError as error:
        assert not hasattr(torch.ops.torchkem, "entropy")
        return str(error)
for name in re.findall(r'_find\\("(.*)"', open(sys.argv[1]).read()):
    owner, attribute = re.fullmatch(r"(.*?)\\.(\\w+)(?:\\.[A-Z]+)?", name).groups()
    with patch.dict(vars(pkgutil.resolve_name(owner))) as names:
        del names[attribute]
        print(name, refusal())
with patch.object(importlib.util, "find_spec", lambda name: None):
    print("torch._dynamo", refusal())
"""


def test_a_torch_that_lacks_a_private_name_is_refused():
    command = [sys.executable, "-c", WITHOUT_EACH_PRIVATE_NAME, torchkem.torch_internals.__file__]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 9
    for name, _, message in (line.partition(" ") for line in lines):
        assert f"has no {name}, without which torchkem could repeat a key" in message


@pytest.mark.parametrize("randomness", ["error", "same", "different"])
def test_vmap_is_refused(device, randomness):
    public_key, _ = KEM.keygen(3, device=device)
    for draw in (KEM.encaps, lambda _: KEM.encaps(public_key[0]), lambda _: KEM.keygen(device=device)):
        with pytest.raises(RuntimeError, match="under vmap"):
            torch.vmap(draw, randomness=randomness)(public_key)


@pytest.mark.cuda
def test_every_replay_of_a_cuda_graph_draws_again():
    draws, x = TwoDraws("cuda"), torch.empty(3, device="cuda")
    draws(x)
    secrets = []
    for _ in range(3):  # later graphs reuse the pinned buffers of earlier ones
        graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
        outputs = []
        for graph in graphs:
            with torch.cuda.graph(graph):
                outputs.append(draws(x))
        torch.cuda._sleep(20_000_000)  # so that the replays queue up
        for _ in range(10):
            for graph, output in zip(graphs, outputs, strict=True):
                graph.replay()
                secrets.append(output.clone())
        torch.cuda.synchronize()
        del graphs, graph
        gc.collect()
    assert all_distinct(*secrets)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "engine"), [(name, engine) for name in SCHEMES for engine in cuda_engines(name)])
def test_a_captured_encaps_follows_its_keys_and_draws_again(name, engine):
    kem = torchkem.get(name, engine=engine)
    public_key = kem.keygen(3, device="cuda").public_key
    keys = {(3,): public_key, (2, 3): public_key.expand(2, 3, -1), (): public_key[0]}
    kem.encaps(public_key)
    graph, secrets = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        sent = {batch: kem.encaps(key, check_keys=False) for batch, key in keys.items()}

    for _ in range(2):
        pair = kem.keygen(3, device="cuda")
        public_key.copy_(pair.public_key)
        for _ in range(2):
            graph.replay()
            for batch, (ciphertext, secret) in sent.items():
                assert secret.shape[:-1] == batch
                assert torch.equal(kem.decaps(pair.secret_key if batch else pair.secret_key[0], ciphertext), secret)
                secrets.append(secret.clone())
    assert all_distinct(*secrets)


@pytest.mark.cuda
def test_compile_with_cuda_graphs_draws_again():
    torch._dynamo.reset()
    compiled = torch.compile(TwoDraws("cuda"), mode="reduce-overhead", fullgraph=True)
    assert all_distinct(*(compiled(torch.empty(3, device="cuda")).clone() for _ in range(6)))


@pytest.mark.cuda
def test_a_key_check_cannot_be_captured():
    public_key, _ = KEM.keygen(device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="check_keys=False"):
        KEM.encaps(public_key)
