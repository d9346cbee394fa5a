// Rejection sampling from SHAKE128, by one thread into shared memory.
//
// Secrets  None, so the number of blocks may depend on the data.
#pragma once

#include "core/ntt/shake_streams.h"
#include "cuda/bytes/shake.cuh"

namespace torchkem::cuda {

constexpr int kUniformBlock = 64;  // up to 33 KiB of shared memory, so at least six blocks share a multiprocessor

template <int N>
struct alignas(16) Candidates {
  static constexpr int kLength = ShakeStreams<N>::kLength, kBits = ShakeStreams<N>::kCandidateBits;
  static constexpr int kPitch = kLength + 8;  // a thread checks for the end once in eight candidates

  int16_t kept[kPitch];

  __device__ __forceinline__ void fill_vartime(const uint8_t* rho, StreamTail tail, uint32_t bound) {
    uint64_t state[25];
    start_shake<keccak::kShake128Rate>(state, rho, tail.value, tail.bytes);
    for (int filled = 0; filled < 2 * kLength;) {
      keccak::permute(state);
      TORCHKEM_UNROLL
      for (int i = 0; i < keccak::kShake128Rate * 8 / kBits; ++i) {
        if (i % 8 == 0) filled = min(filled, 2 * kLength);
        uint32_t value = candidate(state, i);
        store<uint16_t>(reinterpret_cast<uint8_t*>(kept) + filled, 0, value);  // the next overwrites a rejected one
        if (value < bound) filled += 2;
      }
    }
  }

 private:
  static __device__ __forceinline__ uint32_t candidate(const uint64_t (&state)[25], int index) {
    auto word = [&](int i) { return static_cast<uint32_t>(state[i / 2] >> i % 2 * 32); };
    int bit = kBits * index;
    return (bit % 32 + kBits <= 32 ? word(bit / 32) >> bit % 32
                                   : __funnelshift_r(word(bit / 32), word(bit / 32 + 1), bit)) &
           ((1 << kBits) - 1);
  }
};

}  // namespace torchkem::cuda
