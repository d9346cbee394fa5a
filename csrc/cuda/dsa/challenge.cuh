// SampleInBall by one thread, and its transform by a team.
//
// Secrets  None.
#pragma once

#include "core/dsa/samplers.h"
#include "cuda/dsa/poly.cuh"

namespace torchkem::cuda::poly32 {

// In shared memory. The spare word spreads a warp's over the banks.
struct alignas(4) Challenge {
  int8_t c[kN + 4];

  // `state` holds the padded digest.
  __device__ __forceinline__ void sample_vartime(uint64_t (&state)[25], int tau) {
#pragma unroll 8
    for (int i = 0; i < kN / 4; ++i) store(c, i, 0);
#pragma unroll 1
    for (Ball ball{c, kN - tau}; !ball.is_full();) {
      keccak::permute(state);
      uint64_t block[kRateWords];
      TORCHKEM_UNROLL
      for (int i = 0; i < kRateWords; ++i) block[i] = state[i];
      ball.take_vartime(block);
    }
  }

  __device__ __forceinline__ void transform_to(const Team& team, int32_t* out) const {
    Part x;
    team.read_comb(c, x);
    poly32::transform_to(team, x, out);
  }
};

}  // namespace torchkem::cuda::poly32
