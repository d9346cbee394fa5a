"""A replayed call gives what the plain one does, on its own tensors and with a seed of its own."""

import functools
import gc
import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FRODO, all_distinct, as_bytes, byte_rows, jit, misaligned, scaled, seeded, seeded_keys
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import torchkem
from torchkem import ops
from torchkem.batch import replay

KEM = torchkem.get("ml-kem-512")


@contextmanager
def counting():
    """A list that gains an item for each call that is replayed."""
    hits, replay_call = [], replay.native.replay_call

    def counted(*arguments):
        results = replay_call(*arguments)
        hits.extend([arguments[0]] * bool(results))
        return results

    with patch.object(replay.native, "replay_call", counted):
        yield hits


def plainly(call):
    with patch.object(replay, "ENABLED", False):
        return call()


def in_dirty_memory(call):
    """New tensors are full of ones, so that a step that reads too early cannot find an earlier call's right bytes."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


def record(call):
    call(), call()


def same(first, second):
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(a.dtype == b.dtype and a.stride() == b.stride() and torch.equal(a, b) for a, b in pairs)


@pytest.fixture(autouse=True)
def _forget():
    replay._number_of.cache_clear()


def calls_on(kem, device, label, rows, group, layout):
    """Every call on given coins. Without a `group`, each row has a key; a group of 0 is one key for all."""
    batch, keys = ((rows, group), (rows, 1)) if group else ((rows,), (rows,) if group is None else ())

    def laid_out(tensor):
        return layout(tensor.reshape(-1, tensor.shape[-1])).view(tensor.shape)

    seeds = laid_out(seeded(label, *keys, kem.keygen_coin_bytes, device=device))
    coins = laid_out(seeded((label, 1), *batch, kem.encaps_coin_bytes, device=device))
    public_key, secret_key = map(laid_out, plainly(lambda: kem.keygen(coins=seeds)))
    encapsulate, decapsulate = kem.encapsulator(public_key), kem.decapsulator(secret_key)
    ciphertext = laid_out(plainly(lambda: encapsulate(coins=coins)).ciphertext)
    ciphertext[1::2, ..., 7] ^= 1
    return [
        lambda: kem.keygen(coins=seeds),
        lambda: kem.encaps(public_key, coins=coins),
        lambda: kem.decaps(secret_key, ciphertext),
        lambda: encapsulate(coins=coins),
        lambda: decapsulate(ciphertext),
    ]


@settings(max_examples=3)
@given(st.data())
def test_a_replay_on_other_rows_gives_the_plain_calls_bytes(kem, device, data):
    most = 2 ** data.draw(st.sampled_from(scaled(kem.name, [2, 0, 1, 5] + [10, 12] * (device == "cuda"), [0])))
    recorded, replayed = (data.draw(st.integers(most // 2 + 1, most)) for _ in range(2))
    group = data.draw(st.sampled_from([None, 0, 2]))
    layout = data.draw(st.sampled_from([torch.clone, misaligned]))

    for call in calls_on(kem, device, "recorded", recorded, group, layout):
        record(call)
    calls = calls_on(kem, device, "replayed", replayed, group, layout)
    with counting() as hits:
        assert all(same(in_dirty_memory(call), plainly(call)) for call in calls)
    # FrodoKEM has steps in torch's own ops, and cuBLAS is not launched by the bindings.
    if kem.name not in FRODO and kem._scheme.engine != "cublas":
        assert len(hits) == len(calls)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["ml-kem-768", "x-wing", "ntru-hrss-701", "saber", "lac-128"])
def test_every_replay_draws_its_own_seed(device, name):
    kem = torchkem.get(name)
    public_key, secret_key = kem.keygen(device=device)
    encapsulate = kem.encapsulator(public_key)
    with counting() as hits:
        pairs = [kem.keygen(rows, device=device) for rows in (5, 8, 6, 7, 7)]
        sent = [call(rows) for call in (encapsulate, lambda n: kem.encaps(public_key, n)) for rows in (5, 8, 6, 7, 7)]

    assert len(hits) == 9
    assert all_distinct(*(pair.public_key for pair in pairs))
    for pair in pairs:
        ciphertext, secret = plainly(lambda pair=pair: kem.encaps(pair.public_key))
        assert torch.equal(plainly(lambda pair=pair, one=ciphertext: kem.decaps(pair.secret_key, one)), secret)
    assert all_distinct(*(secret for _, secret in sent))
    assert all(torch.equal(plainly(lambda one=one: kem.decaps(secret_key, one[0])), one[1]) for one in sent)


@pytest.mark.kernels
@pytest.mark.parametrize("kdf", ["hkdf-sha256", "shake256"])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_hpke_follows_its_info_and_its_tensors(device, kdf, with_lengths):
    suite = torchkem.hpke.Suite("x-wing", kdf)
    public_key, secret_key = suite.kem.keygen(device=device)
    with counting() as hits:
        for step, (rows, info) in enumerate([(5, b"a"), (5, b"b" * 300)] * 2 + [(8, b"a"), (7, b"b" * 300)]):
            records, aad = seeded(step, rows, 50, device=device), seeded((step, "aad"), rows, 3, device=device)
            lengths = torch.arange(rows, device=device) + step if with_lengths else None
            sealed = suite.seal(public_key, records, info, aad, lengths)
            sealed[1, -60] ^= 1
            arguments = secret_key, sealed, info, aad, None if lengths is None else lengths + suite.overhead
            opened = suite.open(*arguments)
            assert same(opened, plainly(lambda given=arguments: suite.open(*given)))
            assert opened.ok.tolist()[2:] == [True] * (rows - 2)
        hits.clear()
        suite.open(*arguments)
    assert len(hits) == 1  # the whole call


@pytest.mark.parametrize("bad_row", [0, 6])
def test_a_replay_checks_its_keys(device, bad_row):
    public_key, secret_key = KEM.keygen(7, device=device)
    ciphertext = KEM.encaps(public_key).ciphertext
    for call, key, place in [(KEM.encaps, public_key, 1), (lambda key: KEM.decaps(key, ciphertext), secret_key, -40)]:
        record(lambda call=call, key=key: call(key))
        bad = key.clone()
        bad[bad_row, place : place + 2] = 255
        with counting() as hits:
            for _ in range(3):
                with pytest.raises(torchkem.InvalidKeyError, match=f"in row {bad_row}:"):
                    call(bad)
                call(key)
        assert len(hits) == 3


def test_wrong_arguments_get_their_errors_after_a_recording(device):
    public_key, secret_key = KEM.keygen(4, device=device)
    ciphertext, coins = KEM.encaps(public_key).ciphertext, seeded("coins", 4, 32, device=device)
    for call in [
        lambda: KEM.encaps(public_key, 4),
        lambda: KEM.encaps(public_key[0], 4),
        lambda: KEM.encaps(public_key[0], 1),
        lambda: KEM.encaps(public_key, coins=coins),
        lambda: KEM.encaps(public_key),
        lambda: KEM.decaps(secret_key, ciphertext),
    ]:
        record(call)
    for call, words in [
        (lambda: KEM.encaps(public_key, 3), "must broadcast"),
        (lambda: KEM.encaps(public_key[:3], 4), "must broadcast"),
        (lambda: KEM.encaps(public_key, ()), "must broadcast"),
        (lambda: KEM.encaps(public_key[0], -4), "negative"),
        (lambda: KEM.encaps(public_key[0], True), "must be an int"),
        (lambda: KEM.encaps(public_key[0], 4.0), "must be an int"),
        (lambda: KEM.encaps(public_key, coins=coins[:3]), "never broadcast"),
        (lambda: KEM.encaps(public_key, coins=coins[:1]), "never broadcast"),
        (lambda: KEM.encaps(public_key.view(torch.int8)), "must be uint8"),
        (lambda: KEM.encaps(public_key[:, :-1]), "must be uint8"),
        (lambda: KEM.encaps(public_key.to_sparse()), "sparse"),
        (lambda: KEM.encaps(public_key.to("meta")), "cpu or cuda"),
        (lambda: KEM.encaps(bytes(800)), "got bytes"),
        (lambda: KEM.decaps(secret_key, ciphertext[:3]), "must broadcast"),
        (lambda: KEM.decaps(secret_key, None), "got NoneType"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()


def test_inputs_that_overlapped_in_the_recording_are_told_apart(device):
    public_key, _ = KEM.keygen(3, device=device)
    record(lambda: KEM.encaps(public_key, coins=public_key[:, :32]))
    coins = KEM.keygen(3, device=device).public_key[:, :32]
    assert same(KEM.encaps(public_key, coins=coins), plainly(lambda: KEM.encaps(public_key, coins=coins)))


other_on = functools.cache(lambda device: seeded("other", 1, 32, device=device))
UNSEEN = {
    "arithmetic": lambda x: ops.sha3_256(ops.concat([x]) + 1),
    "in place": lambda x: ops.sha3_256(ops.concat([x]).add_(1)),
    "an assignment": lambda x: (y := ops.concat([x]), y.__setitem__((..., 0), 7), ops.sha3_256(y))[-1],
    "a view that copies": lambda x: ops.sha3_256(ops.concat([x]).view(-1, 2, 16)[..., :8].reshape(len(x), 16)),
    "a branch": lambda x: ops.sha3_256(x) if x[0, 0] % 2 else ops.sha3_512(x),
    "another tensor": lambda x: ops.sha3_256(x, other_on(x.device.type)),
    "a later row": lambda x: ops.sha3_256(x, ops.concat([x])[-1:]),
    "rows joined": lambda x: ops.sha3_256(x, ops.concat([x]).view(1, -1)),
    "a part as the result": lambda x: ops.sha3_512(x)[:, :32],
    "a strided operand": lambda x: ops.sha3_256(x[:, ::2]),
    "the input as the result": lambda x: x,
    "a table of pieces": lambda x: (y := ops.concat([x]), ops.seal_chunks(other_on("cpu"), 0, True, [x], 0, y))[0],
    "a seed used twice": lambda x: ops.rows_equal(
        *(ops.expand_seed(seed, 0, len(x), 1) for seed in [ops.entropy(x)] * 2)
    ),
}


@pytest.mark.parametrize("kind", UNSEEN)
def test_what_a_replay_would_get_wrong_is_not_recorded(device, kind):
    def through_replay(step, x):
        return replay.run(step, [x], None, lambda: [step(x)])[0]

    other_on(device), other_on("cpu")
    with counting() as hits:
        for step in (UNSEEN[kind], ops.sha3_256):
            for label, rows in enumerate((5, 6, 7, 8)):
                x = seeded(label, rows, 32, device=device)
                assert torch.equal(through_replay(step, x), step(x))
    assert len(hits) == 2  # the plain hash's


def test_a_recording_that_fails_leaves_nothing_behind(device):
    x = seeded("x", 3, 32, device=device)

    def failing():
        ops.sha3_256(x)
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            replay.run("failing", [x], None, failing)
    with counting() as hits:
        assert all_distinct(*(KEM.keygen(3, device=device).public_key for _ in range(3)))
    assert len(hits) == 1


def test_a_recording_keeps_no_tensor(device):
    gc.collect()
    allocated = torch.cuda.memory_allocated if device == "cuda" else int
    before, keys = allocated(), KEM.keygen(40, device=device)
    results = [KEM.decaps(keys.secret_key, KEM.encaps(keys.public_key).ciphertext) for _ in range(3)]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in (*keys, *results)]
    del keys, results
    assert not any(storage() for storage in storages)
    assert allocated() == before


def test_the_oldest_recordings_make_room():
    x = torch.zeros(1200, dtype=torch.uint8)

    def hash_of(size):
        return replay.run("hash", [row := x[None, :size]], None, lambda: [ops.sha3_256(row)])

    for size in (1, 2):
        record(lambda size=size: hash_of(size))
    for size in range(3, 1100):
        hash_of(size), hash_of(1)
    with counting() as hits:
        hash_of(1), hash_of(2)
    assert len(hits) == 1


def left_in_scratch(call):
    """What a call returns, and the freed memory that it worked in."""
    torch.cuda.synchronize()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        torch.zeros(1 << 20, dtype=torch.uint8, device="cuda")
        results = [result.cpu() for result in tree_leaves(call())]
        scratch = as_bytes(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
    del pool
    return results, scratch


@pytest.mark.cuda
def test_a_replay_clears_its_secrets():
    public_key, secret_key = KEM.keygen(3, device="cuda")
    coins = seeded("coins", 3, 32, device="cuda")
    ciphertext = KEM.encaps(public_key, coins=coins).ciphertext
    matrix = as_bytes(ops.sample_uniform(public_key[:, -32:], 2, 3329))
    for call in (lambda: KEM.encaps(public_key, coins=coins)[1], lambda: KEM.decaps(secret_key, ciphertext)):
        record(call)
        with counting() as hits:
            (secrets,), scratch = left_in_scratch(call)
        assert hits
        assert matrix in scratch  # so this is where it worked
        assert [scratch.count(secret) for secret in byte_rows(secrets)] == [1] * 3  # in the freed result


def exchanges(device):
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
        secrets = []
        for rows in [3, 4, 1, 7, 5] * 6:
            public_key, secret_key = KEM.keygen(rows, device=device)
            ciphertext, secret = KEM.encaps(public_key)
            assert torch.equal(KEM.decaps(secret_key, ciphertext), secret)
            secrets += byte_rows(secret)
        return secrets


def test_threads_record_and_replay_at_once(device):
    with counting() as hits, ThreadPoolExecutor(6) as pool:
        secrets = [secret for some in pool.map(exchanges, [device] * 6) for secret in some]
    assert len(hits) > 400
    assert len(set(secrets)) == len(secrets) == 6 * 6 * 20


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_replays_with_seeds_of_its_own():
    secrets = exchanges("cpu")
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        secrets += [secret for some in pool.map(exchanges, ["cpu"] * 2, chunksize=1) for secret in some]
    assert len(set(secrets)) == len(secrets) == 3 * 6 * 20


@pytest.mark.cuda
@pytest.mark.parametrize("rows", [3, 3000])
def test_every_stream_of_a_replay_waits_for_the_callers_and_is_waited_for(rows):
    secret_key = seeded_keys(KEM, rows, device="cuda").secret_key
    ciphertext = seeded("junk", rows, KEM.ciphertext_bytes, device="cuda")
    late = torch.zeros_like(secret_key), torch.zeros_like(ciphertext)
    expected = plainly(lambda: KEM.decaps(secret_key, ciphertext))
    record(lambda: KEM.decaps(*late, check_keys=False))
    torch.cuda.synchronize()

    with counting() as hits, torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        secret = KEM.decaps(late[0].copy_(secret_key), late[1].copy_(ciphertext), check_keys=False)
        late[0].zero_(), late[1].zero_()
        assert torch.equal(secret, expected)
    assert hits


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["ml-kem-768", "x-wing", "ntru-hps-2048-509", "saber", "ctru-prime-653", "lac-128"])
@pytest.mark.parametrize("delay", [0, 500_000])  # cycles, after which all of a replay's streams start at once
def test_no_step_of_a_replay_reads_before_another_has_written(name, delay):
    calls = calls_on(torchkem.get(name), "cuda", "early", 7, None, torch.clone)
    for call in calls:
        expected = plainly(call)
        record(call)
        with counting() as hits:
            for _ in range(100):
                torch.cuda._sleep(delay)
                assert same(in_dirty_memory(call), expected)
        assert len(hits) == 100
    assert any(b"\xff" * 16 in left_in_scratch(functools.partial(in_dirty_memory, call))[1] for call in calls)


GRAPHS = {
    "compile": lambda call: torch.compile(call, backend="aot_eager", fullgraph=True),
    "make_fx": lambda call: make_fx(call)(),
    "pre-dispatch": lambda call: make_fx(call, pre_dispatch=True)(),
    "jit": lambda call: jit().trace(call, (), check_trace=False),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_of_a_recorded_call_draws_its_seed_and_replays_the_rest(device, kind):
    encapsulate = KEM.encapsulator(KEM.keygen(device=device).public_key)

    def secret():
        return encapsulate(4).shared_secret

    record(secret)
    torch._dynamo.reset()
    graph = GRAPHS[kind](secret)
    record(graph)
    with counting() as hits:
        assert all_distinct(*(graph() for _ in range(3)))
    assert len(hits) == 3


def test_the_refusals_hold_for_a_recorded_call(device):
    def draw(*_):
        return KEM.keygen(device=device).secret_key

    record(draw)
    with pytest.raises(RuntimeError, match="under vmap"):
        torch.vmap(draw)(torch.empty(3))
    with pytest.raises(RuntimeError, match="every replay would reuse one key"):
        torch.fx.symbolic_trace(lambda: draw())


@pytest.mark.cuda
def test_a_cuda_graph_of_a_recorded_call_draws_again_and_holds_no_check():
    public_key, _ = KEM.keygen(3, device="cuda")
    record(lambda: (KEM.encaps(public_key), KEM.encaps(public_key, check_keys=False)))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        secret = KEM.encaps(public_key, check_keys=False).shared_secret
        with pytest.raises(RuntimeError, match="check_keys=False"):
            KEM.encaps(public_key)
    assert all_distinct(*((graph.replay(), secret.clone())[1] for _ in range(3)))


@pytest.mark.parametrize("context", [torch.inference_mode, torch.no_grad, lambda: torch.device("cpu")])
def test_calls_are_replayed_in_the_usual_contexts(device, context):
    with context(), counting() as hits:
        public_key, secret_key = KEM.keygen(3, device=device)
        for _ in range(3):
            ciphertext, secret = KEM.encaps(public_key)
            assert torch.equal(KEM.decaps(secret_key, ciphertext), secret)
    assert len(hits) == 2
