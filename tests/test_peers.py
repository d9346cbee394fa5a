"""Exchanges with `cryptography`, which has ML-KEM-768 and ML-KEM-1024."""

import pytest
from cryptography.hazmat.primitives.asymmetric import mlkem
from support import as_bytes, byte_rows, row, rows, seeded

pytestmark = pytest.mark.kernels

PEERS = {
    "ml-kem-768": (mlkem.MLKEM768PrivateKey, mlkem.MLKEM768PublicKey),
    "ml-kem-1024": (mlkem.MLKEM1024PrivateKey, mlkem.MLKEM1024PublicKey),
}
SCHEMES = list(PEERS)


def test_the_peer_decapsulates_what_we_encapsulate(kem, device):
    peers = [PEERS[kem.name][0].generate() for _ in range(20)]

    ciphertext, shared_secret = kem.encaps(rows([peer.public_key().public_bytes_raw() for peer in peers], device))

    theirs = [peer.decapsulate(one) for peer, one in zip(peers, byte_rows(ciphertext), strict=True)]
    assert theirs == byte_rows(shared_secret)


def test_we_decapsulate_what_the_peer_encapsulates(kem, device):
    public_key, secret_key = kem.keygen(20, device=device)

    sent = [PEERS[kem.name][1].from_public_bytes(key).encapsulate() for key in byte_rows(public_key)]

    secrets, ciphertexts = zip(*sent, strict=True)
    assert byte_rows(kem.decaps(secret_key, rows(ciphertexts, device))) == list(secrets)


def test_a_seed_gives_the_peers_key_and_rejection_secrets(kem, device):
    peer = PEERS[kem.name][0].generate()
    junk = seeded("junk", 20, kem.ciphertext_bytes, device=device)

    public_key, secret_key = kem.keygen(coins=row(peer.private_bytes_raw(), device))

    assert as_bytes(public_key) == peer.public_key().public_bytes_raw()
    assert byte_rows(kem.decaps(secret_key, junk)) == [peer.decapsulate(one) for one in byte_rows(junk)]
