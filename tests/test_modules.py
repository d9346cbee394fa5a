"""Prepared modules keep their key intact, and out of logs and checkpoints."""

import copy
import io
import pickle

import pytest
import torch
from support import as_bytes, seeded, seeded_keys

import torchkem

SCHEMES = ["ml-kem-768", "ntru-hps-2048-509"]


class Server(torch.nn.Module):
    def __init__(self, kem, device):
        super().__init__()
        public_key, secret_key = seeded_keys(kem, device=device)
        self.layer = torch.nn.Linear(2, 2, device=device)
        self.encapsulate, self.decapsulate = kem.encapsulator(public_key), kem.decapsulator(secret_key)
        self.coins = seeded("coins", 3, kem.encaps_coin_bytes, device=device)
        self.expected = kem.encaps(public_key, coins=self.coins)
        # The modules must not depend on the caller's tensors.
        public_key.zero_()
        secret_key.zero_()

    def works(self):
        sent = self.encapsulate(coins=self.coins)
        return all(map(torch.equal, sent, self.expected)) and torch.equal(self.decapsulate(sent[0]), sent[1])


CHANGES = {
    "half": lambda module, device: module.half(),
    "type": lambda module, device: module.type(torch.float16),
    "to": lambda module, device: module.to(device, torch.bfloat16),
    "to_empty": lambda module, device: module.to_empty(device=device),
    "meta": lambda module, device: module.to("meta").to_empty(device=device),
    "share_memory": lambda module, device: module.share_memory(),
    "deepcopy": lambda module, device: copy.deepcopy(module),
}


@pytest.mark.parametrize("change", CHANGES)
def test_key_survives(kem, device, change):
    assert CHANGES[change](Server(kem, device), device).works()


def test_key_is_neither_state_nor_buffer(kem, device):
    server = Server(kem, device)
    assert list(server.state_dict()) == ["layer.weight", "layer.bias"]
    assert not list(server.buffers())


def test_a_decapsulator_is_copied_but_never_pickled(kem, device):
    server = Server(kem, device)
    for save in (pickle.dumps, lambda module: torch.save(module, io.BytesIO())):
        with pytest.raises(TypeError, match="holds a secret key"):
            save(server)
    server.decapsulate = copy.copy(server.decapsulate)
    assert server.works()


def test_an_encapsulator_pickles(kem, device):
    server = Server(kem, device)
    server.encapsulate = pickle.loads(pickle.dumps(server.encapsulate))
    assert server.works()


def test_a_pickled_encapsulator_takes_no_neighbouring_secret_along():
    kem = torchkem.get("ml-kem-768")
    secret_key = seeded_keys(kem).secret_key
    assert as_bytes(secret_key[:32]) not in pickle.dumps(kem.encapsulator(secret_key[1152:-64]))


def test_reprs_show_shapes_only():
    kem = torchkem.get("ml-kem-768")
    keys = kem.keygen(2)
    assert str(keys) == repr(keys) == "KeyPair(public_key=uint8 [2, 1184], secret_key=uint8 [2, 2400])"
    assert repr(kem.encaps(keys[0])) == "Encapsulation(ciphertext=uint8 [2, 1088], shared_secret=uint8 [2, 32])"
    assert repr(kem.decapsulator(keys[1])) == "Decapsulator(ml-kem-768, engine=auto, keys=[2], device=cpu)"


def test_made_in_inference_mode_and_used_under_autocast(kem, device):
    with torch.inference_mode():
        server = Server(kem, device)
        assert server.works()
    with torch.autocast(device):
        assert server.works()
