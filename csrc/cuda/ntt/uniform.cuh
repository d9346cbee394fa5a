// Rejection sampling from SHAKE128, with a stream for each thread or for each warp.
//
// Secrets  None, so the number of blocks may depend on the data.
#pragma once

#include "core/ntt/shake_streams.h"
#include "cuda/bytes/shake.cuh"
#include "cuda/bytes/warp_keccak.cuh"

namespace torchkem::cuda {

constexpr int kUniformBlock = 64;  // up to 33 KiB of shared memory, so at least six blocks share a multiprocessor

// Field number `index` of a state.
template <int Bits>
__device__ __forceinline__ uint32_t candidate(const uint64_t (&state)[25], int index) {
  auto word = [&](int i) { return static_cast<uint32_t>(state[i / 2] >> i % 2 * 32); };
  int bit = Bits * index;
  return (bit % 32 + Bits <= 32 ? word(bit / 32) >> bit % 32
                                : __funnelshift_r(word(bit / 32), word(bit / 32 + 1), bit)) &
         ((1 << Bits) - 1);
}

template <int N>
struct alignas(16) Candidates {
  static constexpr int kLength = ShakeStreams<N>::kLength, kBits = ShakeStreams<N>::kCandidateBits;
  static constexpr int kPitch = kLength + 8;  // a thread checks for the end once in eight candidates

  int16_t kept[kPitch];

  // The whole warp calls this, on consecutive objects.
  __device__ __forceinline__ void fill_vartime(const uint8_t* rho, StreamTail tail, uint32_t bound) {
    uint64_t state[25];
    start_shake<keccak::kShake128Rate>(state, rho, tail.value, tail.bytes);
    int filled = 0;  // in bytes
#pragma unroll 1
    for (int block = 0; block < ceil_div(kLength * kBits, kRateBits); ++block) {
      keccak::permute(state);
      TORCHKEM_UNROLL
      for (int i = 0; i < kRateBits / kBits; ++i) {
        if (i % 8 == 0) filled = min(filled, 2 * kLength);
        uint32_t value = candidate<kBits>(state, i);
        store<uint16_t>(reinterpret_cast<uint8_t*>(kept) + filled, 0, value);  // the next overwrites a rejected one
        if (value < bound) filled += 2;
      }
    }

    // Under 1% of ML-KEM's streams need more. The warp finishes each, since 31 idle threads would cost six times that.
    __syncwarp();
    for (uint32_t behind = __ballot_sync(kAllLanes, filled < 2 * kLength); behind; behind &= behind - 1) {
      int owner = __ffs(behind) - 1;
      WarpKeccak shared;
      TORCHKEM_UNROLL
      for (int i = 0; i < 25; ++i) {
        if (uint64_t word = __shfl_sync(kAllLanes, state[i], owner); lane() == i) shared.word = word;
      }
      fill_by_warp_vartime(shared, this[owner - lane()].kept, __shfl_sync(kAllLanes, filled, owner) / 2, bound);
    }
  }

  // A lane per candidate, from place `filled` on.
  static __device__ __forceinline__ void fill_by_warp_vartime(WarpKeccak& state, int16_t* out, int filled, int bound) {
    while (filled < kLength) {
      state.permute();
#pragma unroll 1
      for (int bit = kBits * lane(), first = 0; first < kRateBits && filled < kLength;
           first += kBits * kWarp, bit += kBits * kWarp) {
        uint64_t low = __shfl_sync(kAllLanes, state.word, bit >> 6),
                 high = __shfl_sync(kAllLanes, state.word, (bit >> 6) + 1);
        int value = (low >> (bit & 63) | high << 1 << (63 - (bit & 63))) & ((1 << kBits) - 1);
        uint32_t taken = __ballot_sync(kAllLanes, bit < kRateBits && value < bound);
        int place = filled + __popc(taken & ((1u << lane()) - 1));
        if (taken >> lane() & 1 && place < kLength) out[place] = value;
        filled += __popc(taken);
      }
    }
  }

 private:
  static constexpr int kRateBits = 8 * keccak::kShake128Rate;
};

}  // namespace torchkem::cuda
