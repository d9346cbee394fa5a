"""FrodoKEM's own promises, and the places where an implementation goes wrong."""

import numpy as np
import pytest
import torch
from reference import frodo
from support import FRODO, as_bytes, byte_rows, cuda_engines, first_nist_record, flipped, row, rows, seeded, seeded_keys

import torchkem
from torchkem import ops
from torchkem.kem.registry import find
from torchkem.rings import seeded_matrix

SCHEMES = FRODO

# SHA-256 of the first record of NIST's known-answer file. liboqs publishes the first twelve.
FIRST_RECORDS = {
    "frodokem-640-aes": "8ce8c56597888db8bebc27854a48444c504bdecf80599e11d03372f582adb900",
    "frodokem-640-shake": "ceaa59032f4faa06a9d0040802282a391a3e6d91ffb17ce960eab7e988232299",
    "frodokem-976-aes": "b0a421f4a94706bb1b124cc7d8acaffe194731f6c3d76a378c078749626fe47d",
    "frodokem-976-shake": "4699638b07d1831a4c90719c8c5a2112d48fedc8a997ee2f2b52038fc1dde6f2",
    "frodokem-1344-aes": "181fd24bb8f6b0ceb753f377e84ef8c6c376ac195ea0e6de432f20a89048527a",
    "frodokem-1344-shake": "d0c10bc93644a079e22dfe0d96870f0c009c19ce602def4abc70c9fbc3546820",
    "efrodokem-640-aes": "c1f006531583896c47416e10707d1c8e487fe549df304d7a9c43155d5e47b8b6",
    "efrodokem-640-shake": "df2b77b8e108c61d16c78a99e79f3351ab15840a690f25c1f87a8e89295e9219",
    "efrodokem-976-aes": "7e415ab659d0d08d8f43135e1e9d75a8b342f52b65e8326ebf8135521b987615",
    "efrodokem-976-shake": "0d3d3a3ad11b69a93e72f1233b310884e97be8d16c9981bf1eb1321880cd0658",
    "efrodokem-1344-aes": "2f4f1c352c1b343cce386c54234ca39fe29b48e45c66300f7311f5d3060d82b3",
    "efrodokem-1344-shake": "6e54e319cc590c3f136af81990a04cd0009ef78dec92825d2eb834adfec661dc",
    "frodo-ii": "9f925b370a0b28ec91cad9178b7b2f7f30f2aa8c94e9ebe5b02a0937c4b41098",
    "tensorfro": "228c9f7cf65ed2c67a8910a2bca14c3daf3e6ddc7387a25a3b776f30fec3fd8f",
}


@pytest.mark.kernels
def test_first_nist_record(kem, device):
    assert first_nist_record(kem, device, [kem.keygen_coin_bytes]) == FIRST_RECORDS[kem.name]


def test_a_key_per_row_a_key_per_group_and_a_kept_matrix_agree(kem, device):
    public_key, secret_key = seeded_keys(kem, 2, 1, device=device)
    coins = seeded("coins", 2, 3, kem.encaps_coin_bytes, device=device)
    sent = kem.encaps(public_key.repeat(1, 3, 1), coins=coins)

    for results in (kem.encaps(public_key, coins=coins), kem.encapsulator(public_key)(coins=coins)):
        assert all(map(torch.equal, results, sent))
    assert torch.equal(kem.decaps(secret_key, sent.ciphertext), sent.shared_secret)
    assert torch.equal(kem.decapsulator(secret_key[1, 0])(sent.ciphertext[1]), sent.shared_secret[1])


def test_a_flip_in_any_field_is_rejected_by_the_received_bytes(kem, device):
    # Flips in the lowest bits leave the message as it was. The last byte is salt, or holds TensorFro's padding.
    p = frodo.PARAMETERS[kem.name]
    public_key, secret_key = seeded_keys(kem, device=device)
    honest = as_bytes(kem.encaps(public_key, coins=seeded("coins", kem.encaps_coin_bytes, device=device)).ciphertext)
    c2, salt = p.D * p.m_bar * p.n // 8, len(honest) - p.salt
    places = {0, 1, c2 // 2, c2 - 1, c2, salt - 1, min(salt, len(honest) - 1), len(honest) - 1}
    forged = [flipped(honest, 8 * place + bit) for place in places for bit in (0, 7)]

    secrets = byte_rows(kem.decaps(secret_key, rows(forged, device)))

    assert secrets == [frodo.xof(p, one + as_bytes(secret_key[: p.L]), p.L) for one in forged]


def test_the_stored_hash_is_trusted_and_s_counts_mod_q(kem, device):
    p = frodo.PARAMETERS[kem.name]
    pk, sk = frodo.keygen(kem.name, as_bytes(seeded("keys", kem.keygen_coin_bytes)))
    start, pkh = p.L + len(pk), bytes(range(p.L))
    # Unless q = 2^16, these entries need both of their bytes.
    S_T = np.frombuffer(sk[start : -p.L], "<i2").astype(np.int64) + (3 << p.D)
    changed = sk[:start] + S_T.astype("<i2").tobytes() + pkh
    ciphertext, k = frodo.core(p, pk, pkh, b"\xa5" * p.L, bytes(p.salt))

    assert as_bytes(kem.decaps(row(changed, device), row(ciphertext, device))) == frodo.xof(p, ciphertext + k, p.L)


def test_any_bytes_are_a_public_key_and_are_hashed_as_given(kem, device):
    # In Frodo-II, these differ only in their padding.
    keys = [b"\xff" * kem.public_key_bytes, flipped(b"\xff" * kem.public_key_bytes, 8 * kem.public_key_bytes - 8)]
    coins = seeded("coins", 2, kem.encaps_coin_bytes, device=device)

    results = zip(*map(byte_rows, kem.encaps(rows(keys, device), coins=coins)), strict=True)

    assert kem.is_valid_public_key(rows(keys, device)).all()
    assert list(results) == [frodo.encaps(kem.name, *pair) for pair in zip(keys, byte_rows(coins), strict=True)]


@pytest.mark.parametrize("name", ["frodokem-640-aes", "frodokem-976-aes", "frodokem-1344-aes", "frodo-ii", "tensorfro"])
def test_decoding_rounds_every_value_as_specified(name, device):
    p, scheme = frodo.PARAMETERS[name], find(name, "auto")
    entries = np.resize(np.arange(1 << 16), (-(-(1 << 16) // (p.m_bar * p.n_bar)), p.m_bar, p.n_bar))

    messages = scheme._decode(torch.from_numpy(entries).to(device, torch.int16))

    assert byte_rows(messages) == [frodo.decode(p, one) for one in entries]


@pytest.mark.parametrize("name", ["frodokem-640-aes", "frodo-ii"])
def test_only_a_module_holds_the_whole_matrix(name, device, monkeypatch):
    strips, expand = [], ops.expand_matrix

    def watched(seed, n, first, count, *rest):
        strips.append(count)
        return expand(seed, n, first, count, *rest)

    monkeypatch.setattr(ops, "expand_matrix", watched)
    kem, n = torchkem.get(name), frodo.PARAMETERS[name].n
    public_key, secret_key = kem.keygen(2, device=device)
    kem.decaps(secret_key, kem.encaps(public_key).ciphertext)
    assert max(strips) <= 128
    assert sum(strips) == 3 * n

    strips.clear()
    kem.decapsulator(secret_key[0])(kem.encapsulator(public_key[0])(3).ciphertext)
    assert strips == [n, n]


def test_keys_may_come_a_few_at_a_time(device, monkeypatch):
    def transcript():
        public_key, secret_key = seeded_keys(kem, 5, 1, device=device)
        return [secret_key, *kem.encaps(public_key, coins=seeded("coins", 5, 3, kem.encaps_coin_bytes, device=device))]

    kem = torchkem.get("tensorfro")
    expected = transcript()
    monkeypatch.setattr(seeded_matrix.SeededMatrix, "_keys_at_once", lambda *_: 2)

    assert all(map(torch.equal, transcript(), expected))


def test_the_salt_lengthens_ciphertexts_and_changes_keys():
    salted, unsalted = torchkem.get("frodokem-976-aes"), torchkem.get("efrodokem-976-aes")
    coins = seeded("coins", salted.keygen_coin_bytes)

    assert not torch.equal(salted.keygen(coins=coins)[0], unsalted.keygen(coins=coins[: unsalted.keygen_coin_bytes])[0])
    with pytest.raises(ValueError, match=r"(?i)that is the length of an? efrodokem-976"):
        salted.decaps(salted.keygen().secret_key, unsalted.encaps(unsalted.keygen().public_key).ciphertext)


def test_only_the_sets_that_iso_names_are_standard():
    standard = [name for name in FRODO if torchkem.get(name).status == "standard"]
    assert standard == [name for name in FRODO if "976" in name or "1344" in name]


@pytest.mark.cuda
@pytest.mark.parametrize("engine", cuda_engines("frodokem-1344-aes"))
def test_one_key_for_16384_rows_stays_under_4_gib(engine):
    kem = torchkem.get("frodokem-1344-aes", engine=engine)
    public_key, secret_key = kem.keygen(device="cuda")
    torch.cuda.reset_peak_memory_stats()

    ciphertext, shared_secret = kem.encaps(public_key, 16384)

    assert torch.equal(kem.decapsulator(secret_key)(ciphertext), shared_secret)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 4 << 30
