"""What only a GPU can show: agreement with the CPU, streams, waiting and memory."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REPRESENTATIVE, all_distinct, cuda_engines, scaled, seeded, seeded_keys

import torchkem
from torchkem.batch import running
from torchkem.kem.registry import find

pytestmark = pytest.mark.cuda
every_scheme = pytest.mark.parametrize("name", torchkem.schemes())


def every_engine_of(names):
    return pytest.mark.parametrize(
        ("name", "engine"), [(name, engine) for name in names for engine in cuda_engines(name)]
    )


every_engine = every_engine_of(REPRESENTATIVE)


@every_scheme
@settings(max_examples=8)
@given(seed=st.integers(), keys=st.integers(1, 70), group=st.sampled_from([1, 2, 16, 37]))
def test_every_engine_agrees_with_the_cpu(name, seed, keys, group):
    keys = scaled(name, keys, keys % 3 + 1)

    def transcript(kem, device):
        public_key, secret_key = seeded_keys(kem, keys, 1, device=device, label=seed)
        sent = kem.encaps(public_key, coins=seeded(seed, keys, group, kem.encaps_coin_bytes, device=device))
        damage = seeded((seed, "damage"), keys, group, kem.ciphertext_bytes, device=device)
        received = sent.ciphertext ^ (damage == 0) * (damage[..., :1] & 1)
        return [result.cpu() for result in (public_key, secret_key, *sent, kem.decaps(secret_key, received))]

    expected = transcript(torchkem.get(name), "cpu")
    for engine in torchkem.get(name).engines("cuda"):
        assert all(map(torch.equal, transcript(torchkem.get(name, engine=engine), "cuda"), expected))


@every_engine
def test_work_is_queued_on_the_current_stream(name, engine):
    kem = torchkem.get(name, engine=engine)
    coins = seeded("coins", 64, kem.keygen_coin_bytes, device="cuda")
    expected, late = kem.keygen(coins=coins), torch.zeros_like(coins)
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a kernel on another stream would run now, and read zeros
        keys = kem.keygen(coins=late.copy_(coins))
        ciphertext, shared_secret = kem.encaps(keys.public_key, check_keys=False)
        received = kem.decaps(keys.secret_key, ciphertext, check_keys=False)
    torch.cuda.synchronize()

    assert all(map(torch.equal, keys, expected))
    assert torch.equal(received, shared_secret)


@every_engine
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_modules_and_unchecked_calls_never_wait(name, engine):
    kem = torchkem.get(name, engine=engine)
    public_key, secret_key = kem.keygen(device="cuda")
    encapsulate, decapsulate = kem.encapsulator(public_key), kem.decapsulator(secret_key)

    torch.cuda.set_sync_debug_mode("error")
    try:
        kem.keygen(4, device="cuda")
        kem.is_valid_public_key(public_key)
        first, second = encapsulate(64), kem.encaps(public_key, 64, check_keys=False)
        received = kem.decaps(secret_key, first.ciphertext, check_keys=False), decapsulate(second.ciphertext)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    assert all(map(torch.equal, received, (first.shared_secret, second.shared_secret)))


def scratch_of(call):
    """The call's results, and the most memory it held beyond them."""
    torch.cuda.reset_peak_memory_stats()
    results = call()
    return results, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


@every_engine_of([*REPRESENTATIVE, "frodokem-1344-shake", "frodo-ii"])
def test_scratch_stays_under_4_gib(name, engine):
    kem = torchkem.get(name, engine=engine)
    rows = 2 * running.slice_rows(find(name, engine), torch.device("cuda")) + 1

    def columns_first(tensor):  # the layout that needs the most copies
        return tensor.T.contiguous().T

    keys, keygen_scratch = scratch_of(lambda: kem.keygen(rows, device="cuda"))
    public_key, secret_key = map(columns_first, keys)
    sent, encaps_scratch = scratch_of(lambda: kem.encaps(public_key))
    ciphertext = columns_first(sent.ciphertext)
    received, decaps_scratch = scratch_of(lambda: kem.decaps(secret_key, ciphertext))

    assert torch.equal(received, sent.shared_secret)
    assert max(keygen_scratch, encaps_scratch, decaps_scratch) < 4 << 30


@pytest.mark.parametrize("name", ["ml-kem-768", "ntru-hps-2048-509"])
def test_batch_past_4_gib(name):
    kem = torchkem.get(name)
    rows = 2**32 // kem.ciphertext_bytes + 17

    public_key, secret_key = kem.keygen(rows, device="cuda")
    ciphertext, shared_secret = kem.encaps(public_key)

    assert torch.equal(kem.decaps(secret_key, ciphertext), shared_secret)
    assert torch.equal(kem.decaps(secret_key[-17:].cpu(), ciphertext[-17:].cpu()), shared_secret[-17:].cpu())
    assert len(shared_secret.view(torch.int64)[:, 0].unique()) == rows
    assert all_distinct(public_key[:: rows // 1000])


def test_a_key_and_its_ciphertext_must_share_a_device():
    kem = torchkem.get("ml-kem-768")
    public_key, secret_key = kem.keygen(device="cuda")
    with pytest.raises(ValueError, match="ciphertext must be on cuda:0, like the key, got cpu"):
        kem.decaps(secret_key, kem.encaps(public_key).ciphertext.cpu())
    with pytest.raises(RuntimeError, match="one device"):
        torchkem.ops.concat([public_key[None], public_key[None].cpu()])


def test_modules_follow_their_parent_between_devices():
    kem = torchkem.get("ntru-hrss-701", engine="tensor_core")
    public_key, secret_key = torchkem.get(kem.name).keygen()
    both = torch.nn.ModuleList([kem.encapsulator(public_key), kem.decapsulator(secret_key)]).cuda()

    ciphertext, shared_secret = both[0](17)

    assert ciphertext.is_cuda
    assert torch.equal(both.cpu().to_empty(device="cuda")[1](ciphertext), shared_secret)
