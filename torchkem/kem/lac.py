"""LAC-128, LAC-192 and LAC-256, as in the portable code of version v3a. The rejection secret is this project's own.

The ring is Z_251[x]/(x^n + 1). A small polynomial has h coefficients +1 and h coefficients -1.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import Prepared, Scheme, Sizes
from torchkem.rings import PolynomialRing

Q = 251
HALF = Q // 2
SEED = 32  # bytes
SMALL_BITS = 2


def prg(seed: Tensor, size: int) -> Tensor:
    return ops.aes256_ctr(seed, -(-size // 16) * 16)[:, :size]


@dataclass(frozen=True, kw_only=True)
class Bch:
    """A shortened, systematic BCH code that corrects t errors. Bit i of a polynomial is its coefficient of x^i."""

    message_bytes: int
    word_bytes: int
    t: int
    field: int
    generator: int

    def encode(self, m: Tensor) -> Tensor:
        size = self.word_bytes - self.message_bytes
        low_terms = (self.generator ^ 1 << self._parity_bits) << 8 * size - self._parity_bits
        return ops.bch_encode(m, self.message_bytes, list(low_terms.to_bytes(size)))

    def decode(self, word: Tensor) -> Tensor:
        """Reports no failure. Beyond t errors it gives some other message, which re-encryption rejects."""
        return ops.bch_decode(word, self.message_bytes, 8 * self.message_bytes + self._parity_bits, self.t, self.field)

    @property
    def _parity_bits(self) -> int:
        return self.generator.bit_length() - 1


@dataclass(frozen=True, kw_only=True)
class Lac(Scheme):
    status = "research"
    cuda_engines = PolynomialRing.ENGINES

    n: int
    h: int
    sampler_words: int
    code: Bch

    @cached_property
    def ring(self) -> PolynomialRing:
        return PolynomialRing(self.n, Q, self.engine, "negacyclic")

    @cached_property
    def sizes(self) -> Sizes:
        pk, m = SEED + self.n, self.code.message_bytes
        return Sizes(pk, 4 * self.h + pk, self.n + self._bits, m, keygen_coins=SEED, encaps_coins=m)

    @property
    def scratch_bytes(self) -> int:
        return 12 * 2 * self.n + self.sizes.secret_key + 3 * self.sizes.ciphertext

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        seed_a, seeds = prg(coins, 3 * SEED).split([SEED, 2 * SEED], dim=-1)
        seed_a = ops.declassify(seed_a, "it goes into the public key")
        positions = self._positions(ops.concat([seeds]))
        s, e = self._small(positions)
        b = self._noisy_product(self._uniform(seed_a), s, e)
        pk = ops.concat([seed_a, b])
        return pk, ops.concat([positions[:, : 4 * self.h], pk])

    def encaps(self, key: Prepared, m: Tensor) -> tuple[Tensor, Tensor]:
        seed_a, a, b = key
        return self._encrypt(seed_a, a, b, m), self._hash(m)

    def decaps(self, key: Prepared, ct: Tensor) -> Tensor:
        seed_a, a, b, s, z = key
        m = self.code.decode(self._received_word(s, ct))
        ct_again = self._encrypt(seed_a, a, b, m)
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return ops.select_if_equal(ct, ct_again, self._hash(m), self._hash(z, ct))

    def prepare_public_key(self, pk: Tensor) -> Prepared:
        """Nothing checks a key. A byte of b above 250 counts mod 251."""
        seed_a, b = pk.split([SEED, self.n], dim=-1)
        return seed_a, self._uniform(seed_a), b

    def prepare_secret_key(self, sk: Tensor) -> Prepared:
        positions, pk = sk.split([4 * self.h, self.sizes.public_key], dim=-1)
        pk = ops.declassify(pk, "it is the public key")
        return *self.prepare_public_key(pk), ops.place_signs(positions, self.n), self._hash(positions)

    def _encrypt(self, seed_a: Tensor, a: Tensor, b: Tensor, m: Tensor) -> Tensor:
        r, e1, e2 = self._small(self._positions(prg(ops.sha256(m, seed_a), 3 * SEED)))
        c1 = self._noisy_product(a, r, e1)

        count, codeword = 2 * self._bits, self.code.encode(m)
        y = ops.unpack_bits(ops.concat([codeword, codeword]), count, 1)
        # The designers add these two in a byte, so 250 + 125 gives 119.
        c2 = ops.residues(ops.linear((1, ops.residues(e2[:, :count], count, Q)), (HALF, y)), count, 256)
        c2 = ops.linear((1, c2), (1, self.ring.multiply(b, r, SMALL_BITS)[:, : ops.padded(count)]))
        return ops.concat([c1, ops.pack_bits(ops.residues(c2, count, Q), count, 4, shift=4)])

    def _received_word(self, s: Tensor, ct: Tensor) -> Tensor:
        """Decryption, up to the BCH decoder."""
        bits, count = self._bits, 2 * self._bits
        c1, c2 = ct.split([self.n, bits], dim=-1)
        product = self.ring.multiply(c1, s, SMALL_BITS)[:, : ops.padded(count)]
        u = ops.residues(ops.linear((16, ops.unpack_bits(c2, count, 4)), (-1, product), offset=8), count, Q)
        distances = ops.linear((1, u), offset=-HALF, absolute=True)
        distance = ops.linear((1, distances[:, :bits]), (1, distances[:, bits:count]))
        # A bit is 1 if that sum is at most 125: the sign of the sum less 126.
        return ops.pack_bits(distance, bits, 1, offset=(1 << 16) - (HALF + 1), shift=15)

    def _noisy_product(self, a: Tensor, s: Tensor, e: Tensor) -> Tensor:
        """a * s + e, a byte to a coefficient."""
        total = ops.linear((1, self.ring.multiply(a, s, SMALL_BITS)), (1, e))
        return ops.pack_bits(ops.residues(total, self.n, Q), self.n, 8)

    def _uniform(self, seed: Tensor) -> Tensor:
        return ops.replace_large_bytes(prg(seed, self.n), self._hash(seed), Q)

    def _positions(self, seeds: Tensor) -> Tensor:
        """2h positions for each of a row's seeds, side by side. The seeds have no gaps between their rows.

        If a seed's words run out, which has probability 2^-130 or less, the designers' code makes a second pass. That
        would be a branch on a secret, so here the shuffle ends. The positions are distinct all the same.
        """
        words = prg(seeds.view(-1, SEED), 2 * self.sampler_words)
        return ops.sample_positions(words, self.n, 2 * self.h).view(len(seeds), seeds.shape[1] // SEED * 4 * self.h)

    def _small(self, positions: Tensor) -> tuple[Tensor, ...]:
        """A polynomial for each of a row's lists of positions."""
        rows, lists = len(positions), positions.shape[1] // (4 * self.h)
        return ops.place_signs(positions.view(-1, 4 * self.h), self.n).view(rows, lists, self.n).unbind(1)

    def _hash(self, *message: Tensor) -> Tensor:
        return ops.sha256(*message)[:, : self.code.message_bytes]

    @property
    def _bits(self) -> int:
        """Of a codeword, with its padding. Each is sent in two coefficients, which take a byte together."""
        return 8 * self.code.word_bytes


_BCH_128 = Bch(message_bytes=16, word_bytes=24, t=8, field=0x11D, generator=0x16CE707E26B6F9977)
_BCH_192 = Bch(message_bytes=32, word_bytes=41, t=8, field=0x211, generator=0x1B8BA069B8B1FFE26E5)
_BCH_256 = Bch(
    message_bytes=32, word_bytes=55, t=20, field=0x211, generator=0x8787B17194F32690D909CA589DFBCE92F4241169FFF
)

SCHEMES = (
    Lac(name="lac-128", n=512, h=128, sampler_words=590, code=_BCH_128),
    Lac(name="lac-192", n=1024, h=128, sampler_words=495, code=_BCH_192),
    Lac(name="lac-256", n=1024, h=192, sampler_words=815, code=_BCH_256),
)
