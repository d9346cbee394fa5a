#pragma once

#include "core/bytes/keccak.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

// The padded first block of SHAKE(seed || tail), for an aligned seed of whole words.
template <int Rate, int Bytes = 32>
__device__ __forceinline__ void start_shake(uint64_t (&state)[25], const uint8_t* seed, uint64_t tail, int tail_bytes) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 25; ++i) state[i] = i < Bytes / 8 ? load<uint64_t>(seed, i) : 0;
  state[Bytes / 8] = tail | keccak::kShakeSuffix << 8 * tail_bytes;
  state[Rate / 8 - 1] = keccak::kLastPadBit;
}

}  // namespace torchkem::cuda
