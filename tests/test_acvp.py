"""NIST's ACVP cases for FIPS 203."""

import pytest
import torch
from support import ML_KEM, row, rows, shared_json

import torchkem

pytestmark = pytest.mark.kernels
SCHEMES = ML_KEM


def cases(kem, function):
    groups = shared_json(f"vectors/acvp/ML-KEM-{'encapDecap' if function else 'keyGen'}-FIPS203.json")["testGroups"]
    (group,) = (g for g in groups if g["parameterSet"].lower() == kem.name and g.get("function") == function)
    return group["tests"]


def columns(tests, fields, device):
    return [rows([test[field] for test in tests], device) for field in fields.split()]


def test_key_generation(kem, device):
    d, z, ek, dk = columns(cases(kem, None), "d z ek dk", device)
    assert all(map(torch.equal, kem.keygen(coins=torch.cat([d, z], dim=1)), (ek, dk)))


def test_encapsulation(kem, device):
    ek, m, c, k = columns(cases(kem, "encapsulation"), "ek m c k", device)
    assert all(map(torch.equal, kem.encaps(ek, coins=m), (c, k)))


def test_decapsulation(kem, device):
    dk, c, k = columns(cases(kem, "decapsulation"), "dk c k", device)
    assert torch.equal(kem.decaps(dk, c), k)


def test_encapsulation_key_check(kem, device):
    for test in cases(kem, "encapsulationKeyCheck"):
        if test["testPassed"]:
            assert kem.is_valid_public_key(row(test["ek"], device))
        else:
            with pytest.raises(ValueError, match="public_key"):
                kem.encaps(row(test["ek"], device))


def test_decapsulation_key_check(kem, device):
    ciphertext = torch.zeros(kem.ciphertext_bytes, dtype=torch.uint8, device=device)
    for test in cases(kem, "decapsulationKeyCheck"):
        if test["testPassed"]:
            assert kem.decaps(row(test["dk"], device), ciphertext).shape == (32,)
        else:
            with pytest.raises(torchkem.InvalidKeyError):
                kem.decaps(row(test["dk"], device), ciphertext)
