"""Every call that works on secrets, for the checks that watch it run.

A case is a function of `secret(*shape)`, which gives secret bytes, and of the device. It prepares its inputs and
returns the call to watch. `secret.mark(tensor)` makes a tensor that was computed here secret as a whole.
"""

from functools import partial

import torch
from support import PAST_FEW_POINTS, SPONGE_BATCHES, scaled, seeded

import torchkem
from torchkem import ops


def rows_of(kem):
    return scaled(kem.name, 3, 1)


def keygen(kem, secret, device):
    coins = secret(rows_of(kem), kem.keygen_coin_bytes)
    return lambda: kem.keygen(coins=coins)


def encaps(kem, prepared, secret, device):
    public_key, _ = kem.keygen(coins=seeded("public", rows_of(kem), kem.keygen_coin_bytes, device=device))
    call = kem.encapsulator(public_key[0]) if prepared else partial(kem.encaps, public_key)
    coins = secret(rows_of(kem), kem.encaps_coin_bytes)
    return lambda: call(coins=coins)


def decaps(kem, prepared, secret, device):
    """`secret.forged` says whether to damage the ciphertext. Whether it is valid is a secret too."""
    public_key, secret_key = kem.keygen(coins=secret.unmarked(rows_of(kem), kem.keygen_coin_bytes))
    coins = seeded("sent", rows_of(kem), kem.encaps_coin_bytes, device=device)
    ciphertext = secret.mark(kem.encaps(public_key[0] if prepared else public_key, coins=coins)[0] ^ secret.forged)
    secret.mark(secret_key)
    if prepared:
        return lambda: kem.decapsulator(secret_key[0])(ciphertext)
    return lambda: kem.decaps(secret_key, ciphertext)


def dsa_keygen(dsa, secret, device):
    coins = secret(3, 32)
    return lambda: dsa.keygen(coins=coins)


def dsa_sign(dsa, prepared, secret, device):
    """The messages are secret too. There are enough rows for each test to end some attempt."""
    secret_key = secret.mark(dsa.keygen(coins=secret.unmarked(9, 32)).secret_key)
    arguments = secret(9, 150), torch.arange(9, device=device) * 18, b"context", secret(9, 32)
    return lambda: dsa.signer(secret_key[0])(*arguments) if prepared else dsa.sign(secret_key, *arguments)


def x25519(secret, device):
    """Few rows and many take different kernels."""
    point, batches = secret(1, 32), [secret(rows, 32) for rows in (1, PAST_FEW_POINTS if device == "cuda" else 3)]

    def call():
        points = (point, ops.x25519_prepare(point))
        return [ops.x25519(scalars, one) for scalars in batches for one in points] + list(map(ops.x25519_base, batches))

    return call


def sponges(secret, device):
    """The schemes' cases have too few rows for the kernels that a GPU hashes and samples larger batches with."""
    messages = [secret(rows, 208) for rows in (SPONGE_BATCHES if device == "cuda" else [3])]
    seeds, hashes = messages[-1][:, :32], (ops.sha3_256, ops.sha3_512, partial(ops.shake128, size=200))
    fields = [
        (13, False, 128),
        (3, False, 256),
        *((bits, True, shake) for bits in (4, 6, 8, 10) for shake in (128, 256)),
    ]
    return lambda: [
        *(ops.sample_fields(seeds, 256, *kind) for kind in fields),
        *(digest(part) for digest in hashes for message in messages for part in (message, message[:, 1:])),
    ]


def seeded_products(secret, device):
    """Nor have they enough keys for the products that sample their own matrices."""
    rho, m = seeded("rho", 3, 32, device=device), secret(3, 32)

    def products(k):
        s, e = ops.sample_cbd(m, 2, 0, k), ops.sample_cbd(m, 2, k, k + 1)
        t_hat, _ = ops.ntt_key_product(rho, s, s, tensor_core=True)
        return ops.ntt_encrypt_product(rho, t_hat, s, e, m, tensor_core=True)

    return lambda: [products(k) for k in (2, 3, 4)]


def lone_hashes(secret, device):
    """A CPU hashes one row without SIMD."""
    key, message = secret(1, 32), secret(1, 208)
    return lambda: [ops.shake128(message, size=200), *(ops.hash_sha2(key, [message], size) for size in (32, 48))]


def chunks(secret, device):
    whole = 513 if device == "cuda" else 2  # a GPU has one kernel for up to 512 chunks, and one for more
    key, plain = secret(32).cpu(), secret(whole * 65536 + 1001).split([100, whole * 65536 + 901])
    sealed, opened = secret(whole * 65552 + 1017), secret(whole * 65536 + 1001)

    def call():
        for part in {2 * 65552 + 1017, len(sealed)}:
            ops.seal_chunks(key, 0, True, plain, 0, sealed[:part])
            ops.open_chunks(key, 0, True, [opened], 0, sealed[:part] ^ secret.forged)
        return opened

    return call


def digests(secret, device):
    data = secret(300 * 1024 + 100)
    return lambda: ops.blake3_pieces([data, data[1:40_000], data[:70]])


def hpke(kdf, aead, secret, device):
    suite, records = torchkem.hpke.Suite("x-wing", kdf, aead), secret(3, 3000)
    public_key, secret_key = suite.kem.keygen(coins=seeded("public", 32, device=device))
    suite.kem.encaps = partial(suite.kem.encaps, coins=secret(3, 64))
    aad, lengths = secret(3, 300), torch.tensor([0, 17, 3000], device=device)
    secret.mark(secret_key)

    def call():
        sealed = suite.seal(public_key, records, b"info", aad, lengths)
        return sealed, suite.open(secret_key, sealed ^ secret.forged, b"info", aad, lengths + suite.overhead).records

    return call


def replies(kdf, aead, secret, device):
    """Whether a request or a chunk opens is public here, so none is forged."""
    suite, records = torchkem.hpke.Suite("ml-kem-512", kdf, aead), secret(3, 40)
    public_key, secret_key = suite.kem.keygen(coins=seeded("public", 64, device=device))
    suite.kem.encaps = partial(suite.kem.encaps, coins=secret(3, 32))
    rows, lengths = torch.tensor([[2, 0, 2], [40, 17, 3]], device=device)
    secret.mark(secret_key)

    def call():
        sealed, ours = suite.request(public_key, records)
        theirs = suite.accept(secret_key, sealed).contexts
        writer, nonces = theirs.reply()
        chunks = ours.receive(nonces).open(*writer.seal(records, lengths, rows=rows), rows=rows).chunks
        return [chunks, theirs.export(b"label", 100)]

    return call


def products(engine, q, bound, secret, device):
    a, b = secret(2, 300, 8).view(torch.int64)[..., 0], secret(2, 300).view(torch.int8)
    options = {"engine": engine, "b_bound": bound}
    return lambda: [
        *(torchkem.convolve(a, b, q, ring=ring, **options) for ring in ("cyclic", "negacyclic", "prime")),
        torchkem.matmul(a, b.T, q, **options),
        torchkem.matmul(b, a.T, q, engine=engine),
    ]


def of_scheme(name, engine="auto"):
    kem = torchkem.get(name, engine=engine)
    cases = {"keygen": partial(keygen, kem)}
    for call in (encaps, decaps):
        cases |= {call.__name__: partial(call, kem, False), f"prepared {call.__name__}": partial(call, kem, True)}
    return {f"{name} {label}": case for label, case in cases.items()}


def of_signatures():
    cases = {}
    for dsa in map(torchkem.dsa.get, ("ml-dsa-44", "ml-dsa-65", "ml-dsa-87")):
        cases[f"{dsa.name} keygen"] = partial(dsa_keygen, dsa)
        cases |= {f"{dsa.name} {label}": partial(dsa_sign, dsa, label == "signer") for label in ("sign", "signer")}
    return cases


def of_products(engine="auto"):
    return {f"products mod {q}": partial(products, engine, q, bound) for q, bound in ((65521, None), (2048, 127))}


def of_ciphers():
    cases = {case.__name__: case for case in (x25519, sponges, lone_hashes, seeded_products, chunks, digests)}
    suites = [("hkdf-sha256", "chacha20-poly1305"), ("hkdf-sha384", "aes-256-gcm"), ("shake256", "aes-128-gcm")]
    return cases | {
        f"{case.__name__} {' '.join(one)}": partial(case, *one) for case in (hpke, replies) for one in suites
    }


def planted_branch(secret, device):
    """The sampler of the public matrix on a secret seed, with a bound at which half the streams need a fifth block."""
    return partial(ops.sample_uniform, secret(257 if device == "cuda" else 3, 32), 2, 2340)


def planted_address(secret, device):
    table, index = torch.arange(1 << 16, device=device), secret(256, 2).view(torch.int16)[:, 0].long() & 0xFF0F
    return lambda: table[index]


PLANTED = {"planted branch": planted_branch, "planted address": planted_address}


class Secrets:
    """Each label gives other bytes. `mark` may tell a tool about them."""

    def __init__(self, label, device, forged=False, mark=lambda tensor: tensor):
        self.label, self.device, self.forged, self.mark = label, device, int(forged), mark

    def unmarked(self, *shape):
        return seeded((self.label, shape), *shape, device=self.device)

    def __call__(self, *shape):
        return self.mark(self.unmarked(*shape))
