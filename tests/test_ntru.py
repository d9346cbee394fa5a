"""The mistakes in NTRU that a round trip does not show."""

import numpy as np
import pytest
from reference import ntru
from support import NTRU, as_bytes, byte_rows, first_nist_record, row, rows, seeded, seeded_keys

pytestmark = pytest.mark.kernels
SCHEMES = NTRU

# SHA-256 of the first record of each set's known-answer file in the NIST submission.
FIRST_RECORDS = {
    "ntru-hps-2048-509": "fc314366fbe795e2db6d29abb9f5b2ff43f0f608d0bd66161f9450364f0d271b",
    "ntru-hps-2048-677": "33e2cad6c2a2f17991517050d7a1b745908c84b8283a4e0f07dbe6f62d166507",
    "ntru-hps-4096-821": "1a8382ae0c801a43cf461c98d22743f5b2d8a1ffed1b1df0dd767de2c2874597",
    "ntru-hrss-701": "501e000c3eb374ffbfb81b0f16673a6282116465936608d7d164b05635e769e8",
}


class Exchange:
    """A key pair and an honest (r, m), for building ciphertexts by hand."""

    def __init__(self, kem, device):
        self.kem, self.device = kem, device
        self.public_key, self.secret_key = map(as_bytes, seeded_keys(kem, device=device))
        self.r, self.m = ntru.sample_r_m(kem.name, as_bytes(seeded("r and m", kem.encaps_coin_bytes)))

    def encrypt(self, r, m):
        return ntru.encrypt(self.kem.name, self.public_key, r, m)

    def flipped(self, bits):
        honest = self.encrypt(self.r, self.m)
        return [(int.from_bytes(honest, "little") ^ 1 << bit).to_bytes(len(honest), "little") for bit in bits]

    def decaps(self, ciphertexts):
        return byte_rows(self.kem.decaps(row(self.secret_key, self.device), rows(ciphertexts, self.device)))

    def rejects(self, ciphertexts):
        return self.decaps(ciphertexts) == [ntru.rejection(self.secret_key, one) for one in ciphertexts]


def test_first_nist_record(kem, device):
    assert first_nist_record(kem, device, [kem.keygen_coin_bytes - 32, 32]) == FIRST_RECORDS[kem.name]


def test_a_flip_in_any_ciphertext_byte_changes_the_secret(kem, device):
    # Not always to the rejection secret: in HRSS, a small change can be the honest ciphertext of another m.
    exchange = Exchange(kem, device)
    forged = exchange.flipped([8 * i + i % 8 for i in range(kem.ciphertext_bytes)])

    secrets = exchange.decaps(forged)

    for ciphertext, secret in zip(forged, secrets, strict=True):
        assert secret != ntru.shared_secret(exchange.r, exchange.m)
        if secret != ntru.rejection(exchange.secret_key, ciphertext):
            assert secret == ntru.decaps(kem.name, exchange.secret_key, ciphertext)


def test_every_bit_of_the_last_byte_counts_spare_or_not(kem, device):
    exchange = Exchange(kem, device)
    assert exchange.rejects(exchange.flipped(range(8 * kem.ciphertext_bytes - 8, 8 * kem.ciphertext_bytes)))


def test_r_must_be_ternary_mod_q_and_not_only_mod_3(kem, device):
    exchange = Exchange(kem, device)
    n, log_q, _ = ntru.PARAMETERS[kem.name]
    for place in (0, n - 2):
        unit = np.eye(n, dtype=np.int64)[place]
        assert exchange.decaps([exchange.encrypt(unit, exchange.m)]) == [ntru.shared_secret(unit, exchange.m)]
        assert exchange.rejects([exchange.encrypt(j * unit, exchange.m) for j in (2, -2, 3, 1 << log_q - 1)])


def test_only_hps_checks_the_weight_of_m(kem, device):
    exchange = Exchange(kem, device)
    lighter = exchange.m.copy()
    lighter[[np.argmax(lighter), np.argmin(lighter)]] = 0
    pairs = [(0 * exchange.r, 0 * exchange.m), (exchange.r, lighter)]
    ciphertexts = [exchange.encrypt(*pair) for pair in pairs]

    if "hps" in kem.name:
        assert exchange.rejects(ciphertexts)
    else:
        assert exchange.decaps(ciphertexts) == [ntru.shared_secret(*pair) for pair in pairs]


def test_every_public_key_is_accepted_and_its_spare_bits_ignored(kem, device):
    public_key = b"\xff" * kem.public_key_bytes
    coins = seeded("coins", kem.encaps_coin_bytes, device=device)

    results = kem.encaps(row(public_key, device), coins=coins)

    assert kem.is_valid_public_key(row(public_key, device))
    assert tuple(map(as_bytes, results)) == ntru.encaps(kem.name, public_key, as_bytes(coins))
