// X25519 (RFC 7748) mod p = 2^255 - 19, on ten unsigned limbs of 26 and 25 bits in turn. See core/common/limbs.h.
//
// Bounds   A product is "tight": each limb is within 2^20 of its width. One sum or difference of tight values is below
//          3.1 * 2^26, so 19 times a limb fits 32 bits, and ten products of limbs fit 64.
// Secrets  The scalar and the result. Every step does the same work, and swaps are by mask.
#pragma once

#include "core/common/limbs.h"
#include "core/common/select.h"

namespace torchkem::x25519 {

TORCHKEM_INLINE constexpr int width(int limb) { return 26 - limb % 2; }
TORCHKEM_INLINE constexpr int offset(int limb) { return (51 * limb + 1) / 2; }
TORCHKEM_INLINE constexpr uint32_t mask(int limb) { return (1u << width(limb)) - 1; }

template <class Limbs>
struct Element {
  using Narrow = typename Limbs::Narrow;
  using Wide = typename Limbs::Wide;
  Narrow limb[10];

  TORCHKEM_INLINE Element operator+(const Element& other) const {
    Element sum;
    TORCHKEM_UNROLL
    for (int i = 0; i < 10; ++i) sum.limb[i] = limb[i] + other.limb[i];
    return sum;
  }

  // Adds 2p, so that no limb goes below zero.
  TORCHKEM_INLINE Element operator-(const Element& other) const {
    Element difference;
    TORCHKEM_UNROLL
    for (int i = 0; i < 10; ++i) difference.limb[i] = limb[i] + 2 * (mask(i) - (i == 0 ? 18 : 0)) - other.limb[i];
    return difference;
  }

  // Two odd limbs meet one bit above a limb's start, and 2^255 is 19.
  TORCHKEM_INLINE Element operator*(const Element& other) const {
    Wide sums[10] = {};
    TORCHKEM_UNROLL
    for (int j = 0; j < 10; ++j) {
      Narrow wrapped = times_19(other.limb[j]);
      TORCHKEM_UNROLL
      for (int i = 0; i < 10; ++i) {
        sums[(i + j) % 10] += Limbs::product(limb[i] << (i & j & 1), i + j < 10 ? other.limb[j] : wrapped);
      }
    }
    return carry(sums);
  }

  TORCHKEM_INLINE Element squared() const {
    Wide sums[10] = {};
    TORCHKEM_UNROLL
    for (int j = 0; j < 10; ++j) {
      Narrow wrapped = times_19(limb[j]);
      TORCHKEM_UNROLL
      for (int i = 0; i <= j; ++i) {
        sums[(i + j) % 10] += Limbs::product(limb[i] << ((i & j & 1) + (i < j)), i + j < 10 ? limb[j] : wrapped);
      }
    }
    return carry(sums);
  }

  TORCHKEM_INLINE Element times_small(uint32_t factor) const {
    Wide sums[10];
    TORCHKEM_UNROLL
    for (int i = 0; i < 10; ++i) sums[i] = Limbs::product(limb[i], Narrow{} + factor);
    return carry(sums);
  }

  // The power p - 2 = (2^250 - 1) * 2^5 + 11.
  TORCHKEM_INLINE Element inverse() const {
    // Each step takes the exponent 2^a - 1 to 2^(2a) - 1 and then, where 250 has a one bit, to 2^(2a+1) - 1.
    // Bits 0 ... 4 of 11 follow the same way, with no doubling.
    Element power = *this;
    TORCHKEM_KEEP_LOOP
    for (int step = 11, ones = 1; step >= 0; --step) {
      bool doubling = step >= 5, one_more = (250 << 5 | 11) >> step & 1;
      Element before = power;
      for (int i = doubling ? ones : 0; i > 0; --i) power = power.squared();
      if (doubling) power = power * before;
      if (one_more || !doubling) power = power.squared();
      if (one_more) power = power * *this;
      ones = 2 * ones + one_more;
    }
    return power;
  }

 private:
  static TORCHKEM_INLINE Narrow times_19(Narrow x) { return Narrow(Limbs::product(x, Narrow{} + 19)); }

  static TORCHKEM_INLINE Element carry(Wide (&sums)[10]) {
    Element out;
    TORCHKEM_UNROLL
    for (int i = 0; i < 10; ++i) {
      if (i > 0) sums[i] += sums[i - 1] >> width(i - 1);
      out.limb[i] = Narrow(sums[i]) & mask(i);
    }
    Wide over = sums[9] >> 25, wrapped = (over << 4) + (over << 1) + over + out.limb[0];
    out.limb[0] = Narrow(wrapped) & mask(0);
    out.limb[1] += Narrow(wrapped >> 26);
    return out;
  }
};

using Scalar = Element<ScalarLimbs>;

// Ignores bit 255, and accepts values from p on.
TORCHKEM_INLINE Scalar decode(const uint8_t* bytes) {
  Scalar x;
  TORCHKEM_UNROLL
  for (int i = 0; i < 10; ++i) {
    const uint8_t* at = bytes + offset(i) / 8;
    x.limb[i] = (at[0] | at[1] << 8 | at[2] << 16 | uint32_t{at[3]} << 24) >> offset(i) % 8 & mask(i);
  }
  return x;
}

// A tight value is below 2p. It has reached p if adding 19 carries into bit 255.
TORCHKEM_INLINE void encode(const Scalar& x, uint8_t* bytes) {
  uint32_t carry = 19;
  TORCHKEM_UNROLL
  for (int i = 0; i < 10; ++i) carry = (x.limb[i] + carry) >> width(i);
  uint64_t pending = 19 * carry;
  TORCHKEM_UNROLL
  for (int i = 0; i < 10; ++i) {
    pending += uint64_t{x.limb[i]} << offset(i) % 8;
    TORCHKEM_UNROLL
    for (int byte = offset(i) / 8; byte < offset(i + 1) / 8; ++byte, pending >>= 8) bytes[byte] = pending;
  }
  bytes[31] = pending & 0x7f;
}

// All ones where bit `index` of the clamped scalar is set.
TORCHKEM_INLINE uint32_t bit_mask(const uint8_t* scalar, int index) {
  return index == 254 ? ~0u : index < 3 ? 0 : ~zero_mask(scalar[index >> 3] >> (index & 7) & 1);
}

// The Montgomery ladder. mask_of(index) is bit_mask() as a Narrow.
template <class Limbs, class MaskOf>
TORCHKEM_INLINE Element<Limbs> multiply(const Element<Limbs>& u, MaskOf mask_of) {
  using Narrow = typename Limbs::Narrow;
  Element<Limbs> x2 = {Narrow{} + 1}, z2 = {}, x3 = u, z3 = x2;
  Narrow swapped{};
  TORCHKEM_KEEP_LOOP
  for (int index = 254; index >= 0; --index) {
    Narrow bit = mask_of(index), swap = bit ^ swapped;
    swapped = bit;  // the last three bits are 0, so the ladder ends unswapped
    TORCHKEM_UNROLL
    for (int i = 0; i < 10; ++i) {
      Narrow x = x2.limb[i], z = z2.limb[i];
      x2.limb[i] = select(swap, x3.limb[i], x), x3.limb[i] = select(swap, x, x3.limb[i]);
      z2.limb[i] = select(swap, z3.limb[i], z), z3.limb[i] = select(swap, z, z3.limb[i]);
    }
    Element<Limbs> a = x2 + z2, b = x2 - z2, da = (x3 - z3) * a, cb = (x3 + z3) * b;
    x3 = (da + cb).squared();
    z3 = u * (da - cb).squared();
    Element<Limbs> aa = a.squared(), bb = b.squared(), e = aa - bb;
    x2 = aa * bb;
    z2 = e * (aa + e.times_small(121665));
  }
  return x2 * z2.inverse();
}

}  // namespace torchkem::x25519
