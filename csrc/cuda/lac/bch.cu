// BCH codes.
//
// Layout   A thread per row. A row is a few dozen bytes and thousands of steps, so each thread moves its own bytes.
#include "core/lac/bch.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void __launch_bounds__(kBlock) bch_encode(const __grid_constant__ BchEncode job, int64_t rows) {
  if (int64_t row = thread_index(); row < rows) bch::encode<uint32_t>(job, job.message[row], job.out[row]);
}

// The decoder's arrays are indexed by loop counters, which registers cannot be.
__global__ void __launch_bounds__(kBlock) bch_decode(const __grid_constant__ BchDecode job, int64_t rows) {
  __shared__ bch::Decoder<uint32_t> decoders[kBlock];
  static_assert(sizeof decoders[0] % 8 == 4, "an odd number of words keeps each lane in its own bank");
  if (int64_t row = thread_index(); row < rows) decoders[threadIdx.x].decode(job, job.word[row], job.out[row]);
}

}  // namespace

template <>
void run(const BchEncode& job, int64_t rows, Stream stream) {
  launch(bch_encode, rows, kBlock, stream, job, rows);
}

template <>
void run(const BchDecode& job, int64_t rows, Stream stream) {
  launch(bch_decode, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
