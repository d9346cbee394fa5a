// Eight bit fields, as four words that each hold two 16-bit values.
#pragma once

#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

// From the bit string that `bits_at(i)` reads 32 bits of, from bit i on.
template <class BitsAt>
__device__ __forceinline__ uint4 unpack_octet(int bits, BitsAt bits_at) {
  auto pair = [&, mask = ((1u << bits) - 1) * 0x10001](int i) {
    uint32_t both = bits_at(2 * i * bits);
    return __byte_perm(both, both >> bits, 0x5410) & mask;
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

// The first `count` values, and zeros.
__device__ __forceinline__ uint4 first_values(uint4 pairs, int count) {
  if (count >= 8) return pairs;
  auto kept = [&](int i) { return count > 2 * i + 1 ? ~0u : count > 2 * i ? 0xffff : 0; };
  return {pairs.x & kept(0), pairs.y & kept(1), pairs.z & kept(2), pairs.w & kept(3)};
}

}  // namespace torchkem::cuda
