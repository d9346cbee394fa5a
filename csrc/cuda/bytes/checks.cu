// Layout   A thread per row.
// Secrets  None.
#include "core/bytes/jobs.h"
#include "cuda/bytes/segments.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

template <class Unit>
__global__ void rows_equal(RowsEqual job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  Unit defects = job.also.data && !*job.also[row];
  for (int i = 0; i < job.a.width / sizeof(Unit); ++i) defects |= load<Unit>(job.a[row], i) ^ load<Unit>(job.b[row], i);
  *job.out[row] = defects == 0;
}

__global__ void all_true(AllTrue job, int64_t rows) {
  if (thread_index() < rows && !*job.flags[thread_index()]) *job.alarm.data = 1;
}

}  // namespace

template <>
void run(const RowsEqual& job, int64_t rows, Stream stream) {
  auto kernel = made_of_units({{job.a, job.b}, 2}, 8) ? rows_equal<uint64_t> : rows_equal<uint8_t>;
  launch(kernel, rows, kBlock, stream, job, rows);
}

template <>
void run(const AllTrue& job, int64_t rows, Stream stream) {
  launch(all_true, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
