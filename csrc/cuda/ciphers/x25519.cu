// Layout   A thread per row, with its point in registers. Few rows would leave most of the GPU idle and wait for one
//          thread's multiplications, so they take ten lanes each, three rows to a warp and a warp to a block.
// Bounds   See core/ciphers/x25519.h, and each Field.
// Secrets  The scalar and the result. Branches, addresses and shuffles depend only on the thread's position.
#include "core/ciphers/jobs.h"
#include "cuda/ciphers/x25519_spread.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kRowsPerWarp = kWarp / Spread::kLimbs;
constexpr int64_t kFewRows = 6144;  // where the two layouts take as long on an H100

template <class Field, class Job>
__device__ __forceinline__ Field multiply(const Job& job, int64_t row) {
  return job.template multiply<Field>(row, [row](auto of_row) { return of_row(row); });
}

template <class Job>
__global__ void __launch_bounds__(kBlock, 4) x25519_packed(const __grid_constant__ Job job, int64_t rows) {
  int64_t row = thread_index();
  if (row < rows) multiply<Packed>(job, row).encode(reinterpret_cast<uint32_t*>(job.out[row]));
}

// With one block asked for, ptxas spends registers to overlap the shuffles of independent products.
template <class Job>
__global__ void __launch_bounds__(kWarp, 1) x25519_spread(const __grid_constant__ Job job, int64_t rows) {
  int group = lane() / Spread::kLimbs;
  int64_t row = int64_t{blockIdx.x} * kRowsPerWarp + group;
  Packed product = multiply<Spread>(job, min(row, rows - 1)).gathered();
  if (row < rows && group < kRowsPerWarp && Spread::place() == 0) {
    product.encode(reinterpret_cast<uint32_t*>(job.out[row]));
  }
}

__global__ void __launch_bounds__(kBlock) x25519_prepare(X25519Prepare job, int64_t rows) {
  int64_t row = thread_index();
  if (row < rows) reinterpret_cast<x25519::Comb*>(job.out[row])->fill<Packed>(job.point[row]);
}

template <class Job>
void launch_multiply(const Job& job, int64_t rows, Stream stream) {
  if (rows > kFewRows) return launch(x25519_packed<Job>, rows, kBlock, stream, job, rows);
  launch(x25519_spread<Job>, ceil_div(rows, kRowsPerWarp) * kWarp, kWarp, stream, job, rows);
}

}  // namespace

template <>
void run(const X25519& job, int64_t rows, Stream stream) {
  launch_multiply(job, rows, stream);
}

template <>
void run(const X25519Comb& job, int64_t rows, Stream stream) {
  launch_multiply(job, rows, stream);
}

template <>
void run(const X25519Prepare& job, int64_t rows, Stream stream) {
  launch(x25519_prepare, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
