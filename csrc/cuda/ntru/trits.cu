// Ternary polynomials to and from bytes.
//
// Layout   A warp per row. Byte rows start anywhere, so they pass through a Mirror in shared memory.
// Secrets  Both sides. Branches and addresses depend only on sizes and alignment.
#include "core/ntru/jobs.h"
#include "cuda/common/warp.cuh"
#include "cuda/ntru/ternary.cuh"

namespace torchkem::cuda {
namespace {

using TritBytes = Mirror<ceil_div(kMaxCoefficients, 5)>;

__global__ void pack_trits(PackTrits job, int64_t rows) {
  __shared__ TritBytes mirrors[kWarps];
  __shared__ alignas(16) int16_t all_digits[kWarps][kMaxCoefficients + 8];
  int64_t row = warp_index();
  if (row >= rows) return;
  int16_t* digits = all_digits[warp_in_block()];
  for_each_octet(job.n, [&](int first) { store(digits + first, 0, load<uint4>(job.a[row] + first)); });
  __syncwarp();

  TritBytes& mirror = mirrors[warp_in_block()];
  for (int i = lane(); i < job.out.width; i += kWarp) {
    int byte = 0;
    TORCHKEM_UNROLL
    for (int j = 4; j >= 0; --j) byte = 3 * byte + (5 * i + j < job.n - 1 ? digit_of<int>(digits[5 * i + j]) : 0);
    mirror.of(job.out[row])[i] = byte;
  }
  mirror.flush(job.out[row], job.out.width);
}

__global__ void unpack_trits(UnpackTrits job, int64_t rows) {
  __shared__ alignas(16) int16_t all_values[kWarps][kMaxCoefficients + 8];
  int64_t row = warp_index();
  if (row >= rows) return;
  int16_t* values = all_values[warp_in_block()];
  for (int i = lane(); i < job.in.width; i += kWarp) {
    int rest = job.in[row][i];
    TORCHKEM_UNROLL
    for (int j = 0; j < 5; ++j, rest = third(rest)) values[5 * i + j] = value_of(mod3(rest));
  }
  __syncwarp();
  for_each_octet(job.n, [&](int first) { Octet::read(values, first).write(job.out[row], first, job.n - 1); });
}

}  // namespace

template <>
void run(const PackTrits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(pack_trits, job, rows, stream);
}

template <>
void run(const UnpackTrits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(unpack_trits, job, rows, stream);
}

}  // namespace torchkem::cuda
