"""The calls of `torchkem.dsa`: their bytes, shapes and errors."""

import copy
import pickle
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import ml_dsa as reference
from reference.bits import pack as pack_fields
from support import as_bytes, misaligned, row, seeded, seeded_ints, seeded_keys

import torchkem
from torchkem import InvalidKeyError, ops
from torchkem.batch import running
from torchkem.hpke import pack

every_set = pytest.mark.parametrize("dsa", list(map(torchkem.dsa.get, reference.SETS)), ids=reference.SETS)
DSA = torchkem.dsa.get("ml-dsa-44")
labels = st.integers(0, 1 << 30)


def damaged(signatures, label):
    """Every other row has one bit flipped. One in four of those is among the hints."""
    count, size = signatures.shape
    places = seeded_ints(label, 0, 8 * size, count)
    places[1::8] = 8 * size - 1 - places[1::8] % 400
    flips = torch.zeros(count, size, dtype=torch.uint8)
    for i in range(1, count, 2):
        flips[i, places[i] // 8] = 1 << places[i] % 8
    return signatures ^ flips.to(signatures.device)


@every_set
@given(
    label=labels, messages=st.lists(st.binary(max_size=300), min_size=1, max_size=3), context=st.binary(max_size=255)
)
def test_each_set_matches_the_plain_reference(dsa, device, label, messages, context):
    plain, (padded, lengths) = reference.SETS[dsa.name], pack(messages, device)
    seeds, coins = (seeded((label, use), len(messages), 32, device=device) for use in ("seeds", "coins"))
    public_key, secret_key = dsa.keygen(coins=seeds)
    signatures = dsa.sign(secret_key, padded, lengths, context, coins)
    sent = damaged(signatures, label)
    verdicts = dsa.verify(public_key, padded, sent, lengths, context)

    for i, message in enumerate(messages):
        pk, sk = plain.keygen(as_bytes(seeds[i]))
        mu = reference.mu_of(sk[64:128], message, context)
        assert (as_bytes(public_key[i]), as_bytes(secret_key[i])) == (pk, sk)
        assert as_bytes(signatures[i]) == plain.sign(sk, mu, as_bytes(coins[i]))
        assert verdicts[i] == plain.verify(pk, mu, as_bytes(sent[i])) == (i % 2 == 0)


def whole_run(dsa, label, keys, each, width, device):
    public_key, secret_key = seeded_keys(dsa, keys, 1, device=device, label=label)
    messages, coins = (seeded((label, size), keys, each, size, device=device) for size in (width, 32))
    lengths = torch.from_numpy(seeded_ints(label, 0, width + 1, keys, each)).to(device)
    signatures = dsa.sign(secret_key, messages, lengths, b"run", coins)
    sent = damaged(signatures.flatten(0, 1), label).view_as(signatures)
    return [
        one.cpu()
        for one in (public_key, secret_key, signatures, dsa.verify(public_key, messages, sent, lengths, b"run"))
    ]


@pytest.mark.cuda
@every_set
@given(label=labels, keys=st.integers(1, 70), each=st.integers(1, 40), width=st.integers(0, 300))
def test_the_gpu_gives_what_the_cpu_gives(dsa, label, keys, each, width):
    on_cpu, on_gpu = (whole_run(dsa, label, keys, each, width, device) for device in ("cpu", "cuda"))
    assert all(map(torch.equal, on_cpu, on_gpu))
    assert on_gpu[-1].flatten().tolist() == [i % 2 == 0 for i in range(keys * each)]


@pytest.mark.cuda
@every_set
@pytest.mark.parametrize(("keys", "each"), [(30_001, 1), (3, 20_011)])
def test_so_does_a_batch_in_which_blocks_claim_more_rows(dsa, keys, each):
    on_cpu, on_gpu = (whole_run(dsa, "large", keys, each, 8, device) for device in ("cpu", "cuda"))
    assert all(map(torch.equal, on_cpu, on_gpu))


@pytest.mark.kernels
@every_set
@pytest.mark.parametrize("count", [0, 1, 2, 7, 33])
def test_a_row_does_not_depend_on_its_batch_or_its_address(dsa, device, count):
    public_key, secret_key = seeded_keys(dsa, 40, device=device)
    messages, coins = seeded("messages", 40, 13, device=device), seeded("coins", 40, 32, device=device)
    signatures = dsa.sign(secret_key, messages, coins=coins)

    sk, pk, m, rnd, sent = (misaligned(one[:count]) for one in (secret_key, public_key, messages, coins, signatures))

    assert torch.equal(dsa.sign(sk, m, coins=rnd), sent)
    assert dsa.verify(pk, m, sent).tolist() == [True] * count


@pytest.mark.parametrize("slice_rows", [None, 5])
@pytest.mark.parametrize("keys", [(), (1,), (4,), (3, 1), (3, 4)], ids=str)
@pytest.mark.parametrize("texts", [(), (3, 1), (3, 4)], ids=str)
def test_broadcasting_and_slices(device, monkeypatch, keys, texts, slice_rows):
    public_key, secret_key = seeded_keys(DSA, *keys, device=device)
    messages, coins = seeded("messages", *texts, 9, device=device), seeded("coins", 3, 4, 32, device=device)
    lengths = torch.arange(4, dtype=torch.int32, device=device) + 6
    whole = [one.expand(3, 4, -1).flatten(0, 1) for one in (secret_key, messages, lengths[:, None], coins)]
    expected = torch.stack([DSA.sign(sk, m[:length], coins=rnd) for sk, m, length, rnd in zip(*whole, strict=True)])
    if slice_rows:
        monkeypatch.setattr(running, "slice_rows", lambda *_: slice_rows)

    signatures = DSA.sign(secret_key, messages, lengths, coins=coins)

    assert signatures.shape == (3, 4, 2420) and torch.equal(signatures.flatten(0, 1), expected)
    assert torch.equal(DSA.signer(secret_key)(messages, lengths, coins=coins), signatures)
    signatures[1, 2, 5] ^= 1
    for verdicts in (
        DSA.verify(public_key, messages, signatures, lengths),
        DSA.verifier(public_key)(messages, signatures, lengths),
    ):
        assert verdicts.dtype is torch.bool and (~verdicts).nonzero().tolist() == [[1, 2]]


def test_no_messages_and_no_keys(device):
    public_key, secret_key = seeded_keys(DSA, 1, device=device)
    none, one = (seeded("messages", count, 5, device=device) for count in (0, 1))
    for keys, messages in ((1, none), (0, one), (0, none)):
        lengths = torch.zeros(0, dtype=torch.int64, device=device)
        signatures = DSA.sign(secret_key[:keys], messages, lengths)
        assert signatures.shape == DSA.signer(secret_key[:keys])(messages).shape == (0, 2420)
        assert DSA.verify(public_key[:keys], messages, signatures, lengths).shape == (0,)
        assert DSA.verifier(public_key[:keys])(messages, signatures).shape == (0,)


@every_set
def test_junk_and_other_arguments_are_false_for_their_rows_alone(dsa, device):
    public_key, secret_key = seeded_keys(dsa, 9, device=device)
    messages, lengths = seeded("messages", 9, 20, device=device), torch.full((9,), 20, device=device)
    lengths[6] = 0
    signatures = dsa.sign(secret_key, messages, lengths, b"one")
    signatures[0], signatures[1], signatures[2] = 0, 255, seeded("junk", dsa.signature_bytes, device=device)
    public_key[3, -1] ^= 1
    messages[4, -1] ^= 1
    lengths[5:8] = torch.tensor([21, -1, 19])

    assert dsa.verify(public_key, messages, signatures, lengths, b"one").tolist() == [False] * 8 + [True]
    assert not dsa.verify(public_key, messages, signatures, lengths, b"two").any()


def test_a_message_of_64_bytes_is_not_taken_for_mu(device):
    public_key, secret_key = seeded_keys(DSA, device=device)
    message = seeded("message", 64, device=device)
    mu = row(reference.mu_of(as_bytes(secret_key[64:128]), as_bytes(message)), device)
    for _ in range(3):  # a replay must tell them apart too
        assert DSA.verify(public_key, message, DSA.sign_mu(secret_key, mu))
        assert DSA.verify_mu(public_key, mu, DSA.sign(secret_key, message))
        assert not DSA.verify_mu(public_key, message, DSA.sign(secret_key, message))


def test_replays_follow_their_inputs_contexts_and_rows(device, monkeypatch):
    def results():
        for turn, count in enumerate([5, 5, 5, 8, 6, 5, 7, 8]):
            public_key, secret_key = seeded_keys(DSA, count, device=device, label=turn)
            messages, coins = (seeded((turn, size), count, size, device=device) for size in (10, 32))
            for context in (b"a", b"b", bytearray(b"c")):
                for lengths in (None, torch.arange(count, device=device)):
                    yield (signatures := DSA.sign(secret_key, messages, lengths, context, coins))
                    yield DSA.verify(public_key, messages, damaged(signatures, turn), lengths, context)

    plainly = list(results())
    monkeypatch.setattr(torchkem.batch.replay, "ENABLED", True)
    assert all(map(torch.equal, plainly, results()))

    sign_loop, count = ops.dsa_sign_loop, []
    monkeypatch.setattr(ops, "dsa_sign_loop", lambda *operands: count.append(1) or sign_loop(*operands))
    assert all(map(torch.equal, plainly, results())) and count == []


def test_a_signature_that_changes_during_the_call_is_judged_as_it_was(device, monkeypatch):
    """With one c~ for the challenge and another for the comparison, anyone could forge."""
    public_key, secret_key = seeded_keys(DSA, 1, device=device)
    mu = seeded("mu", 1, 64, device=device)
    forged, recover = DSA.sign_mu(secret_key, mu ^ 1), ops.dsa_recover

    def recover_and_swap(*operands):
        w1, well_formed = recover(*operands)
        forged[:, :32] = ops.shake256(mu, w1, size=32)
        return w1, well_formed

    monkeypatch.setattr(ops, "dsa_recover", recover_and_swap)
    assert not DSA.verify_mu(public_key, mu, forged)


def hopeless_key(device):
    """Its t0 is so large that few attempts have few enough hints. For row 2 of the tests below, none does."""
    t0 = pack_fields(seeded_ints("t0", 0, 2, 1024) * 8191, 13)
    return torch.cat([seeded_keys(DSA, device=device).secret_key[: -len(t0)], row(t0, device)])


@pytest.mark.kernels
def test_a_key_that_cannot_sign_is_an_error_and_no_endless_loop(device):
    secret_key = seeded_keys(DSA, 4, device=device).secret_key
    messages, coins = seeded("messages", 4, 5, device=device), seeded("coins", 4, 32, device=device)
    for _ in range(3):  # so that the next call is a replay
        expected = DSA.sign(secret_key, messages, coins=coins)
    secret_key[2] = hopeless_key(device)

    with pytest.raises(InvalidKeyError, match="ML-DSA-44 sign: secret_key is malformed in row 2"):
        DSA.sign(secret_key, messages, coins=coins)

    mu = ops.shake256(secret_key[:, 64:128], ops.constant(bytes(2), messages), messages, size=64)
    signatures, done = DSA._scheme.sign(DSA._scheme.prepare_secret_key(secret_key), mu, coins)
    expected[2] = 0
    assert done.flatten().tolist() == [True, True, False, True] and torch.equal(signatures, expected)


@pytest.mark.cuda
def test_both_devices_give_up_after_the_same_attempts():
    """Some rows pass late in their 1,024 attempts, and the others never."""
    scheme, found = DSA._scheme, []
    for device in ("cpu", "cuda"):
        mu, coins = seeded("mu", 100, 64, device=device), seeded("coins", 100, 32, device=device)
        found.append(
            [one.cpu() for one in scheme.sign(scheme.prepare_secret_key(hopeless_key(device)[None]), mu, coins)]
        )
    assert all(map(torch.equal, *found)) and 10 < found[0][1].sum() < 90


@pytest.mark.cuda
def test_a_graph_follows_its_inputs_and_gives_zeros_where_a_call_would_raise():
    public_key, secret_key = seeded_keys(DSA, 4, device="cuda")
    messages, coins = seeded("messages", 4, 5, device="cuda"), seeded("coins", 4, 32, device="cuda")
    lengths, graph = torch.full((4,), 5, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        signatures = DSA.sign(secret_key, messages, lengths, coins=coins)
        verdicts = DSA.verify(public_key, messages, signatures, lengths)

    lengths[0] = 2
    expected = DSA.sign(secret_key, messages, lengths, coins=coins)
    lengths[1], secret_key[2], expected[1:3] = 6, hopeless_key("cuda"), 0
    for _ in range(2):
        graph.replay()
        assert torch.equal(signatures, expected) and verdicts.tolist() == [True, False, False, True]


@every_set
@pytest.mark.parametrize("place", [0, 64, 128, -1], ids=["rho", "tr", "s1", "t0"])
def test_a_signer_checks_its_key(dsa, device, place):
    secret_key = seeded_keys(dsa, 3, device=device).secret_key
    secret_key[1, place] ^= 1
    with pytest.raises(InvalidKeyError, match=f"{dsa.name.upper()} signer: secret_key is invalid in row 1"):
        dsa.signer(secret_key)


def test_modules_keep_their_own_key_and_only_a_verifier_pickles(device):
    public_key, secret_key = seeded_keys(DSA)
    signer, verifier = (module.to(device).half() for module in (DSA.signer(secret_key), DSA.verifier(public_key)))
    public_key.zero_(), secret_key.zero_()
    messages = seeded("messages", 3, 5, device=device)

    assert pickle.loads(pickle.dumps(verifier))(messages, copy.deepcopy(signer)(messages)).all()
    assert signer.state_dict() == verifier.state_dict() == {}
    assert pickle.loads(pickle.dumps(DSA)).name == DSA.name
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(signer)


def test_one_compiled_graph_serves_every_batch_size(device):
    public_key, secret_key = seeded_keys(DSA, device=device)
    sign, verify = DSA.signer(secret_key), DSA.verifier(public_key)

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def both(messages, lengths):
        signatures = DSA.sign(secret_key, messages, lengths, b"graph")
        return verify(messages, signatures, lengths, b"graph") & DSA.verify(public_key, messages, sign(messages))

    torch._dynamo.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        for count in (*range(2, 12), 70):
            verdicts = both(seeded("messages", count, 99, device=device), torch.arange(count, device=device))
            assert verdicts.tolist() == [True] * count


def test_names_and_sizes():
    assert repr(torchkem.dsa.get("ML_DSA_65")) == "torchkem.dsa.get('ml-dsa-65')"
    sizes = [
        (one.public_key_bytes, one.secret_key_bytes, one.signature_bytes)
        for one in map(torchkem.dsa.get, reference.SETS)
    ]
    assert sizes == [(1312, 2560, 2420), (1952, 4032, 3309), (2592, 4896, 4627)]
    assert not any("dsa" in name for name in torchkem.schemes())
    assert repr(seeded_keys(DSA, 2)) == "KeyPair(public_key=uint8 [2, 1312], secret_key=uint8 [2, 2560])"


def test_errors_say_what_was_wanted_and_what_came():
    pk, sk = seeded_keys(DSA)
    m, sig = seeded("messages", 3, 5), seeded("junk", 3, 2420)
    for error, words, call in [
        (ValueError, "no signature scheme 'ml-kem-768'; choose from ml-dsa-44", lambda: torchkem.dsa.get("ml-kem-768")),
        (
            ValueError,
            "signature must be uint8 [batch, 2420], got uint8 [3, 2419]",
            lambda: DSA.verify(pk, m, sig[:, 1:]),
        ),
        (ValueError, "the length of an ML-DSA-65 signature", lambda: DSA.verify(pk, m, seeded("junk", 3309))),
        (ValueError, "the length of a secret key; check the order", lambda: DSA.verify(sk, m, sig)),
        (ValueError, "the length of a public key; check the order", lambda: DSA.signer(pk)),
        (ValueError, "expand it with keygen(coins=seed)", lambda: DSA.sign(sk[:32], m)),
        (ValueError, "mu must be uint8 [batch, 64], got uint8 [3, 5]", lambda: DSA.sign_mu(sk, m)),
        (ValueError, "coins must be uint8 [batch, 32], got uint8 [3, 5]", lambda: DSA.sign(sk, m, coins=m)),
        (ValueError, "Coins never broadcast", lambda: DSA.sign(sk, m, coins=sk[:32])),
        (ValueError, "context may be at most 255 bytes, got 256", lambda: DSA.sign(sk, m, context=bytes(256))),
        (ValueError, "context may be at most 255 bytes", lambda: DSA.verifier(pk)(m, sig, context=bytes(256))),
        (ValueError, "and of the signatures, [2], must broadcast", lambda: DSA.verify(pk, m, sig[:2])),
        (ValueError, "[0, 5], the width of messages, got 6 in row 2", lambda: DSA.sign(sk, m, torch.arange(4, 7))),
        (ValueError, "a value for each row of [3], got int64 [3, 1]", lambda: DSA.verify(pk, m, sig, m[:, :1].long())),
        (ValueError, "use sign_mu", lambda: DSA.sign(sk, m[0, :1].expand((1 << 24) + 1))),
        (ValueError, "messages must be on cpu, like the key", lambda: DSA.sign(sk, m.to("meta"))),
        (TypeError, "context must be bytes, got str", lambda: DSA.sign(sk, m, context="text")),
        (TypeError, "context must be bytes, got NoneType", lambda: DSA.verify(pk, m, sig, context=None)),
        (TypeError, "messages must be uint8 [batch, bytes], got bytes", lambda: DSA.sign(sk, b"text")),
        (TypeError, "got float32 [3, 5]", lambda: DSA.verify(pk, m.float(), sig)),
        (TypeError, "signature must be uint8", lambda: DSA.verify(pk, m, None)),
        (TypeError, "lengths must be an integer tensor", lambda: DSA.sign(sk, m, [1, 2, 3])),
    ]:
        for _ in range(3):
            with pytest.raises(error, match=re.escape(words)):
                call()
