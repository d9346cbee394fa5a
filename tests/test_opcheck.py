"""Every op has a schema, a fake kernel and real kernels that agree, and refuses what would leave its memory."""

import pytest
import torch
from support import misaligned, seeded

import torchkem

DSA = torchkem.dsa.get("ml-dsa-44")
CUDA_ONLY = {"limb_windows", "multiply_windows", "join_limbs"}
QUERIES = {"compiler", "cpu_level", "cuda_architectures", "nvcc_version"}
# The tests of each family have their cases.
NOT_BY_ROW = {"entropy", "short_constant", "seal_chunks", "open_chunks", "blake3_pieces"}
NOT_BY_ROW |= {"start_replies", "seal_replies", "open_replies"}
CALLS = {"keygen", "encaps", "decaps", "is_valid_public_key", "batched_matmul", "convolve_batch"}
CALLS |= {"hpke_seal", "hpke_open", "hpke_exporter_secret", "hpke_export", "dsa_keygen", "dsa_sign", "dsa_verify"}
OPS = {name.partition("::")[2] for name in torch._C._dispatch_get_all_op_names() if name.startswith("torchkem::")}
OPS -= {"wipe", "discard"}  # which compute nothing; see test_wiping.py
OPS -= {"all_true", "replay_call", "start_recording", "stop_recording"}  # which no graph holds; see test_replay.py
OPS -= {"hpke_join", "hpke_seal_chunks", "hpke_open_chunks"}  # which never give the same twice; see test_replies.py


def samples(device, rows=6):
    def data(width, dtype=torch.uint8, rows=rows):
        return (seeded(width, rows, width) % 3).to(dtype)

    def poly(rows=rows):
        return data(512, torch.int16, rows)

    def transforms(count, rows=rows):
        return data(256 * count, torch.int32, rows)

    matrix, noise = data(1024, torch.int16, 2), data(512, torch.int8)
    engine = "tensor_core" if device == "cuda" else "cpu"
    suite, lengths = "x-wing hkdf-sha256 chacha20-poly1305", data(1, torch.int64)
    table, names = data(64, rows=2), data(1, torch.int64)[:, 0]
    table[:, 56] = 1  # live
    a_hat, (public_key, secret_key) = transforms(16, 2), DSA.keygen(coins=data(32, rows=2))
    return {
        "entropy": (data(1),),
        "expand_seed": (data(32, rows=1), 5, rows, 2),
        "sponge": ([data(5), data(200, rows=2)], 136, 6, 32, lengths),
        "hash_sha2": (data(32), [data(5), data(200, rows=2)], 48),
        "blake3_pieces": ([data(5), data(200, rows=20)],),
        "short_constant": (data(1), [0, 255]),
        "rows_equal": (data(32), data(32, rows=2), data(1, torch.bool)),
        "combine": (poly(), 3, poly(2), -1, 8, 2, True),
        "concat": ([data(5), data(200, rows=2)],),
        "select_if_equal": (data(48), data(48), data(32), data(32)),
        "sample_uniform": (data(32), 2, 3329),
        "sample_cbd": (data(32), 2, 0, 3),
        "fields_below": (data(768), 3329),
        "ntt_key_product": (matrix, noise, noise, 256, 3329, False, data(32)),
        "ntt_encrypt_product": (matrix, data(768, rows=2), noise, data(768, torch.int8), data(32), 256, 3329, True),
        "ntt_decrypt_product": (data(768, rows=2), data(768)),
        "sample_secrets": (data(64), 6),
        "sample_challenge": (data(48), 49),
        "transform_fields": (data(640), 4, 4, -1, True),
        "dsa_key_product": (a_hat, data(768), data(32, rows=2), 4),
        "dsa_sign_loop": (a_hat, *(transforms(count) * 0 for count in (2, 2, 4)), data(64, rows=2), data(64), 4),
        "dsa_recover": (a_hat, transforms(4, 2), transforms(1), data(2420), 4),
        "dsa_keygen": (DSA.name, data(32, rows=1), True, [2, rows]),
        "dsa_sign": (DSA.name, [secret_key[:1]], False, data(40), None, [0, 255], data(32), False),
        "dsa_verify": (DSA.name, [public_key[:1]], False, data(64), None, None, data(2420)),
        "sample_ternary": (data(508), 509, True),
        "sample_fixed_weight": (data(1905), 509, 254),
        "pack_trits": (poly(), 509),
        "unpack_trits": (data(102), 509),
        "pack_bits": (data(1024, torch.int16), 1024, 11, 4, 3, data(384, rows=2), 3, data(37)),
        "unpack_bits": (data(699), 508, 11, True),
        "sample_fields": (data(32), 253, 10, True, 256, 3),
        "reduce_phi": (poly(), 509, 2048, True),
        "lift": (poly(), 509),
        "invert": (poly(), 509, 3),
        "select_if_well_formed": (poly(), poly(), data(699), data(32), data(32), 509, 254, 4),
        "invert_prime": (data(64, torch.int16), 29, 4591),
        "encode_e8": (poly(), data(31, rows=2), 509, 4591, 10),
        "decode_e8": (poly(), 509, 2),
        "pack_mixed_radix": (data(768, torch.int16), 761, 4591),
        "unpack_mixed_radix": (data(1158), 761, 4591),
        "aes256_ctr": (data(32), 144),
        "replace_large_bytes": (data(64) * 127, data(16, rows=2), 251),
        "sample_positions": (data(300), 512, 64),
        "place_signs": (data(256), 1024),
        "residues": (data(100, torch.int16) - 1, 100, 251),
        "bch_encode": (data(16), 16, [1, 2, 3]),
        "bch_decode": (data(24), 16, 192, 8, 0x11D),
        "x25519": (data(32, rows=2), data(32)),
        "x25519_prepare": (data(32),),
        "x25519_base": (data(32),),
        "seal_chunks": (data(32, rows=1), 0, True, [data(100)], 0, data(102).flatten()),
        "open_chunks": (data(32, rows=1), 0, True, [data(100)], 0, data(102).flatten()),
        "seal_records": ("aes-256-gcm", data(32), data(12), data(3, rows=2), data(5), data(40), lengths),
        "open_records": ("aes-256-gcm", data(32), data(12), data(3, rows=2), 5, data(40), lengths + 30),
        "start_replies": (table, names, "aes-128-gcm", data(16), data(12), names > 0),
        "seal_replies": (table, names, "chacha20-poly1305", data(40), names + 1, names == 1, False),
        "open_replies": (table, names, "chacha20-poly1305", data(40), names + 30, None, True),
        "hpke_exporter_secret": (data(32), [0, 255], suite),
        "hpke_export": (data(32), data(1, torch.bool), [0, 255], 70, suite),
        "hpke_seal": (data(40), data(1120), data(32), data(3), None, [0, 255], suite),
        "hpke_open": (data(1200), 1120, data(32), data(3), None, [0, 255], suite),
        "matrix_residues": (poly(), 3329, 128, True),
        "expand_matrix": (data(16), 40, 3, 20, True, False),
        "sample_matrix": (data(60, torch.int16), [0, 5], 3, 20, True, True),
        "pack_matrix": (poly(), 11, 8, 20, False),
        "unpack_matrix": (data(220), 11, 8, 20, True),
        "matrix_product": (poly(2), noise, data(256, torch.int16), 8, 4, 64, 1, 3329, 0),
        "batched_matmul": (data(20), data(7, rows=20), 3329, "auto", False),
        "convolve": (poly(2), poly(), 509, 2048, "prime", 1, 1, False, True, True, engine),
        "convolve_batch": (data(100, rows=1), data(100, torch.int64), 3329, "prime", "auto", 2),
        "limb_windows": (poly(), 509, 2048, "prime", 1, True, 16, 32, 544, 0, 8),
        "multiply_windows": (data(1024, torch.float16), data(4096, torch.float16, 2), 512),
        "join_limbs": ([data(512, torch.float32)] * 2, [0, 7], poly(), poly(), 509, 2048, "prime", 1, 1, True, False),
        "keygen": ("ml-kem-512", "auto", data(32, rows=1), True, [2, rows]),
        "encaps": ("ml-kem-512", "auto", [data(800)], False, True, data(32), False, None),
        "decaps": ("ntru-hps-2048-509", "auto", [data(935, rows=1)], False, True, data(699)),
        "is_valid_public_key": ("ml-kem-512", data(800)),
    }


def case(name, device, rows=6):
    if name in CUDA_ONLY and device == "cpu":
        pytest.skip("part of a CUDA engine")
    arguments, on_host = samples(device, rows)[name], int(name.endswith("_chunks"))  # their key stays there
    moved = edit(arguments[on_host:], lambda tensor: tensor.to(device))
    return getattr(torch.ops.torchkem, name).default, arguments[:on_host] + moved


def edit(arguments, change):
    return torch.utils._pytree.tree_map_only(torch.Tensor, change, arguments)


def test_every_op_has_a_sample():
    assert samples("cpu").keys() == OPS - QUERIES


@pytest.mark.parametrize("name", sorted(OPS - QUERIES))
def test_opcheck(device, name):
    op, arguments = case(name, device)
    tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if name != "entropy":  # this one compares the results of two calls; test_randomness.py compiles that op
        tests.append("test_aot_dispatch_dynamic")
    assert set(torch.library.opcheck(op, arguments, test_utils=tests).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", sorted(QUERIES))
def test_opcheck_of_queries(name):
    assert torch.library.opcheck(getattr(torch.ops.torchkem, name).default, (), test_utils="test_schema")


@pytest.mark.kernels
@pytest.mark.parametrize("name", sorted(OPS - QUERIES - NOT_BY_ROW - {"multiply_windows"}))
def test_strides_and_alignment_change_nothing(device, name):
    op, arguments = case(name, device)
    for change in (misaligned, lambda tensor: tensor.T.contiguous().T):
        torch.testing.assert_close(op(*edit(arguments, change)), op(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(OPS - QUERIES - NOT_BY_ROW))
def test_no_rows_give_no_rows(device, name):
    op, arguments = case(name, device, rows=0)
    assert all(result.numel() == 0 for result in torch.utils._pytree.tree_leaves(op(*arguments)))


@pytest.mark.parametrize("name", sorted(OPS - QUERIES - CALLS - NOT_BY_ROW))
def test_native_ops_refuse_wrong_tensors(device, name):
    op, arguments = case(name, device)
    changes = [lambda tensor: tensor.double(), lambda tensor: tensor[0]]
    if name not in ("sponge", "hash_sha2", "concat", "rows_equal", "select_if_equal"):  # which take any length
        changes.append(lambda tensor: tensor[:, :-1])
    for change in changes:
        with pytest.raises(RuntimeError, match="torchkem: "):
            op(*edit(arguments, change))
