#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/common/inline.h"
#include "cuda/common/run.h"

namespace torchkem::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("torchkem: CUDA: ") + cudaGetErrorString(status));
}

// From pageable memory, which has been read by the time that this returns.
template <class T>
void upload(T* to, const T* from, int64_t count, Stream stream) {
  check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyHostToDevice, stream));
}

// Starts at least `threads` threads, in blocks of `block`.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t threads, int block, Stream stream, Arguments... arguments) {
  kernel<<<static_cast<unsigned>(ceil_div(threads, block)), block, 0, stream>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace torchkem::cuda
