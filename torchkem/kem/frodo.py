"""FrodoKEM, its unsalted form eFrodoKEM, and the research sets Frodo-II and TensorFro in that same form.

A name that ends in _T holds its matrix transposed, because products run along the lines of both operands.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkem import ops
from torchkem.kem.scheme import SINGLE_USE, Prepared, Scheme, Sizes, Status
from torchkem.rings.matrices import MatrixRing
from torchkem.rings.seeded_matrix import SeededMatrix

SEED_A_BYTES = 16
KEYGEN_TAG, ENCAPS_TAG = 0x5F, 0x96


@dataclass(frozen=True, kw_only=True)
class Frodo(Scheme):
    status: ClassVar[Status] = "research"
    cuda_engines = MatrixRing.ENGINES

    n: int
    n_bar: int = 8  # columns of S
    m_bar: int = 8  # rows of S'
    D: int  # q = 2^D
    B: int  # message bits in an entry
    L: int  # bytes in a message, a hash or a shared secret
    thresholds: tuple[int, ...]  # of the noise
    aes: bool = False  # whether A comes from AES, or from SHAKE128
    salted: bool = False

    @property
    def unfit_for_files(self) -> str | None:
        return None if self.salted else SINGLE_USE

    @cached_property
    def ring(self) -> MatrixRing:
        return MatrixRing(1 << self.D, self.engine)

    @cached_property
    def matrix(self) -> SeededMatrix:
        return SeededMatrix(self.ring, self.n, self.aes)

    @cached_property
    def sizes(self) -> Sizes:
        L, public_key = self.L, SEED_A_BYTES + self._packed(self.n * self.n_bar)
        return Sizes(
            public_key=public_key,
            secret_key=2 * L + public_key + 2 * self.n * self.n_bar,
            ciphertext=sum(self._ciphertext_fields),
            shared_secret=L,
            keygen_coins=L + self._seed_SE_bytes + SEED_A_BYTES,
            encaps_coins=L + self._salt_bytes,
        )

    @property
    def scratch_bytes(self) -> int:
        # Strips of A come on top, from a budget of their own.
        matrices = 7 * self.m_bar * ops.pitch(self.n) + 8 * self.m_bar * ops.pitch(self.n_bar)
        return 2 * self.sizes.secret_key + self.sizes.ciphertext + matrices

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        s, seed_SE, z = coins.split([self.L, self._seed_SE_bytes, SEED_A_BYTES], dim=-1)
        seed_A = ops.declassify(self._xof(z, size=SEED_A_BYTES), "it goes into the public key")
        S_T, P_T = self._keygen_noise(seed_SE)  # P starts as E
        P_T += self.matrix.right_product(seed_A, S_T)
        public_key = ops.concat([seed_A, self._pack(P_T, self.n, transposed=True)])
        S_bytes = S_T[..., : self.n].to(torch.int16).flatten(1).view(torch.uint8)
        return public_key, ops.concat([s, public_key, S_bytes, self._xof(public_key, size=self.L)])

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        mu, salt = coins.split([self.L, self._salt_bytes], dim=-1)
        ciphertext, k = self._encrypt(key, mu, salt)
        return ciphertext, self._xof(ciphertext, k, size=self.L)

    def decaps(self, key: Prepared, ciphertext: Tensor) -> Tensor:
        *public, s, S_high, S_low = key
        c1, c2, salt = ciphertext.split(self._ciphertext_fields, dim=-1)
        again, k = self._encrypt(public, self._decrypt([S_high, S_low], c1, c2), salt)
        # Which rows match is secret, so one op compares and chooses, and no mask reaches Python.
        return self._xof(ciphertext, ops.select_if_equal(ciphertext, again, k, s), size=self.L)

    def prepare_public_key(self, public_key: Tensor) -> Prepared:
        return *self._decode_public_key(public_key), self._xof(public_key, size=self.L)

    def prepare_secret_key(self, secret_key: Tensor) -> Prepared:
        fields = [self.L, self.sizes.public_key, 2 * self.n * self.n_bar, self.L]
        s, public_key, S_bytes, pkh = secret_key.split(fields, dim=-1)
        public_key = ops.declassify(public_key, "it is the public key")
        # A malformed key may hold any 16-bit entries, and they count mod q.
        S_T = ops.concat([S_bytes]).view(torch.int16).unflatten(1, (self.n_bar, self.n))
        return *self._decode_public_key(public_key), pkh, s, *(limb.flatten(1) for limb in self.ring.to_limbs(S_T))

    def prepare_for_reuse(self, key: Prepared) -> Prepared:
        return self.matrix.whole(key[0]), *key[1:]

    def _encrypt(self, key: Prepared, mu: Tensor, salt: Tensor) -> tuple[Tensor, Tensor]:
        """The ciphertext, and the key k that goes into the shared secret."""
        A, P_T, pkh = key
        both = self._xof(pkh, mu, salt, size=self._seed_SE_bytes + self.L)
        seed_SE, k = both.split([self._seed_SE_bytes, self.L], dim=-1)
        S, E_1, E_2 = self._encaps_noise(seed_SE)
        c1 = self._pack(self.matrix.left_product(S, A, E_1), self.n)
        c2 = self._pack(self.ring.multiply(S, P_T.unflatten(1, (self.n_bar, -1)), E_2 + self._encode(mu)), self.n_bar)
        return ops.concat([c1, c2, salt]), k

    def _decrypt(self, S_T: Prepared, c1: Tensor, c2: Tensor) -> Tensor:
        U, C = self._unpack(c1, self.m_bar, self.n), self._unpack(c2, self.m_bar, self.n_bar)
        US_T = self.ring.multiply_limbs([limb.unflatten(1, (self.n_bar, -1)) for limb in S_T], U)
        return self._decode(C[..., : self.n_bar] - US_T[..., : self.m_bar].mT)

    def _decode_public_key(self, public_key: Tensor) -> tuple[Tensor, Tensor]:
        P_T = self._unpack(public_key[:, SEED_A_BYTES:], self.n_bar, self.n, transposed=True)
        return public_key[:, :SEED_A_BYTES], P_T.flatten(1)

    def _keygen_noise(self, seed_SE: Tensor) -> tuple[Tensor, Tensor]:
        """S^T and E^T. The standard samples the first as it is, and the second as E."""
        n, n_bar = self.n, self.n_bar
        S, E = self._words(KEYGEN_TAG, seed_SE, [n_bar * n, n * n_bar])
        return self._sample(S, n_bar, n, small=True), self._sample(E, n_bar, n, transposed=True)

    def _encaps_noise(self, seed_SE: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """S', E' and E''."""
        n, n_bar, m_bar = self.n, self.n_bar, self.m_bar
        S, E_1, E_2 = self._words(ENCAPS_TAG, seed_SE, [m_bar * n, m_bar * n, m_bar * n_bar])
        return self._sample(S, m_bar, n, small=True), self._sample(E_1, m_bar, n), self._sample(E_2, m_bar, n_bar)

    def _encode(self, mu: Tensor) -> Tensor:
        """B bits of mu in the top of each entry, and zeros in the entries that are left over."""
        fields = _regroup(mu.to(torch.int16), 8, self.B) << (self.D - self.B)
        entries = pad(fields, (0, self.m_bar * self.n_bar - fields.shape[1])).unflatten(1, (self.m_bar, self.n_bar))
        return pad(entries, (0, ops.pitch(self.n_bar) - self.n_bar))

    def _decode(self, M: Tensor) -> Tensor:
        rounded = (M.flatten(1) + (1 << (self.D - self.B - 1))) >> (self.D - self.B)
        return _regroup(rounded[:, : 8 * self.L // self.B], self.B, 8).to(torch.uint8)

    def _xof(self, *message: Tensor, size: int) -> Tensor:
        return (ops.shake128 if self.L == 16 else ops.shake256)(*message, size=size)

    def _words(self, tag: int, seed_SE: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
        stream = self._xof(seed_SE.new_full((1, 1), tag), seed_SE, size=2 * sum(counts))
        return stream.view(torch.int16).split(counts, dim=-1)

    def _sample(self, words: Tensor, lines: int, length: int, transposed: bool = False, small: bool = False) -> Tensor:
        return ops.sample_matrix(words, self.thresholds, lines, length, transposed, small).unflatten(1, (lines, -1))

    def _pack(self, M: Tensor, length: int, transposed: bool = False) -> Tensor:
        return ops.pack_matrix(M.flatten(1), self.D, M.shape[1], length, transposed)

    def _unpack(self, data: Tensor, lines: int, length: int, transposed: bool = False) -> Tensor:
        return ops.unpack_matrix(data, self.D, lines, length, transposed).unflatten(1, (lines, -1))

    def _packed(self, entries: int) -> int:
        return -(-entries * self.D // 8)

    @property
    def _ciphertext_fields(self) -> list[int]:
        return [self._packed(self.m_bar * self.n), self._packed(self.m_bar * self.n_bar), self._salt_bytes]

    @property
    def _salt_bytes(self) -> int:
        return 2 * self.L if self.salted else 0

    @property
    def _seed_SE_bytes(self) -> int:
        return 2 * self.L if self.salted else self.L


class StandardFrodo(Frodo):
    """The sets of ISO/IEC 18033-2, which leaves out those with n = 640."""

    status = "standard"


def _regroup(fields: Tensor, bits: int, new_bits: int) -> Tensor:
    """The low `bits` bits of each int16, as one little-endian string, cut into fields of `new_bits`."""
    places = torch.arange(8, dtype=torch.int16, device=fields.device)
    string = (fields[..., None] >> places[:bits] & 1).flatten(1)
    return (string.unflatten(1, (-1, new_bits)) << places[:new_bits]).sum(-1, dtype=torch.int16)


_SIGMA_2_8 = (4643, 13363, 20579, 25843, 29227, 31145, 32103, 32525, 32689, 32745, 32762, 32766)
_SIGMA_2_3 = (5638, 15915, 23689, 28571, 31116, 32217, 32613, 32731, 32760, 32766)
_SIGMA_1_4 = (9142, 23462, 30338, 32361, 32725, 32765)
_SIGMA_1_0 = (12547, 28389, 32360, 32752)

_LEVELS: tuple[tuple[type[Frodo], dict[str, Any]], ...] = (
    (Frodo, dict(n=640, D=15, B=2, L=16, thresholds=_SIGMA_2_8)),
    (StandardFrodo, dict(n=976, D=16, B=3, L=24, thresholds=_SIGMA_2_3)),
    (StandardFrodo, dict(n=1344, D=16, B=4, L=32, thresholds=_SIGMA_1_4)),
)

SCHEMES = (
    *(
        kind(name=f"{family}-{level['n']}-{source}", aes=source == "aes", salted=family == "frodokem", **level)
        for family in ("frodokem", "efrodokem")
        for kind, level in _LEVELS
        for source in ("aes", "shake")
    ),
    Frodo(name="frodo-ii", n=570, n_bar=1, m_bar=256, D=11, B=1, L=32, thresholds=_SIGMA_1_0),
    Frodo(name="tensorfro", n=560, n_bar=11, m_bar=12, D=11, B=1, L=16, thresholds=_SIGMA_1_0),
)
