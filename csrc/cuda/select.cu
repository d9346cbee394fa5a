// Implicit rejection: a warp per row gathers every defect into one word, and chooses by mask.
//
// Secrets  The operands and the choice. Every value is read, whatever was found before it.
#include "core/select.h"
#include "cuda/segments.cuh"
#include "cuda/warp.cuh"

namespace torchkem::cuda {
namespace {

__device__ __forceinline__ void choose(uint32_t defects, const uint8_t* if_none, const uint8_t* otherwise, uint8_t* out,
                                       int size) {
  uint32_t none = zero_mask(__reduce_or_sync(kAllLanes, defects));
  for (int i = lane(); i < size; i += kWarp) out[i] = select<uint32_t>(none, if_none[i], otherwise[i]);
}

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

__global__ void select_if_well_formed(SelectIfWellFormed job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  uint32_t defects = job.c[row][job.c.width - 1] >> (8 - job.spare_bits);
  int sum = 0, nonzero = 0;
  for_each_octet(job.n, [&](int first) {
    for (int r : Octet::read(job.r[row], first, job.n).of) defects |= ((1 + r) | (1 - r)) >> 31;
    if (job.weight == 0) return;
    for (int m : Octet::read(job.m[row], first, job.n).of) {
      sum += m;
      nonzero += m & 1;
    }
  });
  defects |= __reduce_add_sync(kAllLanes, sum) | (__reduce_add_sync(kAllLanes, nonzero) ^ job.weight);
  choose(defects, job.if_valid[row], job.otherwise[row], job.out[row], job.out.width);
}

}  // namespace

template <>
void run(const SelectIfEqual& job, int64_t rows, Stream stream) {
  auto kernel = with_widest_unit({{job.a, job.b}, 2}, [](auto unit) { return &select_if_equal<decltype(unit)>; });
  launch_warp_per_row(kernel, job, rows, stream);
}

template <>
void run(const SelectIfWellFormed& job, int64_t rows, Stream stream) {
  launch_warp_per_row(select_if_well_formed, job, rows, stream);
}

}  // namespace torchkem::cuda
