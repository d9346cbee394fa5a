"""The mistakes in LAC that a round trip does not show."""

import functools

import numpy as np
import pytest
from reference import lac
from reference.bits import pack, unpack
from support import as_bytes, byte_rows, decaps, first_nist_record, row, rows, seeded, seeded_ints, seeded_keys

pytestmark = pytest.mark.kernels
SCHEMES = list(lac.PARAMETERS)

# SHA-256 of the first record that the designers' portable code gives from NIST's generator. None is published.
FIRST_RECORDS = {
    "lac-128": "d7b753fe599d9b25c78079878a389f8d3283b61a0f0b4cacb07ad783d0784fca",
    "lac-192": "ccfa5fdd3e5baae092c761a6ca426460fcc5cf00112e776ac05d0b58cec6fcc4",
    "lac-256": "9042501d6bba1abcaddd37e9228f40bf70626511ed1989eb7649f1436ce61b93",
}

# With so many times the noise in b, ciphertexts have about 5, 5 and 17 wrong bits.
NOISE = {"lac-128": 3, "lac-192": 4, "lac-256": 3}


def encaps(kem, device, public_key, messages):
    return map(byte_rows, kem.encaps(row(public_key, device), coins=rows(messages, device)))


def messages_for(name, count):
    return byte_rows(seeded("messages", count, lac.PARAMETERS[name].L))


@functools.cache
def exchange(name):
    """An honest public key, secret key, ciphertext and shared secret."""
    public_key, secret_key = lac.keygen(name, bytes(32))
    return public_key, secret_key, *lac.encaps(name, public_key, *messages_for(name, 1))


def test_first_nist_record(kem, device):
    # It fixes the order of positions, of nibbles, and of a codeword's bits in the code and in c2.
    assert first_nist_record(kem, device, [32]) == FIRST_RECORDS[kem.name]


def test_a_noisy_key_decapsulates_whenever_at_most_t_bits_are_wrong(kem, device):
    name, t = kem.name, lac.PARAMETERS[kem.name].t
    public_key, secret_key = lac.keygen(name, bytes(32), noise=NOISE[name])
    messages = messages_for(name, 100)
    ciphertexts, sent = encaps(kem, device, public_key, messages)

    received = decaps(kem, device, [secret_key], ciphertexts)

    def wrong_bits(m, ciphertext):
        difference = int.from_bytes(lac.received_word(name, secret_key, ciphertext)) ^ int.from_bytes(
            lac.encode(name, m)
        )
        return (difference >> (13 if name == "lac-256" else 0)).bit_count()

    wrong = list(map(wrong_bits, messages, ciphertexts))
    assert {t - 1, t, t + 1} <= set(wrong)
    for count, ciphertext, one_sent, one_received in zip(wrong, ciphertexts, sent, received, strict=True):
        assert one_received == (one_sent if count <= t else lac.decaps(name, secret_key, ciphertext))


def test_a_flip_in_any_ciphertext_byte_is_rejected(kem, device):
    # The decoder undoes most of these, and never sees those in lac-256's padding. Only the comparison finds them.
    _, secret_key, honest, _ = exchange(kem.name)
    forged = [(int.from_bytes(honest) ^ 1 << 8 * i + i % 8).to_bytes(len(honest)) for i in range(len(honest))]
    assert decaps(kem, device, [secret_key], forged) == [lac.rejection(kem.name, secret_key, one) for one in forged]


def test_a_byte_of_c1_above_250_is_rejected_though_it_decrypts_alike(kem, device):
    _, secret_key, honest, _ = exchange(kem.name)
    i = next(i for i, byte in enumerate(honest[: lac.PARAMETERS[kem.name].n]) if byte < 5)
    forged = honest[:i] + bytes([honest[i] + 251]) + honest[i + 1 :]
    assert decaps(kem, device, [secret_key], [forged]) == [lac.rejection(kem.name, secret_key, forged)]


def test_c2_adds_119_where_a_one_meets_a_minus_one(kem, device):
    # Adding mod 251 would give 124, and ciphertexts that decrypt just as well.
    name, p = kem.name, lac.PARAMETERS[kem.name]
    public_key, (m,) = exchange(name)[0], messages_for(name, 1)
    r, _, e2 = lac.noise_of(name, public_key, m)
    meets = np.flatnonzero(np.tile(unpack(lac.encode(name, m), 1), 2) * e2[: 16 * p.Y] == -1)
    product = lac.multiply(unpack(public_key[32:], 8), r)[meets]

    (ciphertext,), _ = encaps(kem, device, public_key, [m])

    c2 = unpack(ciphertext[p.n :], 4)[meets]
    assert list(c2) == list((product + 119) % 251 // 16) != list((product + 124) % 251 // 16)


def test_a_reserve_that_needs_a_second_digest(kem, device):
    name, p = kem.name, lac.PARAMETERS[kem.name]
    seeds = (i.to_bytes(32) for i in range(10_000))
    seed = next(seed for seed in seeds if (unpack(lac.prg(seed, p.n), 8) > 250).sum() > p.L)
    public_key, messages = seed + bytes(p.n), messages_for(name, 1)

    ciphertexts, _ = encaps(kem, device, public_key, messages)

    assert ciphertexts == [lac.encrypt(name, public_key, *messages)]


def test_bits_flip_exactly_at_their_threshold(kem, device):
    # With s = 1, c1 * s is c1 itself, so this can give a bit's two copies every pair of values near the threshold.
    p, scheme = lac.PARAMETERS[kem.name], kem._scheme
    secret_key = pack([0] + [1] * (2 * p.h - 1), 16)  # position 1 has both signs, which cancel
    pairs = [(x, y) for x in range(251) for y in range(251) if abs(x - 125) + abs(y - 125) in (125, 126)]
    u = np.resize(pairs, (6, 8 * p.Y, 2)).swapaxes(1, 2).reshape(6, -1)
    c2 = seeded_ints("nibbles", 0, 16, *u.shape)
    c1 = np.pad((16 * c2 + 8 - u) % 251, ((0, 0), (0, p.n - 16 * p.Y)))
    ciphertexts = rows([pack(first, 8) + pack(second, 4) for first, second in zip(c1, c2, strict=True)], device)
    s = scheme.prepare_secret_key(rows([secret_key.ljust(kem.secret_key_bytes, b"\0")], device))[3]

    words = byte_rows(scheme._received_word(s, ciphertexts))

    assert len(pairs) <= 6 * 8 * p.Y
    assert words == [pack(abs(line - 125).reshape(2, -1).sum(axis=0) == 125, 1) for line in u]


def test_decryption_is_exact_at_the_largest_sums_and_for_malformed_keys(kem, device):
    # A rejection hides what was decrypted, so this looks inside.
    p, scheme = lac.PARAMETERS[kem.name], kem._scheme
    runs = [*range(p.h), *range(p.n - p.h, p.n)]  # the ring's sign makes all 2h terms agree
    lists = [runs, runs[::-1], [65535] * 2 * p.h, seeded_ints("positions", 0, 65536, 2 * p.h)]
    keys = [pack(positions, 16).ljust(kem.secret_key_bytes, b"\0") for positions in lists for _ in range(3)]
    junk = as_bytes(seeded("junk", kem.ciphertext_bytes))
    ciphertexts = [b"\xfa" * p.n + junk[p.n :], b"\xff" * p.n + junk[p.n :], junk] * len(lists)

    words = scheme._received_word(scheme.prepare_secret_key(rows(keys, device))[3], rows(ciphertexts, device))

    assert byte_rows(words) == [lac.received_word(kem.name, *pair) for pair in zip(keys, ciphertexts, strict=True)]


def test_stored_positions_count_mod_n_but_are_hashed_as_stored(kem, device):
    p = lac.PARAMETERS[kem.name]
    public_key, secret_key, ciphertext, shared_secret = exchange(kem.name)
    raised = pack(unpack(secret_key[: 4 * p.h], 16) + 65536 - p.n, 16) + public_key
    junk = bytes(len(ciphertext))

    secrets = decaps(kem, device, [raised], [ciphertext, junk])

    assert secrets == [shared_secret, lac.rejection(kem.name, raised, junk)]
    assert secrets[1] != lac.rejection(kem.name, secret_key, junk)


def test_every_public_key_is_accepted_and_b_counts_mod_251(kem, device):
    n, messages = lac.PARAMETERS[kem.name].n, messages_for(kem.name, 1)
    public_key = b"\xff" * kem.public_key_bytes

    ciphertexts, _ = encaps(kem, device, public_key, messages)

    assert kem.is_valid_public_key(row(public_key, device))
    assert ciphertexts == [lac.encrypt(kem.name, public_key[:32] + b"\x04" * n, *messages)]


def test_a_secret_key_lists_distinct_unsorted_positions(kem, device):
    p = lac.PARAMETERS[kem.name]
    for secret_key in byte_rows(seeded_keys(kem, 20, device=device).secret_key):
        positions = list(unpack(secret_key[: 4 * p.h], 16))
        assert len(set(positions) & set(range(p.n))) == 2 * p.h
        assert positions[: p.h] != sorted(positions[: p.h])
