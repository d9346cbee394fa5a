// The CUDA kernels, as the bindings see them. Each call queues its work on the current device and returns.
#pragma once

#include <cstdint>

struct CUstream_st;

namespace torchkem::cuda {

using Stream = CUstream_st*;

// Specialised for each job of core/. rows is at least 1.
template <class Job>
void run(const Job& job, int64_t rows, Stream stream);

}  // namespace torchkem::cuda
