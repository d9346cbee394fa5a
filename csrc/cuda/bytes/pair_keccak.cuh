// A word of Keccak's state across two threads, which then run a permutation in little over half the time of one.
//
// Layout   The even thread holds the low half. Only a rotation needs the other.
// Secrets  The word. Shuffles depend only on the thread's position.
#pragma once

#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

struct HalfWord {
  uint32_t bits;

  __device__ __forceinline__ HalfWord operator^(HalfWord other) const { return {bits ^ other.bits}; }
  __device__ __forceinline__ HalfWord operator&(HalfWord other) const { return {bits & other.bits}; }
  __device__ __forceinline__ HalfWord operator~() const { return {~bits}; }
  __device__ __forceinline__ void operator^=(uint64_t whole) { bits ^= threadIdx.x % 2 ? whole >> 32 : whole; }
};

__device__ __forceinline__ HalfWord rotate(HalfWord x, int by) {
  if (by == 0) return x;
  uint32_t other = __shfl_xor_sync(kAllLanes, x.bits, 1);
  return {by < 32 ? __funnelshift_l(other, x.bits, by) : __funnelshift_l(x.bits, other, by)};
}

// Into the `index`th whole word.
__device__ __forceinline__ void store(void* to, int index, HalfWord x) {
  store(to, 2 * index + threadIdx.x % 2, x.bits);
}

}  // namespace torchkem::cuda
