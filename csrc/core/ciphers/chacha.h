// The ChaCha20 block function (RFC 8439). A Word is uint32_t, or a SIMD vector of them with one block per element.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem::chacha {

constexpr int kBlockBytes = 64;

struct Rotate {
  template <class Word>
  TORCHKEM_INLINE Word operator()(Word x, int by) const {
    return x << by | x >> (32 - by);
  }
};

template <class Word, class Rotation>
TORCHKEM_INLINE void quarter_round(Word& a, Word& b, Word& c, Word& d, Rotation rotate) {
  a += b, d = rotate(d ^ a, 16);
  c += d, b = rotate(b ^ c, 12);
  a += b, d = rotate(d ^ a, 8);
  c += d, b = rotate(b ^ c, 7);
}

// `position` is the block counter, then the three words of the nonce. Unrolling pays only in a GPU's hottest loop.
template <bool Unrolled = false, class Word, class Rotation = Rotate>
TORCHKEM_INLINE void block(const Word (&key)[8], const Word (&position)[4], Word (&out)[16], Rotation rotate = {}) {
  constexpr uint32_t kSigma[4] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574};  // "expand 32-byte k"
  Word start[16];
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) out[i] = start[i] = i < 4 ? Word{} + kSigma[i] : i < 12 ? key[i - 4] : position[i - 12];
#ifdef __CUDA_ARCH__
#pragma unroll Unrolled ? 10 : 1
#endif
  for (int pass = 0; pass < 10; ++pass) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) quarter_round(out[i], out[4 + i], out[8 + i], out[12 + i], rotate);
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      quarter_round(out[i], out[4 + (i + 1) % 4], out[8 + (i + 2) % 4], out[12 + (i + 3) % 4], rotate);
    }
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) out[i] += start[i];
}

}  // namespace torchkem::chacha
