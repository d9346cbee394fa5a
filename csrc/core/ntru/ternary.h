// Ternary values (-1, 0, 1) and their digits mod 3 (2, 0, 1). A Word is an integer or a SIMD vector of them.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

// Reads only the two low bits, so any value gives a digit.
template <class Word>
TORCHKEM_INLINE Word digit_of(Word value) {
  return (value & 1) + (value & (value >> 1) & 1);
}

// The digit 3 gives 0.
template <class Word>
TORCHKEM_INLINE Word value_of(Word digit) {
  return (digit & 1) - (digit >> 1);
}

// The low bits of a sorting key in the fixed-weight sampler: the digit that starts at place i.
TORCHKEM_INLINE uint32_t starting_digit(int i, int weight) { return i < weight / 2 ? 1 : i < weight ? 2 : 0; }

// A bit per coefficient in each plane. `negative` means nothing where `nonzero` is clear, or mod 2.
template <class Word>
struct Trits {
  Word nonzero, negative;
};

// The word that starts `by` bits into low || high, for a Word of `Bits` bits, mod P = 2 or 3.
template <int P, int Bits, class Word>
TORCHKEM_INLINE Trits<Word> straddle(Trits<Word> low, Trits<Word> high, int by) {
  return {low.nonzero >> by | high.nonzero << (Bits - by),
          P == 2 ? Word{} : low.negative >> by | high.negative << (Bits - by)};
}

// floor(x / 3) = x * kThird >> 17 for every x below 2^16.
constexpr uint32_t kThird = 43691;  // ceil(2^17 / 3)

}  // namespace torchkem
