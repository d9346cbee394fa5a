// The pass before a convolution.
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

// The extension of b moves each x^(n+k) to both x^k and x^(k+1), for k = -1 as well. So c[0] has gained the product's
// coefficient of x^(n-1), which is c[n-1] less that of x^(2n-2).
//
// Layout   A thread per row.
__global__ void correct_constant_term(Convolve job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  int last = job.n - 1;
  for (int line = 0; line < job.height; ++line) {
    uint8_t* c = job.out.poly(row, line);
    uint32_t sum = job.q.reduce_signed(job.out.get(c, 0) - job.out.get(c, last));
    for (int column = 0; column < job.depth; ++column) {
      uint32_t a = job.a.residue(job.a.poly(row, job.entry(line, column)), last);
      uint32_t b = job.q.reduce_signed(job.b_value(job.b.residue(job.b.poly(row, column), last)));
      sum = job.q.reduce(sum + a * b);
    }
    job.out.put(c, 0, sum);
  }
}

}  // namespace

template <>
void run(const Narrow& job, int64_t rows, Stream stream) {
  launch_warp_per_row(narrow, job, rows, stream);
}

void finish_ring(const Convolve& job, int64_t rows, Stream stream) {
  if (job.ring.linear) launch(correct_constant_term, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
