#include "core/bytes/jobs.h"
#include "cuda/bytes/segments.cuh"
#include "cuda/bytes/select.cuh"

namespace torchkem::cuda {
namespace {

__device__ __forceinline__ uint32_t differences(uint64_t a, uint64_t b) { return (a ^ b) | (a ^ b) >> 32; }

__device__ __forceinline__ uint32_t differences(uint4 a, uint4 b) {
  return (a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w);
}

template <class Unit>
__global__ void select_if_equal(SelectIfEqual job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  uint32_t defects = 0;
  for (int i = lane(); i < job.a.width / sizeof(Unit); i += kWarp) {
    defects |= differences(load<Unit>(job.a[row], i), load<Unit>(job.b[row], i));
  }
  choose(defects, job.if_equal[row], job.otherwise[row], job.out[row], job.out.width);
}

}  // namespace

template <>
void run(const SelectIfEqual& job, int64_t rows, Stream stream) {
  auto kernel = with_widest_unit({{job.a, job.b}, 2}, [](auto unit) { return &select_if_equal<decltype(unit)>; });
  launch_warp_per_row(kernel, job, rows, stream);
}

}  // namespace torchkem::cuda
