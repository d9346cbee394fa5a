"""Every key mode, batch size, layout, stream and thread gives what a key per row gives."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import REPRESENTATIVE, all_distinct, misaligned, scaled, seeded, seeded_keys

import torchkem
from torchkem.batch import running

SCHEMES = REPRESENTATIVE

# The batch shapes of the keys and of the results.
KEY_MODES = [
    ((), ()),
    ((), (17,)),
    ((1,), (40,)),
    ((3, 1), (3, 16)),
    ((2, 1), (2, 33)),
    ((4,), (3, 4)),
    ((2, 1, 3), (2, 2, 4, 3)),
]


def flat(tensor, batch):
    return tensor.expand(*batch, -1).reshape(-1, tensor.shape[-1]).contiguous()


@pytest.mark.parametrize(("keys", "batch"), KEY_MODES, ids=str)
@pytest.mark.parametrize("slice_rows", [None, 7])
def test_key_modes(kem, device, monkeypatch, keys, batch, slice_rows):
    public_key, secret_key = seeded_keys(kem, *keys, device=device)
    coins = seeded("coins", *batch, kem.encaps_coin_bytes, device=device)
    ciphertext, shared_secret = (
        x.view(*batch, -1) for x in kem.encaps(flat(public_key, batch), coins=flat(coins, batch))
    )
    if slice_rows:
        monkeypatch.setattr(running, "slice_rows", lambda *_: slice_rows)

    assert all(map(torch.equal, seeded_keys(kem, *keys, device=device), (public_key, secret_key)))
    for public, secret in [(public_key, secret_key), (public_key.expand(*batch, -1), secret_key.expand(*batch, -1))]:
        for results in (kem.encaps(public, coins=coins), kem.encapsulator(public)(coins=coins)):
            assert all(map(torch.equal, results, (ciphertext, shared_secret)))
            assert all(result.is_contiguous() for result in results)
        assert torch.equal(kem.decaps(secret, ciphertext), shared_secret)
        assert torch.equal(kem.decapsulator(secret)(ciphertext), shared_secret)


def test_ciphertexts_broadcast_too(kem, device):
    public_key, secret_key = seeded_keys(kem, 3, device=device)
    ciphertext, shared_secret = kem.encaps(public_key)

    every_pair = kem.decaps(secret_key[:, None], ciphertext)

    assert torch.equal(every_pair.diagonal().T, shared_secret)
    assert torch.equal(kem.decaps(secret_key, ciphertext[1]), every_pair[:, 1])
    assert all_distinct(every_pair)


@pytest.mark.parametrize("batch", [(0,), (3, 0), (0, 3), (1,), (17,)], ids=str)
def test_batch_sizes(kem, device, batch):
    public_key, secret_key = kem.keygen(batch, device=device)
    one_public, one_secret = kem.keygen(device=device)

    for public, secret in [(public_key, secret_key), (one_public, one_secret)]:
        ciphertext, shared_secret = kem.encaps(public, batch)
        assert ciphertext.shape == (*batch, kem.ciphertext_bytes)
        assert shared_secret.shape == (*batch, kem.shared_secret_bytes)
        assert torch.equal(kem.decaps(secret, ciphertext), shared_secret)
        assert torch.equal(kem.decapsulator(secret)(ciphertext), shared_secret)
    assert kem.is_valid_public_key(public_key).shape == batch


@pytest.mark.parametrize(
    "layout",
    [
        misaligned,
        lambda tensor: misaligned(tensor, offset=8, gap=8),
        lambda tensor: tensor.T.contiguous().T,
        lambda tensor: tensor.repeat_interleave(2, dim=1)[:, ::2],
    ],
    ids=["odd", "eights", "columns", "spread"],
)
def test_any_strides_and_inputs_unchanged(kem, device, layout):
    keygen_coins = seeded("keygen", 17, kem.keygen_coin_bytes, device=device)
    coins = seeded("encaps", 17, kem.encaps_coin_bytes, device=device)
    public_key, secret_key = kem.keygen(coins=keygen_coins)
    ciphertext, shared_secret = kem.encaps(public_key, coins=coins)
    originals = [keygen_coins, coins, public_key, secret_key, ciphertext]
    moved = [layout(tensor) for tensor in originals]

    assert all(map(torch.equal, kem.keygen(coins=moved[0]), (public_key, secret_key)))
    assert all(map(torch.equal, kem.encaps(moved[2], coins=moved[1]), (ciphertext, shared_secret)))
    assert torch.equal(kem.decaps(moved[3], moved[4]), shared_secret)
    assert all(map(torch.equal, moved, originals))


def test_results_share_storage_with_nothing_else(kem, device):
    # Otherwise saving a shared secret would save the coins beside it.
    keys = kem.keygen(device=device)
    encapsulation = kem.encaps(keys.public_key)
    for result in (*keys, *encapsulation, kem.decaps(keys.secret_key, encapsulation.ciphertext)):
        assert result.untyped_storage().nbytes() == result.numel()


def test_rows_more_than_4_gib_apart(kem, device):
    public_key, secret_key = seeded_keys(kem, 3, device=device)
    ciphertext, shared_secret = kem.encaps(public_key)
    space = torch.empty(3, 2**31 + 4096, dtype=torch.uint8, device=device)  # pages that stay untouched cost nothing
    far_key, far_ciphertext = space[:, : kem.secret_key_bytes], space[:, -kem.ciphertext_bytes :]

    assert torch.equal(kem.decaps(far_key.copy_(secret_key), far_ciphertext.copy_(ciphertext)), shared_secret)


def test_threads_on_their_own_streams(kem, device):
    rows = scaled(kem.name, 70, 5)

    def exchange(seed):
        public_key, secret_key = seeded_keys(kem, rows, device=device, label=seed)
        ciphertext, _ = kem.encaps(public_key, coins=seeded(seed, rows, kem.encaps_coin_bytes, device=device))
        return torch.cat([public_key, ciphertext, kem.decaps(secret_key, ciphertext)], dim=1).cpu()

    def on_own_stream(seed):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return exchange(seed)

    with ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(on_own_stream, range(8)), map(exchange, range(8))))


def test_keygen_follows_the_default_device_and_other_calls_ignore_it(device):
    kem = torchkem.get("ntru-hrss-701")
    with torch.device(device):
        public_key, secret_key = kem.keygen(2)
    with torch.device("meta"):
        ciphertext, shared_secret = kem.encaps(public_key)
        assert torch.equal(kem.decaps(secret_key, ciphertext), shared_secret)
    assert public_key.device.type == shared_secret.device.type == device
