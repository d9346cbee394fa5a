// Layout   A warp per row.
// Secrets  All values. Branches and addresses depend only on sizes.
#include "core/fields/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void combine(Combine job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  for_each_octet(job.a.width, [&](int first) {
    int from = min(first, job.a.width - 8);
    Octet a = Octet::read(job.a[row], from), b = Octet::read(job.b[row], from);
    Octet sum = make_octet(0, [&](int i) { return job.value(a.of[i], b.of[i], first + i == 0 ? job.constant : 0); });
    sum.write(job.out[row], first, job.a.width);
  });
}

}  // namespace

template <>
void run(const Combine& job, int64_t rows, Stream stream) {
  launch_warp_per_row(combine, job, rows, stream);
}

}  // namespace torchkem::cuda
