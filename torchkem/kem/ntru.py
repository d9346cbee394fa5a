"""NTRU-HPS and NTRU-HRSS, as submitted to round 3 of NIST's process.

Products are mod x^n - 1. Phi is 1 + x + ... + x^(n-1), and a ternary value is -1, 0 or 1.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchkem import ops
from torchkem.kem.scheme import Prepared, Scheme, Sizes
from torchkem.rings import CyclicRing

H = ops.sha3_256


@dataclass(frozen=True, kw_only=True)
class Ntru(Scheme):
    """The KEM that HPS and HRSS share."""

    status = "research"
    unfit_for_files = None
    cuda_engines = CyclicRing.ENGINES

    n: int
    log_q: int
    weight: int = 0  # of g and m, where it is fixed

    @cached_property
    def ring(self) -> CyclicRing:
        return CyclicRing(self.n, 1 << self.log_q, self.engine)

    @cached_property
    def sizes(self) -> Sizes:
        wide, coins = self._bytes(self.log_q), self._sampler_bytes
        return Sizes(wide, 2 * self._ternary_bytes + wide + 32, wide, 32, keygen_coins=coins + 32, encaps_coins=coins)

    @property
    def scratch_bytes(self) -> int:
        return 12 * 2 * ops.padded(self.n)

    def keygen(self, coins: Tensor) -> tuple[Tensor, Tensor]:
        ring, n = self.ring, self.n
        f, G = self._sample_f_G(coins[:, : n - 1], coins[:, n - 1 : -32])
        z = coins[:, -32:]
        v = ring.invert(ring.multiply_ternary(G, f))
        h = self._pack(ring.multiply(ring.multiply(v, G, b_bits=4), G, b_bits=4))
        h_inverse = self._pack(ring.reduce(ring.multiply_ternary(ring.multiply_ternary(v, f), f)))
        f_3 = ops.invert(f, n, 3)
        return h, ops.concat([ops.pack_trits(f, n), ops.pack_trits(f_3, n), h_inverse, z])

    def encaps(self, key: Prepared, coins: Tensor) -> tuple[Tensor, Tensor]:
        (h,) = key
        r = ops.sample_ternary(coins[:, : self.n - 1], self.n, correlated=False)
        m = self._sample_m(coins[:, self.n - 1 :])
        c = ops.linear((1, self.ring.multiply_ternary(h, r)), (1, self._lift(m)))
        return self._pack(c), self._shared_secret(r, m)

    def decaps(self, key: Prepared, ciphertext: Tensor) -> Tensor:
        ring = self.ring
        f, f_3, h_inverse, z = key
        c = self._unpack(ciphertext, zero_sum=True)
        a = ring.reduce_mod3(ring.multiply_ternary(c, f))
        m = ring.reduce_mod3(ring.multiply_ternary(a, f_3))  # sums stay below q/2, so centring restores them
        r = ring.reduce(ring.multiply(ops.linear((1, c), (-1, self._lift(m))), h_inverse))
        # Which rows are valid is secret, so one op checks and chooses, and no mask reaches Python.
        spare_bits = -(self.n - 1) * self.log_q % 8
        accepted, rejected = self._shared_secret(r, m), H(z, ciphertext)
        return ops.select_if_well_formed(r, m, ciphertext, accepted, rejected, self.n, self.weight, spare_bits)

    def prepare_public_key(self, public_key: Tensor) -> Prepared:
        return (self._unpack(public_key, zero_sum=True),)

    def prepare_secret_key(self, secret_key: Tensor) -> Prepared:
        fields = [self._ternary_bytes, self._ternary_bytes, self._bytes(self.log_q), 32]
        f, f_3, h_inverse, z = secret_key.split(fields, dim=-1)
        return ops.unpack_trits(f, self.n), ops.unpack_trits(f_3, self.n), self._unpack(h_inverse, zero_sum=False), z

    def _shared_secret(self, r: Tensor, m: Tensor) -> Tensor:
        return H(ops.pack_trits(r, self.n), ops.pack_trits(m, self.n))

    def _pack(self, a: Tensor) -> Tensor:
        return ops.pack_bits(a, self.n - 1, self.log_q)

    def _unpack(self, data: Tensor, zero_sum: bool) -> Tensor:
        return ops.unpack_bits(data, self.n - 1, self.log_q, zero_sum)

    def _bytes(self, bits: int) -> int:
        """The length of n - 1 fields of so many bits."""
        return -(-(self.n - 1) * bits // 8)

    @property
    def _ternary_bytes(self) -> int:
        return -(-(self.n - 1) // 5)

    @property
    @abstractmethod
    def _sampler_bytes(self) -> int: ...

    @abstractmethod
    def _sample_f_G(self, head: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        """f, and the multiple G of g that makes h = G / f."""

    @abstractmethod
    def _sample_m(self, tail: Tensor) -> Tensor: ...

    @abstractmethod
    def _lift(self, m: Tensor) -> Tensor: ...


class NtruHps(Ntru):
    @property
    def _sampler_bytes(self) -> int:
        return self._bytes(8 + 30)

    def _sample_f_G(self, head: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        return ops.sample_ternary(head, self.n, correlated=False), ops.linear((3, self._sample_m(tail)))

    def _sample_m(self, tail: Tensor) -> Tensor:
        return ops.sample_fixed_weight(tail, self.n, self.weight)

    def _lift(self, m: Tensor) -> Tensor:
        return m


class NtruHrss(Ntru):
    @property
    def _sampler_bytes(self) -> int:
        return self._bytes(8 + 8)

    def _sample_f_G(self, head: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        f, g = (ops.sample_ternary(coins, self.n, correlated=True) for coins in (head, tail))
        words = g.view(torch.uint8)
        x_g = ops.concat([words[:, -2:], words[:, :-2]]).view(g.dtype)  # the value that rolls around is zero padding
        return f, ops.linear((3, x_g), (-3, g))

    def _sample_m(self, tail: Tensor) -> Tensor:
        return ops.sample_ternary(tail, self.n, correlated=False)

    def _lift(self, m: Tensor) -> Tensor:
        return ops.lift(m, self.n)


SCHEMES = (
    NtruHps(name="ntru-hps-2048-509", n=509, log_q=11, weight=254),
    NtruHps(name="ntru-hps-2048-677", n=677, log_q=11, weight=254),
    NtruHps(name="ntru-hps-4096-821", n=821, log_q=12, weight=510),
    NtruHrss(name="ntru-hrss-701", n=701, log_q=13),
)
