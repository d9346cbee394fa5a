"""ML-DSA gives NIST's answers and those of the boundary cases, one at a time and mixed in one batch."""

import hashlib

import pytest
import torch
from reference import ml_dsa as reference
from support import as_bytes, byte_rows, row, rows, seeded, shared_json

import torchkem
from torchkem.hpke import pack

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("name", reference.SETS)]

# The start of SHA-256 of the public key from the seed 00 01 .. 1f, as in RFC 9881's examples.
EXAMPLE_KEYS = {"ml-dsa-44": "9f107644", "ml-dsa-65": "d666806e", "ml-dsa-87": "91dc389c"}
# Of 200 seeded key pairs and signatures, as the plain reference gives them.
DIGESTS = {
    "ml-dsa-44": "bf94075b02e51fd1b44d218dec5100be23d67a8d354af89ec3a00cda3f349e1b",
    "ml-dsa-65": "f778e8e3ed320186e564e9c469caffcaa90747e66d475cc44f952d663c0848ca",
    "ml-dsa-87": "e56cd0a18eea4eec608516fe79920e7bbfe827003f052d1caf4e4a6a3eae15da",
}


def cases(kind, name):
    files = (shared_json(f"vectors/ml-dsa/ml-dsa-{source}.json.gz") for source in ("acvp", "edges"))
    found = [case for file in files for case in file[kind] if case["set"].lower() == name]
    assert len(found) >= 10
    plain = ("id", "set", "why", "valid")
    return [{key: value if key in plain else bytes.fromhex(value) for key, value in case.items()} for case in found]


def mu_of(case, tr):
    return case["mu"] if "mu" in case else reference.mu_of(tr, case["message"], case["context"])


def secret_key_of(name, case):
    return case.get("sk") or reference.SETS[name].keygen(case["seed"])[1]


def test_keygen(name, device):
    found = cases("keyGen", name)
    keys = torchkem.dsa.get(name).keygen(coins=rows([case["seed"] for case in found], device))
    assert list(map(byte_rows, keys)) == [[case[field] for case in found] for field in ("pk", "sk")]


def test_sign(name, device):
    dsa, found = torchkem.dsa.get(name), cases("sigGen", name)
    keys = [secret_key_of(name, case) for case in found]
    for case, key in zip(found, rows(keys, device), strict=True):
        coins = row(case["rnd"], device)
        if "mu" in case:
            signatures = [dsa.sign_mu(key, row(case["mu"], device), coins)]
        else:
            message, options = pack([case["message"]], device)[0][0], {"context": case["context"], "coins": coins}
            signatures = [dsa.sign(key, message, **options), dsa.signer(key)(message, **options)]
        assert {as_bytes(signature) for signature in signatures} == {case["signature"]}, case["id"]

    mu = [mu_of(case, key[64:128]) for case, key in zip(found, keys, strict=True)]
    signatures = dsa.sign_mu(rows(keys, device), rows(mu, device), rows([case["rnd"] for case in found], device))
    assert byte_rows(signatures) == [case["signature"] for case in found]


def test_verify(name, device):
    dsa, found = torchkem.dsa.get(name), cases("sigVer", name)
    keys, signatures = (rows([case[field] for case in found], device) for field in ("pk", "signature"))
    for case, key, signature in zip(found, keys, signatures, strict=True):
        if "mu" in case:
            verdicts = [dsa.verify_mu(key, row(case["mu"], device), signature)]
        else:
            arguments = pack([case["message"]], device)[0][0], signature, None, case["context"]
            verdicts = [dsa.verify(key, *arguments), dsa.verifier(key)(*arguments)]
        assert {verdict.item() for verdict in verdicts} == {case["valid"]}, case["id"]

    mu = rows([mu_of(case, reference.H(case["pk"], 64)) for case in found], device)
    assert dsa.verify_mu(keys, mu, signatures).tolist() == [case["valid"] for case in found]


def test_the_reference_gives_them_too(name):
    plain = reference.SETS[name]
    for case in cases("keyGen", name):
        assert plain.keygen(case["seed"]) == (case["pk"], case["sk"])
    for case in cases("sigGen", name):
        key = secret_key_of(name, case)
        assert plain.sign(key, mu_of(case, key[64:128]), case["rnd"]) == case["signature"], case["id"]
    for case in cases("sigVer", name):
        assert plain.verify(case["pk"], mu_of(case, reference.H(case["pk"], 64)), case["signature"]) == case["valid"]


def test_pinned_digests(name, device):
    dsa = torchkem.dsa.get(name)
    example = dsa.keygen(coins=torch.arange(32, dtype=torch.uint8, device=device)).public_key
    assert hashlib.sha256(as_bytes(example)).hexdigest()[:8] == EXAMPLE_KEYS[name]

    seeds, messages, coins = (seeded(label, 200, 32, device=device) for label in ("seeds", "messages", "coins"))
    public_key, secret_key = dsa.keygen(coins=seeds)
    made = torch.cat([public_key, secret_key, dsa.sign(secret_key, messages, context=b"pinned", coins=coins)], dim=1)
    assert hashlib.sha256(as_bytes(made)).hexdigest() == DIGESTS[name]
