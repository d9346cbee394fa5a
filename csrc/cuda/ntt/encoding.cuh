// Little-endian fields of Bits bits, in words that lie in registers. Every index must be known when compiling.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem::cuda::ntt {

template <int Bits, int Count>
__device__ __forceinline__ void unpack(const uint32_t* words, int (&fields)[Count]) {
  TORCHKEM_UNROLL
  for (int j = 0; j < Count; ++j) {
    int word = Bits * j / 32, bit = Bits * j % 32;
    uint32_t window = bit + Bits <= 32 ? words[word] >> bit : __funnelshift_r(words[word], words[word + 1], bit);
    fields[j] = window & ((1 << Bits) - 1);
  }
}

// The reverse, for fields in [0, 2^Bits), into words that start as zeros.
template <int Bits, int Count>
__device__ __forceinline__ void pack(const int (&fields)[Count], uint32_t* words) {
  TORCHKEM_UNROLL
  for (int j = 0; j < Count; ++j) {
    int word = Bits * j / 32, bit = Bits * j % 32;
    words[word] += static_cast<uint32_t>(fields[j]) << bit;
    if (bit + Bits > 32) words[word + 1] += fields[j] >> (32 - bit);
  }
}

}  // namespace torchkem::cuda::ntt
