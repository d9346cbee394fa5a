// A Field (see core/ciphers/x25519.h) in ten lanes of a warp, on limbs of 26 and 25 bits in turn. It has the least
// latency. The whole warp must take part: the last two lanes compute nothing of use, and no other lane reads them.
//
// Bounds   A tight limb is within 2^10 of its width. So 19 times a right factor's limb fits 32 bits, and a column 63.
#pragma once

#include "core/common/limbs.h"
#include "cuda/ciphers/x25519_packed.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

struct Spread {
  using Word = uint32_t;
  static constexpr int kLimbs = 10;

  uint32_t limb;

  static __device__ __forceinline__ int place() { return lane() % kLimbs; }

  static __device__ __forceinline__ Spread of(uint32_t small) { return {place() == 0 ? small : 0}; }

  template <class WordOf>
  static __device__ __forceinline__ Spread decode(WordOf word) {
    int start = offset(place()), first = start / 32;
    return {__funnelshift_r(word(first), word(min(first + 1, 7)), start) & mask(place())};
  }

  // The whole number in each of the ten lanes, which is how it is encoded.
  __device__ __forceinline__ Packed gathered() const {
    Packed x;
    uint64_t pending = 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < kLimbs; ++i) {
      pending += uint64_t{from(i, limb)} << offset(i) % 32;
      if (i == kLimbs - 1 || offset(i + 1) / 32 > offset(i) / 32) x.word[offset(i) / 32] = pending, pending >>= 32;
    }
    return x;
  }

  static __device__ __forceinline__ Spread select(uint32_t mask, Spread set, Spread clear) {
    return {torchkem::select(mask, set.limb, clear.limb)};
  }

  __device__ __forceinline__ Spread operator+(Spread other) const { return {limb + other.limb}; }

  // Adds 2p, so that no limb goes below zero.
  __device__ __forceinline__ Spread operator-(Spread other) const {
    return {limb + 2 * (mask(place()) - (place() == 0 ? 18 : 0)) - other.limb};
  }

  // A lane sums its own column. Two odd limbs meet one bit above a limb's start, and 2^255 is 19.
  __device__ __forceinline__ Spread operator*(Spread other) const {
    uint64_t sums[2] = {};
    TORCHKEM_UNROLL
    for (int i = 0; i < kLimbs; ++i) {
      sums[i % 2] += ScalarLimbs::product(from(i, limb), from_below(i, other.limb));
    }
    return carry(sums[0] + (sums[1] << (1 - place() % 2)));
  }

  // The pairs of limbs that meet in a column, from its middle outwards. An odd column has only five.
  __device__ __forceinline__ Spread squared() const {
    uint64_t sum = 0;
    TORCHKEM_UNROLL
    for (int step = 0; step < 6; ++step) {
      int down = place() / 2 - step, i = (down + kLimbs) % kLimbs, j = (place() - down) % kLimbs;
      uint32_t times = step == 5 && place() % 2 ? 0 : 1 << ((i != j) + (i & j & 1));
      sum += ScalarLimbs::product(from(i, limb) * times, from(j, limb) * (down < 0 ? 19 : 1));
    }
    return carry(sum);
  }

  __device__ __forceinline__ Spread times_small(uint32_t small) const {
    return carry(ScalarLimbs::product(limb, small));
  }

 private:
  static __device__ __forceinline__ constexpr int width(int place) { return 26 - place % 2; }
  static __device__ __forceinline__ constexpr int offset(int place) { return (51 * place + 1) / 2; }
  static __device__ __forceinline__ constexpr uint32_t mask(int place) { return (1u << width(place)) - 1; }

  static __device__ __forceinline__ uint32_t from(int source, uint32_t value) {
    return __shfl_sync(kAllLanes, value, lane() - place() + source);
  }

  // The value of the lane `distance` places down, times 19 if it comes round from the top.
  static __device__ __forceinline__ uint32_t from_below(int distance, uint32_t value) {
    if (distance == 0) return value;
    return from((place() + kLimbs - distance) % kLimbs, value) * (place() < distance ? 19 : 1);
  }

  // A column spans three limbs. Their pieces add up to less than 2^31, and a second round makes that tight.
  static __device__ __forceinline__ Spread carry(uint64_t column) {
    int own = place();
    uint32_t middle = (column >> width(own)) & mask(own + 1), top = column >> 51;
    uint32_t sum = (column & mask(own)) + from_below(1, middle) + from_below(2, top);
    return {(sum & mask(own)) + from_below(1, sum >> width(own))};
  }
};

}  // namespace torchkem::cuda
