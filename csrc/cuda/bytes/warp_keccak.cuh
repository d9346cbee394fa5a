// Keccak-f[1600] across a warp, in less than half the time that one thread takes.
//
// Layout   Lane x + 5y holds that word of the state. The last seven lanes only keep step.
// Secrets  The state. Shuffles depend only on the thread's position.
#pragma once

#include "core/bytes/keccak.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

class WarpKeccak {
 public:
  static constexpr int kMostAtOnce = 1024;  // beyond it, warps wait for each other's shuffles

  uint64_t word = 0;

  __device__ __forceinline__ WarpKeccak() {
    TORCHKEM_UNROLL
    for (int place = 0; place < 25; ++place) rho_ = place == lane() ? keccak::rho(place) : rho_;
  }

  // The padded first block of SHAKE(seed || tail), for an aligned 32-byte seed.
  __device__ __forceinline__ void start_shake(int rate, const uint8_t* seed, uint64_t tail, int tail_bytes) {
    word = lane() < 4 ? load<uint64_t>(seed, lane()) : lane() == 4 ? tail | keccak::kShakeSuffix << 8 * tail_bytes : 0;
    if (8 * lane() + 8 == rate) word = keccak::kLastPadBit;
  }

  __device__ __forceinline__ void permute() {
    int x = lane() % 5, y = lane() / 5;
    auto from = [](uint64_t value, int place) { return __shfl_sync(kAllLanes, value, place); };
#pragma unroll 4
    for (int round = 0; round < keccak::kRounds; ++round) {
      uint64_t parity = word;
      TORCHKEM_UNROLL
      for (int i = 1; i < 5; ++i) parity ^= from(word, x + (y + i) % 5 * 5);
      uint64_t theta = from(parity, (x + 4) % 5) ^ keccak::rotate(from(parity, (x + 1) % 5), 1);
      uint64_t rotated = keccak::rotate(word ^ theta, rho_);

      auto in_plane = [&](int step) { return from(rotated, keccak::pi_source((x + step) % 5, y)); };
      word = in_plane(0) ^ (~in_plane(1) & in_plane(2)) ^ (lane() == 0 ? keccak::kDeviceConstants.of[round] : 0);
    }
  }

 private:
  int rho_ = 0;
};

// A warp per sponge spreads a small batch over every multiprocessor. Unless they keep their shared memory, which by
// default would go to the cache, no kernel that needs some can start until this one ends.
template <class Job>
void launch_beside_others(void (*kernel)(Job, int64_t), const Job& job, int64_t sponges, Stream stream) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
  launch_warp_per_row(kernel, job, sponges, stream);
}

}  // namespace torchkem::cuda
