// Running a job on either device.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <optional>

#include "bindings/common/torch_cuda.h"
#include "bindings/replay/tape.h"
#include "core/common/inline.h"
#include "cpu/common/run.h"
#include "cuda/common/streams.h"

namespace torchkem::bindings {

using torch::stable::Tensor;

template <class Job>
void run_on_threads(const void* job, int64_t rows, cuda::Stream) {
  constexpr int kTask = cpu::rows_per_task<Job>();
  cpu::Level level = cpu::level();
  if (rows <= kTask) return cpu::run(level, *static_cast<const Job*>(job), {0, rows});
  std::atomic<bool> out_of_memory = false;  // an exception would lose its cause on the way out of a thread
  torch::stable::parallel_for(0, ceil_div(rows, kTask), 1, [&](int64_t begin, int64_t end) {
    try {
      cpu::run(level, *static_cast<const Job*>(job), {begin * kTask, std::min(end * kTask, rows)});
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  });
  if (out_of_memory) throw std::bad_alloc();
}

template <class Job>
void run_on_stream([[maybe_unused]] const void* job, [[maybe_unused]] int64_t rows, [[maybe_unused]] cuda::Stream on) {
#ifdef TORCHKEM_CUDA
  cuda::run(*static_cast<const Job*>(job), rows, on);
#endif
}

// For the device of `tensor`. rows is at least 1.
template <class Job>
replay::Runner runner(const Tensor& tensor) {
  return tensor.is_cuda() ? run_on_stream<Job> : run_on_threads<Job>;
}

// Makes a tensor's device the current one, and holds its streams.
struct OnDevice {
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  std::unique_ptr<cuda::Streams> streams;

  explicit OnDevice(const Tensor& tensor);
};

// Whether work on this tensor would go into a CUDA graph.
bool is_capturing(const Tensor& tensor);

}  // namespace torchkem::bindings
