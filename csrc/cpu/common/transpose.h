// Shuffles of vectors of any width, which consist of 16-byte columns.
#pragma once

#include <utility>

#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

constexpr int kColumns = kVectorBytes / 16;

TORCHKEM_INLINE Pair column(U16 x, int j) { return Pair{((U64)x)[2 * j], ((U64)x)[2 * j + 1]}; }

// The vector whose column j is give(j).
template <class Give>
TORCHKEM_INLINE U16 from_columns(Give give) {
#ifdef __AVX2__
  auto two = [&](int j) { return _mm256_set_m128i((__m128i)give(j + 1), (__m128i)give(j)); };
#endif
#if defined(__AVX512BW__)
  return (U16)_mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(two(0)), two(2), 1);
#elif defined(__AVX2__)
  return (U16)two(0);
#else
  return (U16)give(0);
#endif
}

template <class From, class Vector, int... Lane>
TORCHKEM_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, From{}(Lane)...);
#else
  constexpr Vector kSources = {From{}(Lane)...};
  return __builtin_shuffle(a, b, kSources);
#endif
}

// The vector whose lane i is lane from(i) of a || b. `from` is evaluated at compile time.
template <class Vector, class From>
TORCHKEM_INLINE Vector shuffle(Vector a, Vector b, From) {
  return shuffle<From>(a, b, std::make_integer_sequence<int, kLanes<Vector>>());
}

// The interleaving of the low (0) or high (1) halves of each run of `Bytes`. For 16, it is one instruction.
template <int Half, int Bytes = 16, class Vector>
TORCHKEM_INLINE Vector zip(Vector a, Vector b) {
  constexpr int kRun = Bytes / sizeof a[0];
  return shuffle(a, b, [](int i) { return i % 2 * kLanes<Vector> + i / kRun * kRun + (Half * kRun + i % kRun) / 2; });
}

// The even (0) or odd (1) words of a || b, which undoes zip over whole vectors.
template <int Odd>
TORCHKEM_INLINE U32 unzip(U32 a, U32 b) {
#if defined(__AVX2__) && !defined(__AVX512BW__)  // GCC would take three instructions
  return (U32)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, Odd ? 0xdd : 0x88), 0xd8);
#else
  return shuffle(a, b, [](int i) { return 2 * i + Odd; });
#endif
}

// Transposes the 4x4 words in each 16-byte column of four vectors.
TORCHKEM_INLINE void transpose_quads(U32* x) {
  U32 a = zip<0>(x[0], x[2]), b = zip<1>(x[0], x[2]), c = zip<0>(x[1], x[3]), d = zip<1>(x[1], x[3]);
  x[0] = zip<0>(a, c), x[1] = zip<1>(a, c), x[2] = zip<0>(b, d), x[3] = zip<1>(b, d);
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
