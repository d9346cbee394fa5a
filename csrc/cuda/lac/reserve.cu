#include "core/lac/reserve_vartime.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A thread per row, with the reserve in registers.
// Secrets  None.
__global__ void __launch_bounds__(kBlock) draw_on_reserve_vartime(ReplaceLargeBytes job, int64_t rows) {
  if (int64_t row = thread_index(); row < rows) replace_large_bytes_vartime(job, row);
}

}  // namespace

template <>
void run(const ReplaceLargeBytes& job, int64_t rows, Stream stream) {
  launch(draw_on_reserve_vartime, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
