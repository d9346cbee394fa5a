// What is borrowed from a CUDA build of torch. It is looked up at run time, so that one library links against a
// CPU-only torch and runs with a CUDA one.
#pragma once

#include <cstdint>

#include "cuda/common/run.h"

namespace torchkem::bindings {

cuda::Stream current_stream(int32_t device);

// out[i] = left[i] * right[i]^T for i < batch, by cuBLAS on the current device and stream. left[i] is [m, depth] and
// right[i] is [n, depth], in fp16; out[i] is [m, n] in fp32. All are contiguous.
struct HalfGemm {
  const void *left, *right;
  float* out;
  int batch, m, n, depth;
};
void run_cublas(const HalfGemm& gemm);

// The same from int8 to int32, except that the lines of `left` are `left_pitch` apart.
struct ByteGemm {
  const int8_t *left, *right;
  int32_t* out;
  int batch, m, n, depth, left_pitch;
};
void run_cublas(const ByteGemm& gemm);

}  // namespace torchkem::bindings
