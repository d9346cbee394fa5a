// Polynomials to and from the mixed-radix encoding.
//
// Layout   A warp per row, and a lane per pair of a level. The digits above the first level are in shared memory.
// Secrets  Both sides. Branches and addresses depend only on n, q and alignment.
#include "core/ctru_prime/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

struct Stage {
  Mirror<2 * kMaxPrimeTerms> mirror;
  int16_t lists[2][kMaxPrimeTerms / 2];

  // The digits of a level after the first. Each level reads one list and writes the other.
  __device__ __forceinline__ int16_t* digits(int level) { return lists[level & 1]; }
};

__global__ void pack_mixed_radix(const __grid_constant__ PackMixedRadix job, int64_t rows) {
  __shared__ Stage stages[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  Stage& stage = stages[warp_in_block()];
  uint8_t* bytes = stage.mirror.of(job.out[row]);

  for (int i = 0; i < job.code.depth; ++i) {
    const MixedRadix::Level& level = job.code.levels[i];
    const int16_t* digits = i == 0 ? job.a[row] : stage.digits(i);
#pragma unroll 1
    for (int j = lane(); j < level.pairs; j += kWarp) {
      uint32_t both = load<uint32_t>(digits, j);
      auto [emitted, merged] = level.pair(j).merge({both & 0xffff, both >> 16});
      if (level.pair(j).bytes > 0) bytes[level.place(j)] = emitted;
      if (level.pair(j).bytes > 1) bytes[level.place(j) + 1] = emitted >> 8;
      stage.digits(i + 1)[j] = merged;
    }
    __syncwarp();
  }
  stage.mirror.flush(job.out[row], job.out.width);
}

__global__ void unpack_mixed_radix(const __grid_constant__ UnpackMixedRadix job, int64_t rows) {
  __shared__ Stage stages[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  Stage& stage = stages[warp_in_block()];
  const uint8_t* in = job.in[row];
  if (lane() == 0) stage.digits(job.code.depth)[0] = 0;
  stage.mirror.fetch(in, job.in.width);

  auto undo = [&](int i, int16_t* digits) {
    const MixedRadix::Level& level = job.code.levels[i];
#pragma unroll 1
    for (int j = lane(); j < level.pairs; j += kWarp) {
      uint32_t emitted = stage.mirror.bits_at(in, 8 * level.place(j)), merged = load<uint16_t>(stage.digits(i + 1), j);
      auto [low, high] = level.pair(j).split({emitted, merged});
      store(digits, j, low | high << 16);
    }
    __syncwarp();
  };
#pragma unroll 1
  for (int i = job.code.depth - 1; i > 0; --i) undo(i, stage.digits(i));
  undo(0, job.out[row]);
  if (int j = job.code.levels[0].pairs + lane(); 2 * j < job.out.width) store<uint32_t>(job.out[row], j, 0);
}

}  // namespace

template <>
void run(const PackMixedRadix& job, int64_t rows, Stream stream) {
  launch_warp_per_row(pack_mixed_radix, job, rows, stream);
}

template <>
void run(const UnpackMixedRadix& job, int64_t rows, Stream stream) {
  launch_warp_per_row(unpack_mixed_radix, job, rows, stream);
}

}  // namespace torchkem::cuda
