"""Streamed replies against Oblivious HTTP's examples and a plain reference, and every way to repeat a nonce."""

import copy
import itertools
import multiprocessing
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import hpke as reference
from support import all_distinct, as_bytes, byte_rows, jit, row, seeded, seeded_keys

from torchkem import ops
from torchkem.hpke import ReplyReader, ReplyWriter, Suite, pack, schedule, unpack
from torchkem.ops.replies import REPLY_BYTES

SUITE = Suite("ml-kem-512", aead="aes-256-gcm")
PK, SK = seeded_keys(SUITE.kem)


class Requests:
    """Both sides' contexts of some requests, of which those in `damaged` fail to open."""

    def __init__(self, count, device, suite=SUITE, damaged=()):
        self.suite = suite
        self.sealed, self.client = suite.request(PK.to(device), seeded("records", count, 5, device=device))
        self.sealed[list(damaged), -1] ^= 1
        self.server = suite.accept(SK.to(device), self.sealed).contexts

    def references(self, nonces, **options):
        enc, names = self.sealed[:, :768].cpu(), (self.suite.kem.name, self.suite.kdf, self.suite.aead)
        each = zip(*map(byte_rows, (self.suite.kem.decaps(SK, enc), enc, nonces)), strict=True)
        return [reference.Context(*names, secret, b"").reply(*salt, **options) for secret, *salt in each]


def started(count, device):
    requests = Requests(count, device)
    writer, nonces = requests.server.reply()
    return writer, requests.client.receive(nonces), requests.references(nonces)


def on(device, *lists):
    return [torch.tensor(values, device=device) for values in lists]


OHTTP = {
    "draft-ietf-ohai-chunked-ohttp": (
        "1d4484834ae36102a6ac42a5523454d9",
        "8811eb457e100811c40a0aa71340a1b81d804bb986f736f2f566a7199761a032 bcce7f4cb921309ba5d62edf1769ef09",
        ["01", "40c8", ""],
        [
            "79bf1cc87fa0e2c02de4546945aa3d1e48",
            "b348b5bd4c594c16b6170b07b475845d1f32",
            "ed9d8a796617a5b27265f4d73247f639",
        ],
    ),
    "RFC 9458": (
        "62d87a6ba569ee81014c2641f52bea36",
        "4b28f881333e7c164ffc499ad9796f877f4e1051ee6d31bad19dec96c208b472 c789e7151fcba46158ca84b04464910d",
        ["0140c8"],
        ["86f9013e404feea014e7be4a441f234f857fbd"],
    ),
}


@pytest.mark.kernels
@pytest.mark.parametrize("source", OHTTP)
def test_the_examples_of_oblivious_http(device, source):
    """Their KEM's encapsulation is too short to be hashed, as ours always are, so it is HMAC's key as it stands."""
    secret, salt, plain, expected = OHTTP[source]
    prk = ops.hash_sha2(row(salt.replace(" ", ""), device)[None], [row(secret, device)[None]], 32)
    key, nonce = (schedule.KDFS["hkdf-sha256"].expand(prk, *wanted) for wanted in ((b"key", 16), (b"nonce", 12)))
    table, (chunks, lengths) = key.new_zeros(1, REPLY_BYTES), pack(map(bytes.fromhex, plain), device)
    ops.start_replies(table, None, "aes-128-gcm", key, nonce, key.new_ones(1, dtype=torch.bool))
    ours = reference.Reply("hkdf-sha256", "aes-128-gcm", bytes.fromhex(secret), bytes.fromhex(salt))

    sealed, sizes = ops.seal_replies(table, 0 * lengths, "aes-128-gcm", chunks, lengths, lengths == 0, False)

    assert [one.hex() for one in unpack(sealed, sizes[:, 0])] == expected
    assert [ours.seal(bytes.fromhex(one), not one).hex() for one in plain] == expected


@pytest.mark.kernels
@pytest.mark.parametrize(("kdf", "aead"), list(itertools.product(schedule.KDFS, schedule.AEAD_IDS)))
def test_chunks_are_the_references_and_open(device, kdf, aead):
    requests = Requests(3, device, Suite("ml-kem-512", kdf, aead))
    writer, nonces = requests.server.reply(label=b"ours")
    reader, references = requests.client.receive(nonces, label=b"ours"), requests.references(nonces, label=b"ours")
    assert nonces.shape == (3, requests.suite.reply_nonce_bytes) == (3, reference.key_bytes(aead))

    for step, width in enumerate([1, 4, 2100, 0]):
        assert not reader.finished().any()
        chunks, last = seeded(step, 3, width, device=device), width == 0
        sealed, lengths = writer.seal(chunks, last=last)
        opened = reader.open(sealed, last=last)

        assert unpack(sealed, lengths) == [
            one.seal(text, last) for one, text in zip(references, unpack(chunks), strict=True)
        ]
        assert (unpack(opened.chunks, opened.lengths), opened.ok.tolist()) == (unpack(chunks), [True] * 3)
    assert reader.finished().all()


ROWS = st.lists(st.integers(-1, 4), min_size=3, max_size=3)
CHUNK = st.tuples(
    st.integers(-1, 4), st.sampled_from([0, 1, 1, 5, 5, 20, 20, 20, 21, -1]), st.sampled_from([0, 0, 0, 1])
)
STEP = st.tuples(st.just("seal"), st.lists(CHUNK, min_size=1, max_size=40))


@pytest.mark.kernels
@given(steps=st.lists(STEP | st.tuples(st.sampled_from(["join", "join", "leave"]), ROWS), min_size=4, max_size=12))
def test_rows_join_seal_and_leave_in_any_order(device, steps):
    requests, writer, model = Requests(3, device, damaged=[1]), ReplyWriter(SUITE, 4, device), {}
    for action, values in [("join", [0, 1, 2]), *steps]:
        if action == "join":
            first, _, third = requests.references(writer.join(requests.server, *on(device, values)))
            model |= dict(zip(values, (first, None, third), strict=True))
        elif action == "leave":
            writer.leave(*on(device, values))
            model |= dict.fromkeys(values)
        else:
            (rows, lengths, last), chunks = on(device, *zip(*values, strict=True)), seeded(values, len(values), 20)
            expected = []
            for (place, length, is_last), text in zip(values, byte_rows(chunks), strict=True):
                reply = model.get(place) if 0 <= place < 4 and 0 <= length <= 20 and (length or is_last) else None
                expected.append(reply.seal(text[:length], is_last) if reply else b"")
                if is_last or not 0 <= length <= 20:
                    model[place] = None
            sealed = writer.seal(chunks.to(device), lengths, rows=rows, last=last.bool())
            assert unpack(*sealed) == expected
            assert unpack(sealed.sealed) == [one.ljust(36, b"\0") for one in expected]


def test_one_row_named_by_a_whole_batch_is_numbered_in_order(device):
    (writer, reader, (_, expected)), chunks = started(2, device), seeded("chunks", 70_000, 1, device=device)
    (rows,) = on(device, 1)

    sealed = writer.seal(chunks, rows=rows).sealed

    assert unpack(sealed) == [expected.seal(text) for text in unpack(chunks)]
    assert torch.equal(reader.open(sealed, rows=rows).chunks, chunks)


def test_a_call_that_is_refused_or_converted_takes_no_extra_number(device):
    (writer, _, references), chunks = started(2, device), seeded("chunks", 2, 4, device=device)
    rows, lengths = on(device, [0, 1], [4, 4])
    for wrong in (
        {"last": rows},
        {"lengths": lengths.float()},
        {"lengths": lengths[:, None]},
        {"rows": rows.to("meta")},
    ):
        with pytest.raises((TypeError, ValueError), match="HPKE seal of replies"):
            writer.seal(chunks, **wrong)
    for unusual in ({"rows": rows.int()}, {"lengths": lengths[:1]}, {"lengths": lengths[0].byte()}, {"rows": rows}):
        expected = [one.seal(text) for one, text in zip(references, unpack(chunks), strict=True)]
        assert unpack(*writer.seal(chunks.T.contiguous().T, **unusual)) == expected


def test_more_rows_than_a_gpu_has_warps_for(device):
    writer, _, references = started(5000, device)
    rows, chunks = (torch.arange(8000) * 7919 % 5000).to(device), seeded("chunks", 8000, 3, device=device)
    expected = [references[place].seal(text) for place, text in zip(rows.tolist(), unpack(chunks), strict=True)]
    assert unpack(*writer.seal(chunks, rows=rows)) == expected


def test_a_replayed_request_gets_another_key(device):
    sealed = Requests(1, device).sealed.expand(3, -1)
    contexts = [SUITE.accept(SK.to(device), sealed).contexts for _ in range(2)]
    replies = [one.reply() for one in contexts * 2]
    assert all_distinct(*(nonces for _, nonces in replies))
    assert all_distinct(*(writer.seal(sealed[:, :16]).sealed for writer, _ in replies))


def test_a_request_that_failed_gets_no_reply(device):
    requests = Requests(3, device, damaged=[1])
    writer, nonces = requests.server.reply()
    for last in (False, True):
        sealed, lengths = writer.seal(seeded("chunks", 3, 4, device=device), last=last)
        assert (lengths.tolist(), sealed.any(1).tolist()) == ([20, 0, 20], [True, False, True])
    assert nonces.any(1).tolist() == [True, False, True]


def test_contexts_keep_nothing_that_the_caller_can_change(device):
    for _ in range(3):  # the later calls are replayed
        requests = Requests(1, device)
        requests.sealed.zero_()
        writer, nonces = requests.server.reply()
        assert requests.client.receive(nonces).open(*writer.seal(nonces)).ok.all()


# What arrives of chunks 0 to 3, as (chunk, whether it is said to be last), and how many of those open.
FAULTS = {
    "none": ([(0, False), (1, False), (2, False), (3, True)], 4),
    "dropped": ([(0, False), (2, False), (3, True)], 1),
    "reordered": ([(1, False), (0, False), (2, False), (3, True)], 0),
    "repeated": ([(0, False), (0, False), (1, False), (2, False), (3, True)], 1),
    "cut off": ([(0, False), (1, False), (2, False)], 3),
    "cut off and marked": ([(0, False), (1, False), (2, True)], 2),
    "unmarked": ([(0, False), (1, False), (2, False), (3, False)], 3),
    "extended": ([(0, False), (1, False), (2, False), (3, True), (3, True)], 4),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_client_notices_a_chunk_that_is(device, fault):
    (arrivals, good), chunks = FAULTS[fault], seeded("chunks", 4, 6, device=device)
    writer, reader, _ = started(3, device)
    marks = torch.arange(4, device=device) == 3
    first, second, third = (writer.seal(chunks, rows=place, last=marks).sealed for place in on(device, 0, 1, 2))
    order, said = on(device, *zip(*arrivals, strict=True))

    singly = [reader.open(first[i], rows=on(device, 0)[0], last=last) for i, last in arrivals]
    at_once = reader.open(second[order], rows=on(device, 1)[0], last=said)
    reader.open(third, rows=on(device, 2)[0], last=marks)

    assert [bool(one.ok) for one in singly] == [i < good for i in range(len(arrivals))]
    assert [as_bytes(one.chunks) for one in singly] == unpack(chunks[:good]) + [bytes(6)] * (len(arrivals) - good)
    assert torch.equal(at_once.chunks, chunks[order] * (good == len(arrivals)))
    assert at_once.ok.tolist() == at_once.lengths.bool().tolist() == [good == len(arrivals)] * len(arrivals)
    assert reader.finished().tolist() == [fault == "none", fault == "none", True]


def test_no_chunk_leaves_a_reply_open_and_an_empty_one_that_is_not_last_breaks_it(device):
    _, reader, references = started(4, device)
    sealed, lengths = pack([b"", references[1].seal(b""), references[2].seal(b"a"), b"short"], device)
    assert reader.open(sealed, lengths).ok.tolist() == [False, False, True, False]
    assert reader.open(*pack([one.seal(b"", True) for one in references], device), last=True).ok.tolist() == [
        True,
        False,
        True,
        False,
    ]


def test_a_row_that_stays_in_the_batch_after_its_end_stays_finished(device):
    writer, reader, _ = started(3, device)
    for step in range(3):
        done = torch.arange(3, device=device) <= step
        opened = reader.open(*writer.seal(seeded(step, 3, 4, device=device), last=done), last=done)
        assert opened.ok.tolist() == [place >= step for place in range(3)]
        assert torch.equal(reader.finished(), done)


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_any_batch_shape_in_and_out_of_inference_mode(device, batch):
    chunks = seeded("chunks", *batch, 4, device=device)
    with torch.inference_mode():
        sealed, ours = SUITE.request(PK.to(device), chunks)
        writer, nonces = SUITE.accept(SK.to(device), sealed).contexts.reply()
        reader = ours.receive(nonces)
    opened = reader.open(*writer.seal(chunks))
    assert torch.equal(opened.chunks, chunks)
    assert torch.equal(opened.ok, torch.ones(batch, dtype=torch.bool, device=device))


def test_nothing_is_copied_or_pickled_or_shows_a_key():
    requests, (writer, reader, _) = Requests(2, "cpu"), started(2, "cpu")
    for one, way in itertools.product(
        (requests.client, requests.server, writer, reader), (copy.copy, copy.deepcopy, pickle.dumps)
    ):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            way(one)
    assert repr(requests.server) == "<ServerContexts [2] of ml-kem-512 hkdf-sha256 aes-256-gcm on cpu>"
    assert repr(writer) == "<ReplyWriter of 2 rows of ml-kem-512 hkdf-sha256 aes-256-gcm on cpu>"
    assert (
        repr(reader.open(PK[None, :20].expand(2, -1)))
        == "OpenedChunks(chunks=uint8 [2, 4], lengths=int64 [2], ok=bool [2])"
    )


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, first, second):
        return self.function(first, second)


def two_steps(writer):
    """The same chunks twice, after a step whose result is dropped."""
    return Calling(lambda chunks, rows: torch.cat([writer.seal(chunks, rows=rows).sealed for _ in range(3)][1:]))


def as_cuda_graph(function, *inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*inputs)
    return lambda *_: (graph.replay(), result.clone())[1]


def compiled(**options):
    return lambda function, *_: torch.compile(function, fullgraph=True, **options)


GRAPHS = {
    "inductor": compiled(dynamic=True),
    "aot_eager": compiled(backend="aot_eager"),
    "export": lambda module, *inputs: torch.export.export(module, inputs).module(),
    "jit": lambda module, *inputs: jit().freeze(jit().trace(module.eval(), inputs, check_trace=False)),
    "reduce-overhead": compiled(mode="reduce-overhead"),
    "cuda graph": as_cuda_graph,
}


def graph_of(kind, device, function, *inputs):
    if device == "cpu" and kind in ("reduce-overhead", "cuda graph"):
        pytest.skip("needs a GPU")
    torch._dynamo.reset()
    return GRAPHS[kind](function, *inputs)


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_and_its_copy_and_eager_code_share_one_count(device, kind):
    requests, chunks, (rows,) = Requests(3, device), seeded("chunks", 3, 4, device=device), on(device, [2, 0, 2])
    module = two_steps(writer := ReplyWriter(SUITE, 3, device))
    graph = graph_of(kind, device, module, chunks, rows)
    references = requests.references(writer.join(requests.server))

    for call in (graph, graph, module, graph, copy.deepcopy(graph) if kind == "export" else graph, graph):
        expected = [references[i].seal(text) for i, text in list(zip((2, 0, 2), unpack(chunks), strict=True)) * 3]
        assert unpack(call(chunks, rows)) == expected[3:]


@pytest.mark.parametrize("kind", ["inductor", "export", "reduce-overhead", "cuda graph"])
def test_a_graph_that_accepts_joins_seals_and_leaves_draws_new_nonces(device, kind):
    requests, writer, secret_key = Requests(2, device), ReplyWriter(SUITE, 5, device), SK.to(device)

    def serve(sealed, rows):
        records, _, contexts = SUITE.accept(secret_key, sealed)
        nonces, first = writer.join(contexts, rows), writer.seal(records, rows=rows).sealed
        writer.leave(rows)
        return torch.cat([nonces, first, writer.seal(records, rows=rows).sealed, contexts.export(b"", 8)], dim=1)

    inputs = requests.sealed, *on(device, [4, 1])
    serve(*inputs)
    graph = graph_of(kind, device, Calling(serve), *inputs)
    runs = [graph(*inputs).clone().split([32, 21, 21, 8], dim=1) for _ in range(4)]

    assert all_distinct(*(nonces for nonces, *_ in runs))
    for nonces, first, second, exported in runs:
        assert torch.equal(requests.client.receive(nonces).open(first).chunks, seeded("records", 2, 5, device=device))
        assert not second.any()
        assert torch.equal(exported, requests.client.export(b"", 8))


def test_a_compiled_function_may_make_its_writer_at_a_graph_break(device):
    torch._dynamo.reset()
    requests, secret_key = Requests(2, device), SK.to(device)

    @torch.compile(backend="aot_eager")
    def serve(sealed):
        records, _, contexts = SUITE.accept(secret_key, sealed)
        writer, nonces = contexts.reply()
        return nonces, writer.seal(records).sealed, writer.seal(records, last=True).sealed

    for nonces, *chunks in (serve(requests.sealed) for _ in range(3)):
        pairs = zip(requests.references(nonces), unpack(seeded("records", 2, 5)), strict=True)
        assert unpack(torch.cat(chunks, dim=1)) == [one.seal(text) + one.seal(text, True) for one, text in pairs]


def test_one_compiled_client_serves_many_readers(device):
    torch._dynamo.reset()
    public_key, chunks = PK.to(device), seeded("chunks", 2, 4, device=device)
    request = torch.compile(lambda records: SUITE.request(public_key, records), fullgraph=True, backend="aot_eager")
    step = torch.compile(lambda reader, sealed: reader.open(sealed).chunks, fullgraph=True, backend="aot_eager")
    for _ in range(torch._dynamo.config.recompile_limit + 2):
        sealed, contexts = request(chunks)
        writer, nonces = SUITE.accept(SK.to(device), sealed).contexts.reply()
        assert torch.equal(step(contexts.receive(nonces), writer.seal(chunks).sealed), chunks)


def test_a_forked_child_cannot_continue_a_reply_but_can_start_one():
    requests, chunks, context = Requests(1, "cpu"), seeded("chunks", 1, 4), multiprocessing.get_context("fork")
    writer, nonces = requests.server.reply()
    graph = torch.export.export(two_steps(writer), (chunks, *on("cpu", [0]))).module()

    def child(results):
        for call in (lambda: writer.seal(chunks), lambda: graph(chunks, *on("cpu", [0]))):
            with pytest.raises(RuntimeError, match="another process"):
                call()
        results.put(as_bytes(requests.server.reply()[1]))

    process = context.Process(target=child, args=(results := context.SimpleQueue(),))
    process.start()
    process.join()

    assert process.exitcode == 0
    assert results.get() not in (as_bytes(nonces), as_bytes(requests.server.reply()[1]))
    assert unpack(*writer.seal(chunks)) == [requests.references(nonces)[0].seal(as_bytes(chunks))]


def test_threads_and_cuda_streams_never_share_a_number(device):
    (writer, _, (expected,)), chunks = started(1, device), torch.zeros(500, 1, dtype=torch.uint8, device=device)
    (rows,) = on(device, 0)

    def steps(_):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return [one for chunks in [writer.seal(chunks, rows=rows) for _ in range(5)] for one in unpack(*chunks)]

    with ThreadPoolExecutor(4) as pool:
        sealed = [one for part in pool.map(steps, range(4)) for one in part]
    assert sorted(sealed) == sorted(expected.seal(b"\0") for _ in range(10_000))


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_call_waits_for_the_gpu():
    public_key, secret_key, chunks = PK.cuda(), SK.cuda(), seeded("chunks", 2, 4, device="cuda")
    rows, lengths, last = on("cuda", [2, 0], [4, 1], [True, False])
    torch.cuda.set_sync_debug_mode("error")
    try:
        writer, reader = ReplyWriter(SUITE, 3, "cuda"), ReplyReader(SUITE, 3, "cuda")
        sealed, ours = SUITE.request(public_key, chunks, check_keys=False)
        theirs = SUITE.accept(secret_key, sealed).contexts
        theirs.export(b"label", 70)
        reader.join(ours, writer.join(theirs, rows), rows)
        opened = reader.open(*writer.seal(chunks, lengths, rows=rows, last=last), rows=rows, last=last)
        writer.leave(rows)
        finished = reader.finished()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (opened.lengths.tolist(), finished.tolist()) == ([4, 1], [False, False, True])


TWO, WRITER, CHUNKS = Requests(2, "cpu"), ReplyWriter(SUITE, 3), seeded("chunks", 3, 4)
ERRORS = [
    (lambda: ReplyWriter("x-wing", 3), TypeError, "suite must be a torchkem.hpke.Suite, got str"),
    (lambda: ReplyWriter(SUITE, -1), ValueError, "capacity must lie in [0, 16777216], got -1"),
    (lambda: ReplyReader(SUITE, 1, "meta"), ValueError, "the device must be cpu or cuda"),
    (lambda: TWO.server.reply(label="text"), TypeError, "label must be bytes, got str"),
    (lambda: WRITER.join(TWO.client), TypeError, "contexts must come from `accept`, got ClientContexts"),
    (lambda: ReplyWriter(Suite(), 2).join(TWO.server), ValueError, "must be of x-wing hkdf-sha256 chacha20-poly1305"),
    (lambda: WRITER.join(TWO.server), ValueError, "without `rows`, the batch must have all 3 rows, got [2]"),
    (
        lambda: WRITER.join(TWO.server, torch.tensor(1)),
        ValueError,
        "rows must have the contexts' batch shape, [2], got []",
    ),
    (lambda: TWO.client.receive(None), TypeError, "nonces must be uint8 [batch, 32], got NoneType"),
    (lambda: TWO.client.receive(seeded("n", 1, 32)), ValueError, "nonces must have the contexts' batch shape"),
    (lambda: WRITER.seal(CHUNKS.long()), TypeError, "chunks must be uint8 [batch, bytes], got int64 [3, 4]"),
    (lambda: WRITER.seal(CHUNKS.to("meta")), ValueError, "the chunks must be on cpu"),
    (lambda: WRITER.seal(CHUNKS, rows=[0, 1, 2]), TypeError, "rows must be an integer tensor"),
    (lambda: WRITER.seal(CHUNKS, rows=CHUNKS[:, 0] > 0), TypeError, "for each row, got bool [3]"),
    (lambda: WRITER.seal(CHUNKS, last=1), TypeError, "last must be a bool tensor"),
    (lambda: WRITER.seal(CHUNKS, CHUNKS[:, :1]), ValueError, "lengths must be an integer tensor"),
    (lambda: WRITER.seal(CHUNKS[:2]), ValueError, "the batch must have all 3 rows, got [2]"),
    (lambda: WRITER.seal(b"text"), TypeError, "chunks must be uint8 [batch, bytes], got bytes"),
    (lambda: WRITER.seal(CHUNKS[:, :1].expand(3, 2**24 - 15)), ValueError, "at most 16777200 bytes"),
    (lambda: WRITER.leave(2), TypeError, "HPKE leave: rows must be an integer tensor"),
]


@pytest.mark.parametrize(("call", "kind", "words"), ERRORS, ids=[words for *_, words in ERRORS])
def test_errors(call, kind, words):
    with pytest.raises(kind, match=re.escape(words)):
        call()
