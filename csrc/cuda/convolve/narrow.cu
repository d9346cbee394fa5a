// Polynomials of any integer type, as padded residues.
//
// Secrets  All coefficients. Branches and addresses depend only on sizes and the thread's position.
#include "cuda/convolve/engines.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A warp per row.
__global__ void narrow(Narrow job, int64_t rows) {
  constexpr int kPerLane = 16;
  int64_t row = warp_index();
  if (row >= rows) return;
  for (int index = 0; index < job.count; ++index) {
    int16_t* to = job.out[row] + index * padded(job.n);
    for (int start = lane(); start < padded(job.n); start += kPerLane * kWarp) {
      int values[kPerLane];
      read_residues(job.in, job.in.poly(row, index), job.n, start, kWarp, values);
      TORCHKEM_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        if (i * kWarp < padded(job.n) - start) to[start + i * kWarp] = values[i];
      }
    }
  }
}

}  // namespace

template <>
void run(const Narrow& job, int64_t rows, Stream stream) {
  launch_warp_per_row(narrow, job, rows, stream);
}

}  // namespace torchkem::cuda
