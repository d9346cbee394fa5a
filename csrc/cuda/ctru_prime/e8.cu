// Messages into and out of polynomials, by the E8 code.
//
// Layout   A warp per row, and a lane per octet, which is one codeword.
// Secrets  The message and the coefficients. Branches and addresses depend only on n and the thread's position.
#include "core/ctru_prime/e8.h"
#include "core/ctru_prime/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void encode_e8(EncodeE8 job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  for_each_octet(job.n, [&](int first) {
    int byte = first >> 4 < job.m.width ? job.m[row][first >> 4] : 0;
    uint32_t w = e8::codeword(byte >> (first & 8) / 2);
    Octet a = Octet::read(job.a[row], first);
    Octet sum = make_octet(0, [&](int i) {
      uint32_t rounded = job.by_q((static_cast<uint32_t>(a.of[i]) << job.bits) + (job.q >> 1));
      return (rounded + (w >> i << (job.bits - 1))) & ((1 << job.bits) - 1);
    });
    sum.write(job.out[row], first, job.n);
  });
}

__global__ void decode_e8(DecodeE8 job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  int blocks = 2 * job.out.width;
  for (int done = 0; done < blocks; done += kWarp) {
    int block = done + lane();
    int low = e8::nearest(Octet::read(job.v[row], 8 * min(block, blocks - 1)).of, job.bits);
    int high = __shfl_down_sync(kAllLanes, low, 1);
    if (block < blocks && lane() % 2 == 0) job.out[row][block >> 1] = low | high << 4;
  }
}

}  // namespace

template <>
void run(const EncodeE8& job, int64_t rows, Stream stream) {
  launch_warp_per_row(encode_e8, job, rows, stream);
}

template <>
void run(const DecodeE8& job, int64_t rows, Stream stream) {
  launch_warp_per_row(decode_e8, job, rows, stream);
}

}  // namespace torchkem::cuda
