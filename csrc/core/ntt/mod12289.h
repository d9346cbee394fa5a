// NewHope's rings, Z_12289[x]/(x^n + 1) for n = 512 or 1024: their constants and noise distribution.
//
// NewHope's transform Fwd is the NTT with the bits of each index reversed before and after it. Inv reverses them only
// before the inverse NTT, so the two are not inverses.
#pragma once

#include <cstdint>

#include "core/ntt/constants.h"

namespace torchkem::mod12289 {

constexpr int kQ = 12289;
constexpr int kHalfQ = 6144;
constexpr int kEta = 8;
constexpr int kFieldBits = 14, kCompressedBits = 3;
constexpr int kMessageBits = 256;

template <int N>
using Transform = Ntt<kQ, N, log2_of(N), N == 512 ? 10968 : 7>;

TORCHKEM_INLINE constexpr int packed_bytes(int n) { return n / 8 * kFieldBits; }
TORCHKEM_INLINE constexpr int ciphertext_bytes(int n) { return n / 8 * (kFieldBits + kCompressedBits); }

// A message bit is 1 if the distances of its coefficients from q/2 add up to less than this.
TORCHKEM_INLINE constexpr int threshold(int n) { return n == 512 ? kHalfQ : kQ; }

// Two noise coefficients as int8, in bytes 0 and 2: the ones in each of those bytes, less the ones in the next.
TORCHKEM_INLINE uint32_t cbd2(uint32_t bits) {
  bits ^= 0xff00ff00;  // count those bytes' zeros instead, and take 8 away at the end
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
  return bits + (bits >> 8) + (256 - kEta) * 0x00010001;
}

}  // namespace torchkem::mod12289
