// Reduction by any public q from 2 to 2^16, with no division and no branch on the value.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

struct Modulus {
  uint32_t value;
  uint32_t reciprocal;  // floor(2^32 / q)
  uint32_t multiple;    // the largest multiple of q up to 2^31
  uint32_t two_to_32;   // 2^32 mod q
  bool power_of_two;    // then sums may wrap at 2^16 or 2^32

  static TORCHKEM_INLINE constexpr Modulus of(uint32_t q) {
    constexpr uint64_t kWord = uint64_t{1} << 32;
    return {q, static_cast<uint32_t>(kWord / q), (1u << 31) / q * q, static_cast<uint32_t>(kWord % q),
            (q & (q - 1)) == 0};
  }

  // Each gives a value in [0, q).
  TORCHKEM_INLINE uint32_t reduce(uint32_t x) const {
    if (power_of_two) return x & (value - 1);
    // Barrett's estimate of the quotient is right or one too small.
#ifdef __CUDA_ARCH__
    uint32_t rest = x - __umulhi(x, reciprocal) * value;
    return min(rest, rest - value);  // one instruction, and no branch
#else
    uint32_t less = x - static_cast<uint32_t>(uint64_t{x} * reciprocal >> 32) * value - value;
    return less + (value & static_cast<int32_t>(less) >> 31);
#endif
  }

  // x is read as signed. Unless q is a power of two, it is at most 2^31 - 2^16 in size.
  TORCHKEM_INLINE uint32_t reduce_signed(uint32_t x) const { return reduce(x + multiple); }

  TORCHKEM_INLINE uint32_t reduce_long(uint64_t x) const { return reduce(reduce(x >> 32) * two_to_32 + reduce(x)); }

  // Calls f with this modulus, from one of two places, so that the compiler knows which kind f is given.
  template <class F>
  TORCHKEM_INLINE void specialised(F f) const {
    if (power_of_two) return f(Modulus{value, 0, 0, 0, true});
    f(Modulus{value, reciprocal, multiple, two_to_32, false});
  }
};

}  // namespace torchkem
