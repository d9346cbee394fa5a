// Layout   A thread per row, with its point in registers.
#include "core/ciphers/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void __launch_bounds__(kBlock) x25519_ladder(X25519 job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  auto mask_of = [scalar = job.scalar[row]](int index) { return x25519::bit_mask(scalar, index); };
  x25519::encode(x25519::multiply(x25519::decode(job.point[row]), mask_of), job.out[row]);
}

__global__ void __launch_bounds__(kBlock, 4) x25519_comb(const __grid_constant__ X25519Base job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  auto mask_of = [scalar = job.scalar[row]](int index) { return x25519::bit_mask(scalar, index); };
  x25519::encode(job.comb.multiply<ScalarLimbs>(mask_of), job.out[row]);
}

}  // namespace

template <>
void run(const X25519& job, int64_t rows, Stream stream) {
  launch(x25519_ladder, rows, kBlock, stream, job, rows);
}

template <>
void run(const X25519Base& job, int64_t rows, Stream stream) {
  launch(x25519_comb, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
