#include <algorithm>
#include <bit>

#include "core/bytes/jobs.h"
#include "cuda/bytes/segments.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A warp per row, or 2^shift threads if it is short, moving a Unit each.
//          torch.cat moves strided uint8 rows a byte at a time.
template <class Unit>
__global__ void concat(const __grid_constant__ Concat job, int64_t rows, int shift) {
  int64_t row = thread_index() >> shift;
  int threads = 1 << shift;
  if (row >= rows) return;
  uint8_t* out = job.out[row];
  for (int i = 0; i < job.in.count; ++i) {
    const Bytes& part = job.in.parts[i];
    for (int j = lane() & (threads - 1); j < part.width / sizeof(Unit); j += threads)
      store(out, j, load<Unit>(part[row], j));
    out += part.width;
  }
}

// Layout   A thread per byte.
__global__ void write_constant(const __grid_constant__ Constant job) {
  job.out.data[threadIdx.x] = job.bytes[threadIdx.x];
}

}  // namespace

template <>
void run(const Constant& job, int64_t, Stream stream) {
  launch(write_constant, job.out.width, job.out.width, stream, job);
}

template <>
void run(const Concat& job, int64_t rows, Stream stream) {
  with_widest_unit(job.in, [&](auto unit) {
    int shift = std::bit_width(std::min(job.in.bytes / sizeof unit, size_t{kWarp}) >> 1);
    launch(concat<decltype(unit)>, rows << shift, kBlock, stream, job, rows, shift);
  });
}

}  // namespace torchkem::cuda
