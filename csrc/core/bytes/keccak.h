// Keccak-f[1600] (FIPS 202). A Lane is uint64_t, or a SIMD vector of them that holds one state per element.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem::keccak {

constexpr int kRounds = 24;
constexpr int kShake128Rate = 168;
constexpr int kShake256Rate = 136;
constexpr uint64_t kShakeSuffix = 0x1f;
constexpr uint64_t kLastPadBit = uint64_t{1} << 63;

struct RoundConstants {
  uint64_t of[kRounds] = {};

  // FIPS 202, Algorithms 5 and 6: bit 2^j - 1 of each constant comes from an 8-bit LFSR.
  constexpr RoundConstants() {
    unsigned lfsr = 1;
    for (uint64_t& constant : of) {
      for (int j = 0; j < 7; ++j) {
        constant |= uint64_t{lfsr & 1} << ((1 << j) - 1);
        lfsr = (lfsr << 1) ^ (lfsr >> 7) * 0x171;
      }
    }
  }
};

#ifdef __CUDACC__
static __constant__ const RoundConstants kDeviceConstants;
#endif
constexpr RoundConstants kHostConstants;

template <class Lane>
TORCHKEM_INLINE Lane rotate(Lane x, int by) {
  if (by == 0) return x;
#ifdef __CUDA_ARCH__
  // Two funnel shifts; the compiler finds three or four instructions for some distances.
  uint32_t low = by & 32 ? x >> 32 : x, high = by & 32 ? x : x >> 32;
  return uint64_t{__funnelshift_l(low, high, by)} << 32 | __funnelshift_l(high, low, by);
#else
  return x << by | x >> (64 - by);
#endif
}

// By how much the lane at x + 5y is rotated.
TORCHKEM_INLINE constexpr int rho(int place) {
  constexpr int kRho[25] = {0,  1,  62, 28, 27, 36, 44, 6,  55, 20, 3,  10, 43,
                            25, 39, 41, 45, 15, 21, 8,  18, 2,  61, 56, 14};
  return kRho[place];
}

// The place of the lane that pi moves to (x, y).
TORCHKEM_INLINE constexpr int pi_source(int x, int y) { return (x + 3 * y) % 5 + 5 * x; }

// One round, a plane of `out` at a time, so that few values are live at once.
template <class Lane>
TORCHKEM_INLINE void round(const Lane (&in)[25], Lane (&out)[25], uint64_t constant) {
  Lane parity[5], theta[5];
  TORCHKEM_UNROLL
  for (int x = 0; x < 5; ++x) parity[x] = in[x] ^ in[x + 5] ^ in[x + 10] ^ in[x + 15] ^ in[x + 20];
  TORCHKEM_UNROLL
  for (int x = 0; x < 5; ++x) theta[x] = rotate(parity[(x + 1) % 5], 1);
  TORCHKEM_UNROLL
  for (int y = 0; y < 5; ++y) {
    Lane plane[5];
    TORCHKEM_UNROLL
    for (int x = 0; x < 5; ++x) {
      int from = pi_source(x, y), column = from % 5;
      plane[x] = rotate(in[from] ^ (parity[(column + 4) % 5] ^ theta[column]), rho(from));
    }
    TORCHKEM_UNROLL
    for (int x = 0; x < 5; ++x) out[x + 5 * y] = plane[x] ^ (~plane[(x + 1) % 5] & plane[(x + 2) % 5]);
  }
  out[0] ^= constant;
}

template <class Lane>
TORCHKEM_INLINE void permute(Lane (&state)[25]) {
#ifdef __CUDA_ARCH__
  const uint64_t* constants = kDeviceConstants.of;
#else
  const uint64_t* constants = kHostConstants.of;
#endif
  TORCHKEM_KEEP_LOOP
  for (int i = 0; i < kRounds; i += 2) {
    Lane other[25];
    round(state, other, constants[i]);
    round(other, state, constants[i + 1]);
  }
}

}  // namespace torchkem::keccak
