// Poly1305's arithmetic mod 2^130 - 5 (RFC 8439), on five limbs of 26 bits. See core/common/limbs.h.
#pragma once

#include "core/common/limbs.h"

namespace torchkem::poly1305 {

constexpr uint32_t kMask = (1 << 26) - 1;

template <class Limbs>
struct Number {
  using Narrow = typename Limbs::Narrow;
  using Wide = typename Limbs::Wide;
  Narrow limb[5];

  // The 16 bytes low || high, plus `top` * 2^128.
  static TORCHKEM_INLINE Number from(Wide low, Wide high, uint32_t top) {
    return {Narrow(low) & kMask, Narrow(low >> 26) & kMask, Narrow(low >> 52 | high << 12) & kMask,
            Narrow(high >> 14) & kMask, Narrow(high >> 40) | top << 24};
  }

  TORCHKEM_INLINE Number operator+(const Number& other) const {
    Number sum;
    TORCHKEM_UNROLL
    for (int i = 0; i < 5; ++i) sum.limb[i] = limb[i] + other.limb[i];
    return sum;
  }

  // Limbs below 2^32 times limbs below 2^26 + 2^14 give limbs below 2^26 + 2^14. No sum reaches 21 * 2^58.01.
  TORCHKEM_INLINE Number operator*(const Number& other) const {
    Wide sums[5] = {};
    add_product_to(sums, other);
    return carry(sums);
  }

  TORCHKEM_INLINE void add_product_to(Wide (&sums)[5], const Number& other) const {
    TORCHKEM_UNROLL
    for (int i = 0; i < 5; ++i) {
      TORCHKEM_UNROLL
      for (int j = 0; j < 5; ++j) {
        Narrow factor = other.limb[j];
        sums[(i + j) % 5] += Limbs::product(limb[i], i + j < 5 ? factor : factor + (factor << 2));
      }
    }
  }

  static TORCHKEM_INLINE Number carry(Wide (&sums)[5]) {
    Number out;
    TORCHKEM_UNROLL
    for (int i = 0; i < 5; ++i) {
      if (i > 0) sums[i] += sums[i - 1] >> 26;
      out.limb[i] = Narrow(sums[i]) & kMask;
    }
    Wide over = sums[4] >> 26, wrapped = over + (over << 2) + out.limb[0];
    out.limb[0] = Narrow(wrapped) & kMask;
    out.limb[1] += Narrow(wrapped >> 26);
    return out;
  }
};

using Scalar = Number<ScalarLimbs>;

TORCHKEM_INLINE uint64_t join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

struct Tag {
  uint64_t low, high;
};

// A one-time key: the first eight words of a ChaCha20 block.
struct Key {
  Scalar r;
  Tag s;

  static TORCHKEM_INLINE Key from(const uint32_t* words) {
    return {
        Scalar::from(join(words[0], words[1]) & 0x0ffffffc0fffffff, join(words[2], words[3]) & 0x0ffffffc0ffffffc, 0),
        {join(words[4], words[5]), join(words[6], words[7])}};
  }

  // The AEAD's tag, from the polynomial over `aad_size` bytes of associated data and `size` of ciphertext.
  TORCHKEM_INLINE Tag tag(Scalar h, uint64_t size, uint64_t aad_size = 0) const {
    h = (h + Scalar::from(aad_size, size, 1)) * r;
    // h is below twice the modulus. It has reached the modulus if adding 5 carries into bit 130.
    uint32_t carry = 5;
    TORCHKEM_UNROLL
    for (int i = 0; i < 5; ++i) carry = (h.limb[i] + carry) >> 26;
    unsigned __int128 sum = (static_cast<unsigned __int128>(s.high) << 64 | s.low) + 5 * carry;
    TORCHKEM_UNROLL
    for (int i = 0; i < 5; ++i) sum += static_cast<unsigned __int128>(h.limb[i]) << 26 * i;
    return {static_cast<uint64_t>(sum), static_cast<uint64_t>(sum >> 64)};
  }
};

}  // namespace torchkem::poly1305
