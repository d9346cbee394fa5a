// The check of a public key's encoding.
//
// Layout   A warp per row.
#include "core/ntt/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void fields_below(FieldsBelow job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  uint32_t largest = 0;
  for (int i = 3 * lane(); i < job.fields.width / 4; i += 3 * kWarp) {
    uint32_t words[4] = {};
    TORCHKEM_UNROLL
    for (int j = 0; j < 3; ++j) words[j] = load<uint32_t>(job.fields[row], i + j);
    TORCHKEM_UNROLL
    for (int bit = 0; bit < 96; bit += 12) {
      largest = max(largest, __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit) & 0xfff);
    }
  }
  largest = __reduce_max_sync(kAllLanes, largest);
  if (lane() == 0) *job.out[row] = largest < job.bound;
}

}  // namespace

template <>
void run(const FieldsBelow& job, int64_t rows, Stream stream) {
  launch_warp_per_row(fields_below, job, rows, stream);
}

}  // namespace torchkem::cuda
