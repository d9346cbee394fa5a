// Shuffles within each 16 bytes, of vectors of any width. Compilers make one instruction of a zip.
#pragma once

#include <utility>

#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// The interleaving of the low (0) or high (1) halves of each 16 bytes.
template <int Half, class Vector, int... Lane>
TORCHKEM_INLINE Vector zip(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
  constexpr int kRun = 16 / sizeof a[0];
  return Vector{(Lane % 2 ? b : a)[Lane / kRun * kRun + (Half * kRun + Lane % kRun) / 2]...};
}

template <int Half, class Vector>
TORCHKEM_INLINE Vector zip(Vector a, Vector b) {
  return zip<Half>(a, b, std::make_integer_sequence<int, kLanes<Vector>>());
}

// Transposes the 8x8 words in each 16-byte column of the vectors: three perfect shuffles.
template <class Words>
TORCHKEM_INLINE void transpose(Words (&x)[8]) {
  TORCHKEM_UNROLL
  for (int pass = 0; pass < 3; ++pass) {
    Words was[8];
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) was[i] = x[i];
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) x[2 * i] = zip<0>(was[i], was[i + 4]), x[2 * i + 1] = zip<1>(was[i], was[i + 4]);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
