"""Once a caller has wiped its shared secrets, no tensor that a call made holds one, or the seed."""

import hashlib

import pytest
import torch
from support import REPRESENTATIVE, as_bytes, byte_rows, jit, seeded, seeded_keys
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchkem
from torchkem import ops
from torchkem.age import post_quantum
from torchkem.batch import running
from torchkem.hpke import calls as hpke_calls
from torchkem.hpke import schedule

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
SCHEMES = REPRESENTATIVE
KEM = torchkem.get("ml-kem-512")


class Memory(TorchDispatchMode):
    """Keeps every tensor that any op makes, inside opaque ops too, so that what would be freed can be searched."""

    def __init__(self):
        super().__init__()
        self.tensors, self.seeds = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "torchkem" and op.has_kernel_for_dispatch_key("CompositeExplicitAutograd"):
            with self:
                result = op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs or {})
        else:
            result = op(*args, **kwargs or {})
        self.tensors += [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if op is torch.ops.torchkem.entropy.default:
            self.seeds.append(as_bytes(result))
        return result

    def holding(self, secrets):
        """The shapes of the tensors whose memory has one of these, or a seed."""
        found = []
        for tensor in {tensor.untyped_storage().data_ptr(): tensor for tensor in self.tensors}.values():
            data = as_bytes(tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()))
            if any(secret in data for secret in [*secrets, *self.seeds]):
                found.append(tensor.shape)
        return found


def taken(*tensors):
    """What a careful caller does."""
    secrets = [secret for tensor in tensors for secret in byte_rows(tensor.reshape(-1, tensor.shape[-1]))]
    for tensor in tensors:
        tensor.zero_()
    return secrets


@pytest.mark.parametrize(("keys", "slice_rows"), [((2, 1), 99), ((2, 1), 2), ((2,), 99)], ids=str)
def test_a_kem(kem, device, monkeypatch, keys, slice_rows):
    monkeypatch.setattr(running, "slice_rows", lambda *_: slice_rows)
    with Memory() as memory:
        public_key, secret_key = kem.keygen(keys, device=device)
        ciphertext, sent = kem.encaps(public_key, (2, 2))
        received, rejected = kem.decaps(secret_key, ciphertext), kem.decapsulator(secret_key)(~ciphertext)

    assert torch.equal(sent, received)
    assert len(memory.seeds) == 2
    assert memory.holding(taken(sent, received, rejected)) == []


@pytest.mark.parametrize(("keys", "slice_rows"), [((2, 1), 99), ((2, 1), 1), ((2,), 99)], ids=str)
def test_the_expansion_of_an_x_wing_key(device, monkeypatch, keys, slice_rows):
    monkeypatch.setattr(running, "slice_rows", lambda *_: slice_rows)
    kem = torchkem.get("x-wing")
    public_key, secret_key = seeded_keys(kem, *keys, device=device)
    ciphertext, sent = kem.encaps(public_key, (2, 2))
    with Memory() as memory:
        assert torch.equal(kem.decaps(secret_key, ciphertext), sent)
    expanded = [hashlib.shake_256(key).digest(96) for key in byte_rows(secret_key.view(2, -1))]
    assert memory.holding([key[start : start + 32] for key in expanded for start in (0, 32, 64)]) == []


def test_the_search_finds_what_is_left_unwiped(device, monkeypatch):
    public_key, _ = KEM.keygen(device=device)
    for op, rows in [("discard", 1), ("wipe", 3)]:  # the seed, and the hash
        with monkeypatch.context() as patch, Memory() as memory:
            patch.setattr(ops, op, lambda *_: None)
            secret = KEM.encaps(public_key, 3).shared_secret
        assert [shape[0] for shape in memory.holding(taken(secret))] == [rows]


def test_the_callers_coins_stay_and_drawn_ones_go(device):
    public_key, _ = KEM.keygen(device=device)
    coins = seeded("coins", 3, 32, device=device)
    with Memory() as memory:
        KEM.encaps(public_key, 3)
    KEM.encaps(public_key, coins=coins)

    seed = torch.frombuffer(bytearray(memory.seeds[0]), dtype=torch.uint8)[None]
    assert memory.holding(byte_rows(ops.coins_from_seed(seed, 0, 3, 32))) == []
    assert torch.equal(coins, seeded("coins", 3, 32, device=device))


def test_secrets_that_an_invalid_key_keeps_from_the_caller(device):
    public_key, secret_key = KEM.keygen(2, device=device)
    ciphertext, secret = KEM.encaps(public_key)
    secret_key[1, -33] ^= 1
    with Memory() as memory, pytest.raises(torchkem.InvalidKeyError):
        KEM.decaps(secret_key, ciphertext)
    assert memory.holding(taken(secret)) == []


@pytest.mark.parametrize("kdf", schedule.KDFS)
def test_hpke(device, kdf, monkeypatch):
    def watched(suite, secret, info):
        key, nonce = schedule.key_and_nonce(suite, secret, info)
        secrets.extend(byte_rows(secret) + byte_rows(key))
        return key, nonce

    suite, records, secrets = torchkem.hpke.Suite("x-wing", kdf), seeded("records", 3, 20, device=device), []
    public_key, secret_key = seeded_keys(suite.kem, device=device)
    monkeypatch.setattr(hpke_calls, "key_and_nonce", watched)
    with Memory() as memory:
        opened = suite.open(secret_key, suite.seal(public_key, records)).records

    assert torch.equal(opened, records)
    assert len(secrets) == 12
    memory.tensors = [tensor for tensor in memory.tensors if tensor.device == records.device]  # not `watched`'s copies
    assert memory.holding(secrets) == []


@pytest.mark.parametrize("kdf", ["hkdf-sha384", "shake128"])
def test_a_reply_key_lies_in_its_table_alone_until_the_reply_ends(device, kdf):
    suite, records = torchkem.hpke.Suite("ml-kem-512", kdf), seeded("records", 3, 20, device=device)
    public_key, secret_key = seeded_keys(suite.kem, device=device)
    contexts, writer = (
        suite.accept(secret_key, suite.seal(public_key, records)).contexts,
        torchkem.hpke.ReplyWriter(suite, 3, device),
    )
    with Memory() as memory:
        writer.join(contexts)
    keys = byte_rows(writer._table.rows[:, :32])
    writer.seal(records, last=torch.tensor([True, False, False], device=device))
    writer.leave(torch.tensor(1, device=device))

    assert all(map(any, keys))
    assert memory.holding(keys) == []
    assert writer._table.rows[:, :44].any(1).tolist() == [False, False, True]


@pytest.mark.cuda
@pytest.mark.parametrize("aead", schedule.AEAD_IDS)
def test_a_step_of_replies_clears_its_copies_of_the_keys(aead):
    suite, records = torchkem.hpke.Suite("ml-kem-512", aead=aead), seeded("records", 64, 300, device="cuda")
    public_key, secret_key = seeded_keys(suite.kem, device="cuda")
    writer, _ = suite.accept(secret_key, suite.seal(public_key, records)).contexts.reply()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        _results = writer.seal(records)
        scratch = records.new_empty(64, 80).cpu()  # the allocator hands on what the step has freed
    assert byte_rows(scratch[:, :49]) == [bytes(44) + b"final"] * 64


@pytest.mark.parametrize("scheme", ["x-wing", "ml-kem-768"])
def test_a_files_header(monkeypatch, scheme):
    def watched(original, position):
        def call(*arguments):
            secrets.append(secret if isinstance(secret := arguments[position], bytes) else as_bytes(secret))
            return original(*arguments)

        return call

    identity, secrets = torchkem.Identity.generate(scheme), []
    monkeypatch.setattr(hpke_calls, "key_and_nonce", watched(schedule.key_and_nonce, 1))
    monkeypatch.setattr(post_quantum, "hkdf", watched(post_quantum.hkdf, 0))
    with Memory() as memory:
        assert torchkem.unseal(torchkem.seal([1], identity.recipient), identity) == [1]
    assert len(secrets) == len(memory.seeds) == 2
    assert memory.holding(secrets) == []


class Sealer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.encapsulate = KEM.encapsulator(KEM.keygen(device=device).public_key)

    def forward(self, records):
        return torchkem.hpke.Suite(KEM).seal(self.encapsulate, records)


GRAPHS = {
    "compile": lambda module, x: torch.compile(module, fullgraph=True),
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
    "jit": lambda module, x: jit().trace(module, x, check_trace=False),
}


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_clears_the_seed_and_the_secret_between_its_ops(device, kind, monkeypatch):
    records, seen = seeded("records", 3, 20, device=device), []
    torch._dynamo.reset()
    graph = GRAPHS[kind](Sealer(device), records)
    graph(records)

    def watch(owner, name, place):
        function = getattr(owner, name)

        def watched(*arguments):
            seen.append((arguments[place], as_bytes(arguments[place])))
            return function(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(ops, "coins_from_seed", 0)
    watch(hpke_calls, "key_and_nonce", 1)
    graph(records)
    assert [(any(before), bool(tensor.any())) for tensor, before in seen] == [(True, False)] * 2


@pytest.mark.parametrize("kind", ["compile", "jit"])
def test_a_secret_that_is_merged_or_frozen_is_not_cleared_before_its_last_use(device, kind):
    suite, records = torchkem.hpke.Suite(KEM), seeded("records", 3, 20, device=device)
    public_key, secret_key = KEM.keygen(device=device)

    class OpensTwice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.decapsulate = KEM.decapsulator(secret_key)
            self.register_buffer("sealed", suite.seal(public_key, records))

        def forward(self, aad):
            return torch.stack([suite.open(self.decapsulate, self.sealed, aad=aad).records for _ in range(2)])

    torch._dynamo.reset()
    with torch._inductor.config.patch(freezing=True), torch.no_grad():
        graph = GRAPHS[kind](OpensTwice().eval(), records[:, :0])
        graph = jit().freeze(graph) if kind == "jit" else graph
        assert all(torch.equal(graph(records[:, :0]), records.expand(2, -1, -1)) for _ in range(4))


@pytest.mark.kernels
def test_the_op_clears_any_number_of_tensors_and_nothing_beside_them(device):
    sizes = [0, 1, 15, 16, 17, 31, 33, 8191, 8192, 8193, 300_001, *range(100, 106)]
    for offset in (0, 1, 15):
        buffers = [torch.full((offset + size + 40,), 7, dtype=torch.uint8, device=device) for size in sizes]
        ops.wipe([buffer[offset:-40] for buffer in buffers])
        assert list(map(as_bytes, buffers)) == [b"\7" * offset + bytes(size) + b"\7" * 40 for size in sizes]

    secret, result = torch.ones(2, 3, device=device)
    ops.discard(secret, result)
    assert (secret.tolist(), result.tolist()) == ([0] * 3, [1] * 3)


@pytest.mark.kernels
def test_the_op_refuses_what_would_leave_its_memory(device):
    secret = seeded("secret", 4, 32, device=device)
    for wrong in [secret[:, :1], secret[:1, :1].expand(9, 9), secret.to("meta"), *[secret.cpu()] * secret.is_cuda]:
        with pytest.raises(RuntimeError, match="torchkem: "):
            ops.wipe([secret, wrong])


def test_opcheck(device):
    secret, result = seeded("secret", 1, 32, device=device), seeded("result", 3, 5, device=device)
    for op, arguments in [(torch.ops.torchkem.wipe, ([secret],)), (torch.ops.torchkem.discard, (secret, result))]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_signing_leaves_no_seed_of_its_masks(device):
    dsa, mu, coins = (
        torchkem.dsa.get("ml-dsa-44"),
        seeded("mu", 3, 64, device=device),
        seeded("rnd", 3, 32, device=device),
    )
    secret_key = seeded_keys(dsa, device=device).secret_key
    seeds = byte_rows(ops.shake256(secret_key[None, 32:64], coins, mu, size=64))
    with Memory() as memory:
        dsa.sign_mu(secret_key, mu, coins), dsa.sign_mu(secret_key, mu)
    assert len(memory.seeds) == 1 and memory.holding(seeds) == []


@pytest.mark.cuda
@pytest.mark.parametrize("rows", [5, 9000])
def test_signing_leaves_no_attempt_in_its_workspace(rows):
    scheme = torchkem.dsa.get("ml-dsa-65")._scheme
    _, _, *key = scheme.prepare_secret_key(scheme.keygen(seeded("key", 1, 32, device="cuda"))[1])
    mu = seeded("mu", rows, 64, device="cuda")
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        start = torch.full([1 << 29], 255, dtype=torch.uint8, device="cuda").data_ptr()
        ops.dsa_sign_loop(*key, mu, mu, scheme.k)[0].fill_(255)
        freed = torch.empty(1 << 29, dtype=torch.uint8, device="cuda")

    assert freed.data_ptr() == start and (freed == 0).sum() > 10_000 * rows
    assert ((freed != 0) & (freed != 255)).sum() <= 4  # the counter of rows
