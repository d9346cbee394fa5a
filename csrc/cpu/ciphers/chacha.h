// ChaCha20 with a block per 32-bit SIMD lane.
#pragma once

#include "core/ciphers/chacha.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// AVX2 has no rotation, but a byte shuffle serves for half of ChaCha20's.
struct Rotate {
  TORCHKEM_INLINE U32 operator()(U32 x, int by) const {
#if defined(__AVX2__) && !defined(__AVX512BW__)
    U32 starts = U32{0, 1, 2, 3, 0, 1, 2, 3} * 0x04040404;
    if (by % 8 == 0) return (U32)_mm256_shuffle_epi8((__m256i)x, (__m256i)(starts + chacha::Rotate{}(0x03020100u, by)));
#endif
    return chacha::Rotate{}(x, by);
  }
};

// Calls f(lane, offset, bytes) with each 16 bytes of each lane's block.
template <class F>
TORCHKEM_INLINE void for_each_quad(const U32 (&key)[8], const U32 (&position)[4], F f) {
  U32 words[16];
  chacha::block(key, position, words, Rotate{});
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; i += 4) {
    transpose_quads(words + i);  // so that each 16 bytes belong to one block
    TORCHKEM_UNROLL
    for (int lane = 0; lane < kLanes<U32>; ++lane) {
      U64 x = (U64)words[i + lane % 4];
      f(lane, 4 * i, (Quad)Pair{x[lane / 4 * 2], x[lane / 4 * 2 + 1]});
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
