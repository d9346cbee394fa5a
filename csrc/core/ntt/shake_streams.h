// How the samplers of the NTT schemes make polynomials of N coefficients from streams of SHAKE(seed || tail).
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

struct StreamTail {
  uint32_t value;  // little-endian
  int bytes;
};

// ML-KEM, where N is 256, reads one stream for a polynomial. NewHope starts one for each block of 64 coefficients.
template <int N>
struct ShakeStreams {
  static constexpr bool kInBlocks = N > 256;
  static constexpr int kLength = kInBlocks ? 64 : N, kPerPoly = N / kLength;
  static constexpr int kCandidateBits = kInBlocks ? 16 : 12;

  static TORCHKEM_INLINE StreamTail uniform_tail(uint32_t column, uint32_t line, uint32_t block) {
    return kInBlocks ? StreamTail{block, 1} : StreamTail{column | line << 8, 2};
  }

  static TORCHKEM_INLINE StreamTail noise_tail(uint32_t nonce, uint32_t block) {
    return kInBlocks ? StreamTail{nonce | block << 8, 2} : StreamTail{nonce, 1};
  }
};

}  // namespace torchkem
