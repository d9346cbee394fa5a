// Fixed-weight polynomials as lists of positions.
//
// Layout   A warp per row, all in registers. Lane l holds the words, and the positions, whose number is l mod 32.
// Secrets  Words, positions and signs. Branches, addresses and the lanes that shuffles read depend only on sizes.
#include "core/lac/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Word i of a row that starts anywhere, mod n.
__device__ __forceinline__ int word_mod(const uint8_t* row, int i, int n) {
  return (row[2 * i] | row[2 * i + 1] << 8) & (n - 1);
}

// A run is 32 words, and its slots are the lanes.
template <int PerLane>
__device__ __forceinline__ void find_partners(const uint8_t* words, int size, int n, int (&partners)[PerLane]) {
  TORCHKEM_UNROLL
  for (int k = 0; k < PerLane; ++k) partners[k] = k * kWarp + lane();
  for (int first = 0, p = 0; first < size; first += kWarp) {
    int word = first + lane() < size ? word_mod(words, first + lane(), n) : 0;  // 0 is rejected
    int place = p + ((lane() - p) & (kWarp - 1)), caught = 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < kWarp; ++i) {
      int j = __shfl_sync(kAllLanes, word, i);
      caught = p == place ? j : caught;
      p += static_cast<uint32_t>(p + ~j) >> 31;  // j >= p
    }
    TORCHKEM_UNROLL
    for (int k = 0; k < PerLane; ++k) partners[k] = max(partners[k], place == k * kWarp + lane() ? caught : 0);
  }
}

// Turns partners into positions. Exchange i changes only those above it, so its own partner is still there.
template <int PerLane>
__device__ __forceinline__ void follow_back(int (&partners)[PerLane]) {
  TORCHKEM_UNROLL
  for (int k = PerLane - 1; k >= 0; --k) {
#pragma unroll 4
    for (int owner = kWarp - 1; owner >= 0; --owner) {
      int i = k * kWarp + owner, j = __shfl_sync(kAllLanes, partners[k], owner);
      TORCHKEM_UNROLL
      for (int above = k; above < PerLane; ++above) {
        bool moves = (partners[above] == j) & ((above > k) | (lane() > owner));
        partners[above] = moves ? i : partners[above];
      }
    }
  }
}

template <int PerLane>
__global__ void __launch_bounds__(kBlock) sample_positions(SamplePositions job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  int positions[PerLane];
  find_partners(job.words[row], job.words.width / 2, job.n, positions);
  follow_back(positions);
  TORCHKEM_UNROLL
  for (int k = 0; k < PerLane; ++k) {
    if (int i = k * kWarp + lane(); 2 * i < job.out.width) store<uint16_t>(job.out[row], i, positions[k]);
  }
}

// This lane's part of the set of the positions. Bit 8s + b is for coefficient 256s + 8 * lane + b, so that the warp
// writes whole lines.
__device__ __forceinline__ uint32_t mark(const uint8_t* positions, int count, int n) {
  static_assert(kMaxPlaces <= 32 * kWarp);
  uint32_t set = 0;
  for (int first = 0; first < count; first += kWarp) {
    int position = word_mod(positions, first + lane(), n);
    int lane_and_bit = (position & 0xf8) << 2 | position >> 8 << 3 | (position & 7);
    TORCHKEM_UNROLL
    for (int i = 0; i < kWarp; ++i) {
      // For any other lane's position the shift is 32 or more, which gives 0.
      set |= __funnelshift_lc(0, 1, __shfl_sync(kAllLanes, lane_and_bit, i) ^ 32 * lane());
    }
  }
  return set;
}

__global__ void __launch_bounds__(kBlock) place_signs(PlaceSigns job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  const int n = job.out.width, half = job.positions.width / 4;
  uint32_t plus = mark(job.positions[row], half, n), minus = mark(job.positions[row] + 2 * half, half, n);
  for_each_octet(n, [&](int first) {
    Octet signs = make_octet(first >> 8 << 3, [&](int bit) { return (plus >> bit & 1) - (minus >> bit & 1); });
    signs.write(job.out[row], first, n);
  });
}

}  // namespace

template <>
void run(const SamplePositions& job, int64_t rows, Stream stream) {
  bool few = job.out.width / 2 <= 8 * kWarp;
  launch_warp_per_row(few ? sample_positions<8> : sample_positions<kMaxPositions / kWarp>, job, rows, stream);
}

template <>
void run(const PlaceSigns& job, int64_t rows, Stream stream) {
  launch_warp_per_row(place_signs, job, rows, stream);
}

}  // namespace torchkem::cuda
