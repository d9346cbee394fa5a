// AES and carry-less products by the processor's own instructions, which no level implies: a caller asks for them
// first.
#pragma once

#include "core/ciphers/aes.h"
#include "cpu/common/simd.h"

#ifdef __AVX2__
#include <cpuid.h>

namespace torchkem::cpu::TORCHKEM_LEVEL::aes_ni {

// Vectors to encrypt at once, which hides the latency of a round.
constexpr int kBatch = 8;

// Whether a vector may be one block, and whether it may be two (VAES).
inline bool available() { return __builtin_cpu_supports("aes"); }

inline bool available_for_pairs() {
  static const bool found = [] {
    unsigned a, b, c, d;  // older compilers have no name for this feature
    return available() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c & bit_VAES);
  }();
  return found;
}

// In assembly, since an intrinsic would tie its caller to one width and to a target of its own.
// Volatile, so that it is never moved ahead of the test for it.
template <class Vector>
TORCHKEM_INLINE Vector round(Vector blocks, Vector key) {
  asm volatile("vaesenc %1, %0, %0" : "+x"(blocks) : "x"(key));
  return blocks;
}

template <class Vector>
TORCHKEM_INLINE Vector last_round(Vector blocks, Vector key) {
  asm volatile("vaesenclast %1, %0, %0" : "+x"(blocks) : "x"(key));
  return blocks;
}

// Of a's half number OfA and b's half number OfB.
template <int OfA, int OfB>
TORCHKEM_INLINE Pair carryless(Pair a, Pair b) {
  Pair product;
  asm volatile("vpclmulqdq %3, %2, %1, %0" : "=x"(product) : "x"(a), "x"(b), "i"(OfA | OfB << 4));
  return product;
}

template <int KeyBytes>
struct RoundKeys {
  Quad of[aes::rounds_for(KeyBytes) + 1];

  TORCHKEM_INLINE explicit RoundKeys(const uint8_t* key) {
    constexpr int kGiven = KeyBytes / 16, kRounds = aes::rounds_for(KeyBytes);
    std::memcpy(of, key, KeyBytes);
    uint32_t constant = 1;
    TORCHKEM_UNROLL
    for (int round = kGiven; round <= kRounds; ++round) {
      // With one word in every column ShiftRows does nothing, so the last round is SubWord and an addition.
      bool rotates = (round & (kGiven - 1)) == 0;
      __m128i last = _mm_shuffle_epi8((__m128i)of[round - 1], _mm_set1_epi32(rotates ? 0x0c0f0e0d : 0x0f0e0d0c));
      __m128i sums = (__m128i)of[round - kGiven];
      sums ^= _mm_slli_si128(sums, 4);
      sums ^= _mm_slli_si128(sums, 8);
      of[round] = (Quad)(sums ^ last_round(last, _mm_set1_epi32(rotates ? constant : 0)));
      if (rotates) constant = aes::next_constant(constant);
    }
  }
};

template <class Vector, int Keys>
TORCHKEM_INLINE void encrypt(const Vector (&round_keys)[Keys], Vector (&batch)[kBatch]) {
  TORCHKEM_UNROLL
  for (Vector& blocks : batch) blocks ^= round_keys[0];
#pragma GCC unroll 1  // unrolled, the keys would push the blocks out of the registers
  for (int i = 1; i < Keys - 1; ++i) {
    TORCHKEM_UNROLL
    for (Vector& blocks : batch) blocks = round(blocks, round_keys[i]);
  }
  TORCHKEM_UNROLL
  for (Vector& blocks : batch) blocks = last_round(blocks, round_keys[Keys - 1]);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::aes_ni
#endif
