// FrodoKEM's matrix A, from SHAKE128. That from AES is in expand_aes.cuh.
//
// Layout   A thread per row of A. In a transposed strip the warp's threads write neighbouring entries.
// Secrets  None.
#include "core/bytes/keccak.h"
#include "core/matrices/jobs.h"
#include "cuda/common/warp.cuh"
#include "cuda/matrices/expand_aes.cuh"

namespace torchkem::cuda {
namespace {

using matrix::Expand;
using matrix::pitch_of;

constexpr int kShakeWords = keccak::kShake128Rate / 8, kShakeEntries = 4 * kShakeWords;

// A transposed strip also has a thread for each entry of a line's padding.
struct Threads {
  int64_t count;
  int per_key;
  Divider by_key;
};

// The row of A that a thread makes. Threads past the last repeat it, and write the same bytes again.
struct RowOfA {
  int key, i;  // i counts from the strip's first row

  __device__ __forceinline__ explicit RowOfA(const Threads& threads) {
    int index = min(thread_index(), threads.count - 1);
    key = threads.by_key(index);
    i = index - key * threads.per_key;
  }
};

// A thread's entries in a transposed strip, one in each line.
class Column {
 public:
  __device__ __forceinline__ Column(const Expand& job, RowOfA row)
      : start_(job.out[row.key] + row.i), pitch_(pitch_of(job.count)) {}

  __device__ __forceinline__ void write(int j, uint32_t entry) const { start_[j * pitch_] = entry; }

  __device__ __forceinline__ void clear(int n) const {
    for (int j = 0; j < n; ++j) write(j, 0);
  }

 private:
  int16_t* start_;
  int pitch_;
};

__device__ __forceinline__ void start_shake(uint64_t (&state)[25], const Expand& job, RowOfA row) {
  uint64_t low = load<uint64_t>(job.seed[row.key], 0), high = load<uint64_t>(job.seed[row.key], 1);
  state[0] = (job.first + row.i) | low << 16;
  state[1] = low >> 48 | high << 16;
  state[2] = high >> 48 | keccak::kShakeSuffix << 16;
  state[kShakeWords - 1] = keccak::kLastPadBit;
}

// The warp collects a block of each of its rows and writes them in turn. Direct stores would double the time.
__global__ void __launch_bounds__(kBlock) expand_rows_shake(Expand job, Threads threads) {
  __shared__ uint64_t blocks[kWarps][kWarp][kShakeWords];
  uint64_t state[25] = {};
  start_shake(state, job, RowOfA(threads));
  int64_t first = thread_index() - lane();
  int rows = min(threads.count - first, int64_t{kWarp}), pitch = pitch_of(job.n);

  for (int j = 0; j < pitch; j += kShakeEntries) {
    if (j < job.n) keccak::permute(state);
    __syncwarp();
    TORCHKEM_UNROLL
    for (int i = 0; i < kShakeWords; ++i) blocks[warp_in_block()][lane()][i] = state[i];
    __syncwarp();

    int at = j + 4 * lane(), left = max(job.n - at, 0);
    if (lane() >= kShakeWords || at >= pitch) continue;
    uint64_t kept = left < 4 ? (uint64_t{1} << 16 * left) - 1 : ~uint64_t{0};
    int16_t* out = job.out.data + first * pitch + at;
    for (int i = 0; i < rows; ++i) store(out + i * pitch, 0, blocks[warp_in_block()][i][lane()] & kept);
  }
}

__global__ void __launch_bounds__(kBlock) expand_columns_shake(Expand job, Threads threads) {
  RowOfA row(threads);
  Column column(job, row);
  if (row.i >= job.count) return column.clear(job.n);
  uint64_t state[25] = {};
  start_shake(state, job, row);

  for (int j = 0; j < job.n; j += kShakeEntries) {
    keccak::permute(state);
    TORCHKEM_UNROLL
    for (int i = 0; i < kShakeEntries; ++i) {
      if (i < job.n - j) column.write(j + i, state[i / 4] >> i % 4 * 16);
    }
  }
}

}  // namespace

template <>
void run(const Expand& job, int64_t rows, Stream stream) {
  if (job.aes) return by_aes::expand(job, rows, stream);
  int per_key = job.transposed ? pitch_of(job.count) : job.count;
  Threads threads{rows * per_key, per_key, Divider::by(per_key)};
  launch(job.transposed ? expand_columns_shake : expand_rows_shake, threads.count, kBlock, stream, job, threads);
}

}  // namespace torchkem::cuda
