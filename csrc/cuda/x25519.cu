#include "core/cipher_jobs.h"
#include "core/x25519.h"
#include "cuda/warp.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A thread per row, with the ladder in registers.
__global__ void __launch_bounds__(kBlock) x25519_ladder(X25519 job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  const uint8_t* scalar = job.scalar[row];
  auto mask_of = [&](int index) { return x25519::bit_mask(scalar, index); };
  x25519::encode(x25519::multiply(x25519::decode(job.point[row]), mask_of), job.out[row]);
}

}  // namespace

template <>
void run(const X25519& job, int64_t rows, Stream stream) {
  launch(x25519_ladder, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
