// NTRU's samplers, which read their coins directly.
//
// Layout   A warp per row. Coins start anywhere, so they pass through a Mirror in shared memory.
// Secrets  The coins and the output. Branches and addresses depend only on sizes, alignment and the lane.
#include <climits>

#include "core/ntru/jobs.h"
#include "cuda/common/warp.cuh"
#include "cuda/ntru/ternary.cuh"

namespace torchkem::cuda {
namespace {

__global__ void sample_ternary(SampleTernary job, int64_t rows) {
  __shared__ Mirror<kMaxCoefficients> mirrors[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  const uint8_t* coins = mirrors[warp_in_block()].fetch(job.coins[row], job.coins.width);
  auto value = [&](int i) { return value_of(mod3(coins[i])); };

  int even_sign = 1;
  if (job.correlated) {
    int correlation = 0;
    for (int i = lane(); i < job.n - 2; i += kWarp) correlation += value(i) * value(i + 1);
    even_sign = __reduce_add_sync(kAllLanes, correlation) >> 31 | 1;
  }
  for_each_octet(job.n, [&](int first) {
    Octet a = make_octet(first, value);
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; i += 2) a.of[i] *= even_sign;
    a.write(job.out[row], first, job.n - 1);
  });
}

__device__ __forceinline__ void order(int& low, int& high) {
  int least = min(low, high);
  high = max(low, high);
  low = least;
}

// Orders each key with the one whose index differs in the bits of `flip`.
template <int Keys>
__device__ __forceinline__ void order_in_lane(int (&keys)[Keys], int flip) {
  TORCHKEM_UNROLL
  for (int i = 0; i < Keys; ++i) {
    if (i < (i ^ flip)) order(keys[i], keys[i ^ flip]);
  }
}

template <int Keys>
__device__ __forceinline__ void order_across_lanes(int (&keys)[Keys], int lane_flip, int flip) {
  bool is_low = lane() < (lane() ^ lane_flip);
  int theirs[Keys];
  TORCHKEM_UNROLL
  for (int i = 0; i < Keys; ++i) theirs[i] = __shfl_xor_sync(kAllLanes, keys[i ^ flip], lane_flip);
  TORCHKEM_UNROLL
  for (int i = 0; i < Keys; ++i) keys[i] = is_low ? min(keys[i], theirs[i]) : max(keys[i], theirs[i]);
}

// A bitonic network over the warp, ascending, with 2^Depth consecutive keys in each lane. Each merge starts by
// comparing mirrored places, so that no run is ever descending.
template <int Depth>
__device__ __forceinline__ void sort(int (&keys)[1 << Depth]) {
  TORCHKEM_UNROLL
  for (int level = 1; level <= Depth; ++level) {
    order_in_lane(keys, (1 << level) - 1);
    TORCHKEM_UNROLL
    for (int bit = level - 2; bit >= 0; --bit) order_in_lane(keys, 1 << bit);
  }
#pragma unroll 1
  for (int lanes = 2; lanes <= kWarp; lanes *= 2) {
    order_across_lanes(keys, lanes - 1, (1 << Depth) - 1);
#pragma unroll 1
    for (int gap = lanes >> 2; gap > 0; gap >>= 1) order_across_lanes(keys, gap, 0);
    TORCHKEM_UNROLL
    for (int bit = Depth - 1; bit >= 0; --bit) order_in_lane(keys, 1 << bit);
  }
}

template <int Depth>
__global__ void __launch_bounds__(kBlock, 4) sample_fixed_weight(SampleFixedWeight job, int64_t rows) {
  constexpr int kKeys = 1 << Depth;
  __shared__ Mirror<kKeys * kWarp * 30 / 8> mirrors[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  auto& mirror = mirrors[warp_in_block()];
  const uint8_t* coins = job.coins[row];
  mirror.fetch(coins, job.coins.width);

  int keys[kKeys];
  TORCHKEM_UNROLL
  for (int j = 0; j < kKeys; ++j) {
    int i = j * kWarp + lane();
    int key = mirror.bits_at(coins, 30 * i) << 2 | starting_digit(i, job.weight);
    keys[j] = i < job.n - 1 ? key : INT_MAX;
  }
  sort<Depth>(keys);

  TORCHKEM_UNROLL
  for (int j = 0; j < kKeys; j += 8) {
    int first = lane() * kKeys + j;
    Octet a = make_octet(j, [&](int i) { return value_of(keys[i] & 3); });
    if (first < padded(job.n)) a.write(job.out[row], first, job.n - 1);
  }
}

}  // namespace

template <>
void run(const SampleTernary& job, int64_t rows, Stream stream) {
  launch_warp_per_row(sample_ternary, job, rows, stream);
}

template <>
void run(const SampleFixedWeight& job, int64_t rows, Stream stream) {
  launch_warp_per_row(job.n <= 512 ? sample_fixed_weight<4> : sample_fixed_weight<5>, job, rows, stream);
}

}  // namespace torchkem::cuda
