#include "core/bytes/jobs.h"
#include "cuda/common/move.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A warp per row.
// Secrets  What is overwritten, which is never read.
__global__ void wipe(const __grid_constant__ Wipe job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  for (int i = 0; i < job.count; ++i) clear(job.data[i] + row * Wipe::kRowBytes, job.size_of(i, row));
}

}  // namespace

template <>
void run(const Wipe& job, int64_t rows, Stream stream) {
  launch_warp_per_row(wipe, job, rows, stream);
}

}  // namespace torchkem::cuda
