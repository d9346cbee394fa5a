// High and low parts of coefficients (FIPS 204, section 7.4). An Int is int, or a SIMD vector of them.
//
// Secrets  Every value. Nothing here branches or divides; x >> 31 is the mask of a negative x.
#pragma once

#include "core/dsa/jobs.h"

namespace torchkem::dsa {

// x mod q, in [0, q), for x in (-q, 2q).
template <class Int>
TORCHKEM_INLINE Int residue(Int x) {
#ifdef __CUDA_ARCH__
  return min(min(static_cast<uint32_t>(x), static_cast<uint32_t>(x + kQ)), static_cast<uint32_t>(x - kQ));
#else
  return x + (x >> 31 & kQ) - ((kQ - 1 - x) >> 31 & kQ);
#endif
}

// The number below q/4 in size that is congruent to x, for x in (-q/4, 5q/4).
template <class Int>
TORCHKEM_INLINE Int centred(Int x) {
  return x - ((kQ / 2 - x) >> 31 & kQ);
}

// The first (0) or second (1) of two centred values that were paired.
template <class Int>
TORCHKEM_INLINE Int unpair(Int both, int which) {
  constexpr int kUnit = 1 << TransformFields::kPairShift;
  Int second = (both + kUnit / 2) >> TransformFields::kPairShift;
  return which ? second : both - second * kUnit;
}

// Negative if |x| >= bound. Several can be gathered with |.
template <class Int>
TORCHKEM_INLINE Int reaches(Int x, int bound) {
  return (bound - 1 - x) | (bound - 1 + x);
}

template <class Int>
struct Parts {
  Int high, low;
};

// Power2Round (Algorithm 35) of t in [0, q), with the low part as skEncode stores it.
template <class Int>
TORCHKEM_INLINE Parts<Int> power2round(Int t) {
  constexpr int kUnit = 1 << kDroppedBits;
  Int high = (t + (kUnit / 2 - 1)) >> kDroppedBits;
  return {high, high * kUnit + kUnit / 2 - t};
}

// Decompose (Algorithm 36) of r in [0, q).
template <class Set, class Int>
TORCHKEM_INLINE Parts<Int> decompose(Int r) {
  // 2 * gamma2 is 512 times the divisor. What is left to divide is so small that 25 bits of a reciprocal are exact.
  constexpr int kDivisor = Set::gamma2 / 256, kReciprocal = (1 << 25) / kDivisor + 1;
  static_assert(Set::gamma2 % 256 == 0 && (kQ + Set::gamma2) / 512 * kDivisor < 1 << 25);
  Int high = ((r + (Set::gamma2 - 1)) >> 9) * kReciprocal >> 25, wraps = (Set::kHighs - 1 - high) >> 31;
  return {high & ~wraps, r - high * (2 * Set::gamma2) + wraps};
}

// UseHint (Algorithm 40). `hint` is a mask.
template <class Set, class Int>
TORCHKEM_INLINE Int use_hint(Int r, Int hint) {
  auto [high, low] = decompose<Set>(r);
  high += hint & ((low - 1) >> 31 | 1);
  return (high + (high >> 31 & Set::kHighs)) & (high - Set::kHighs) >> 31;
}

// All that signing needs of w once it has been hashed: twice its low part, less 1 unless its high part is 0.
//
// Let v be the low part, less c * s2, plus c * t0. MakeHint (Algorithm 39) gives 1 if |v| > gamma2, or if v = -gamma2
// and the high part is not 0. Those are just the cases in which this form of v exceeds 2 * gamma2 in size.
template <class Set, class Int>
struct LowPart {
  Int doubled;

  static TORCHKEM_INLINE LowPart of(Parts<Int> w) { return {2 * w.low + (-w.high >> 31)}; }

  TORCHKEM_INLINE LowPart plus(Int x) const { return {doubled + 2 * x}; }

  // Each is negative if so.
  TORCHKEM_INLINE Int is_too_large() const { return reaches((doubled + 1) >> 1, Set::gamma2 - Set::beta); }
  TORCHKEM_INLINE Int needs_hint() const { return reaches(doubled, 2 * Set::gamma2 + 1); }
};

}  // namespace torchkem::dsa
