// NTRU's implicit rejection.
#include "core/ntru/jobs.h"
#include "cuda/bytes/select.cuh"

namespace torchkem::cuda {
namespace {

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
void run(const SelectIfWellFormed& job, int64_t rows, Stream stream) {
  launch_warp_per_row(select_if_well_formed, job, rows, stream);
}

}  // namespace torchkem::cuda
