// What every binding does: check its tensors, allocate its results, and run a job on their device.
//
// The checks here keep kernels inside their memory. Those that users meet, with helpful words, are in Python.
//
// A job may be recorded, and run again with other tensors and another number of rows. So each pointer in it comes from
// this class, and no other field depends on that number. A binding that cannot keep to this calls `cannot_replay`.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <string>
#include <type_traits>
#include <vector>

#include "bindings/common/launch.h"
#include "bindings/replay/recorder.h"
#include "core/common/jobs.h"

namespace torchkem::bindings {

using torch::headeronly::ScalarType;

// Kernels count rows times a few dozen items in 31 bits. The KEMs cut larger batches into slices.
constexpr int64_t kMaxRows = 1 << 24;
constexpr int64_t kMaxWidth = 1 << 24;

template <class T>
constexpr ScalarType kDtype = std::is_same_v<T, uint8_t>   ? ScalarType::Byte
                              : std::is_same_v<T, int8_t>  ? ScalarType::Char
                              : std::is_same_v<T, int16_t> ? ScalarType::Short
                              : std::is_same_v<T, int32_t> ? ScalarType::Int
                              : std::is_same_v<T, int64_t> ? ScalarType::Long
                              : std::is_same_v<T, bool>    ? ScalarType::Bool
                              : std::is_same_v<T, float>   ? ScalarType::Float
                                                           : ScalarType::Half;  // held as uint16_t

// `value`, which must lie in [low, high].
int within(int64_t value, int64_t low, int64_t high, const char* name);

// `value`, which must be a positive multiple of `unit`, up to `most`.
int multiple_of(int unit, int64_t value, int64_t most, const char* name);

// The length of a [rows, width] tensor's rows.
int width_of(const Tensor& tensor);

// A str argument, which the op owns. Torch's own conversion to std::string leaks a copy in each call, and those small
// blocks keep the allocator from reusing the large ones between them.
std::string take(StringHandle handle);

// Contiguous, on the device of `like`. The dispatcher's way there would cost as much as a launch.
std::optional<Tensor> try_allocate(const Tensor& like, const std::vector<int64_t>& sizes, int32_t dtype);

inline void cannot_replay() {
  if (replay::Recorder::active) replay::Recorder::active->spoil();
}

class Call {
 public:
  // The batch is the most rows that any operand has, or none if one is empty.
  explicit Call(const std::vector<Tensor>& operands);
  Call(const Tensor& on_device_of, int64_t rows);

  int64_t rows() const { return rows_; }

  void expect_device(const Tensor& tensor) const;

  // Rows of `width` elements. They are copied first if their elements are not adjacent.
  template <class T = uint8_t>
  Rows<const T> input(const Tensor& tensor, int64_t width) {
    return view<const T>(readable(tensor, kDtype<T>, width, 1));
  }

  // The same, also copied if they do not start on multiples of 16 bytes. The row's length is such a multiple.
  template <class T = uint8_t>
  Rows<const T> aligned(const Tensor& tensor, int64_t width) {
    return view<const T>(readable(tensor, kDtype<T>, width, 16));
  }

  // A value for each row, or no rows at all.
  template <class T>
  Rows<const T> column(const std::optional<Tensor>& tensor) {
    return tensor ? input<T>(*tensor, 1) : Rows<const T>{};
  }

  Segments segments(const std::vector<Tensor>& tensors);

  template <class T = uint8_t>
  Rows<T> output(int64_t width) {
    return view<T>(results_.emplace_back(allocate(rows_, width, kDtype<T>, sizeof(T))));
  }

  // One row of memory that the job writes and then reads.
  Rows<uint8_t> workspace(int64_t bytes) {
    return view<uint8_t>(copies_.emplace_back(allocate(1, bytes, ScalarType::Byte, 1)));
  }

  // Room for a copy of a table that lies in host memory. The CPU needs none.
  template <class T>
  T* device_table(int64_t count) {
    cannot_replay();
    if (!first_.is_cuda()) return nullptr;
    return static_cast<T*>(copies_.emplace_back(allocate(count, sizeof(T), ScalarType::Byte, 1)).mutable_data_ptr());
  }

  // On the call's device. `torchkem/ops/library.py` reads the message of a failure.
  Tensor allocate(int64_t rows, int64_t width, ScalarType dtype, int64_t element_bytes) const;

  // A word in host memory, for a check to set.
  Rows<int> alarm(cuda::Streams& streams);

  // `length` is about how long one row takes on a GPU, in launches. A replay runs long jobs side by side.
  template <class Job>
  void launch(const Job& job, int length = 1) {
    launch(job, length, runner<Job>(first_));
  }

  // Both return the first output.
  template <class Job>
  Tensor run(const Job& job, int length = 1) {
    launch(job, length);
    return result(0);
  }

  template <class Job>
  Tensor run_on_cuda(const Job& job, int length = 1) {
    launch(job, length, run_on_stream<Job>);
    return result(0);
  }

  const std::vector<replay::Operand>& operands() const { return operands_; }

  // Without recording it.
  void run_now(const void* job, replay::Runner run) const;

  Tensor result(int index) const { return results_.at(index); }

 private:
  template <class Job>
  void launch(const Job& job, int length, replay::Runner run) {
    if (replay::Recorder::active) replay::Recorder::active->add_job(job, run, rows_, length, operands_);
    run_now(&job, run);
  }

  Tensor readable(const Tensor& tensor, ScalarType dtype, int64_t width, int alignment);

  // Each of the tensor's elements is `parts` Ts.
  template <class T>
  Rows<T> view(const Tensor& tensor, int parts = 1) {
    int64_t count = tensor.size(0), stride = count > 1 ? tensor.stride(0) * parts : 0;
    int width = tensor.size(1) * parts;
    void* data = std::is_const_v<T> ? const_cast<void*>(tensor.const_data_ptr()) : tensor.mutable_data_ptr();
    if (replay::Recorder::active)
      operands_.push_back({data, count, width * int64_t{sizeof(T)}, !stride, !std::is_const_v<T>});
    return {static_cast<T*>(data), stride, Mark::rows, width, Divider::by(rows_ > 0 ? rows_ / count : 1)};
  }

  Tensor first_;
  int64_t rows_;
  std::vector<Tensor> copies_, results_;
  std::vector<replay::Operand> operands_;  // while recording
};

}  // namespace torchkem::bindings

// Registers the ops that define(library) lists for the CPU and, if it is built, for CUDA.
#define TORCHKEM_REGISTER(define)                                        \
  STABLE_TORCH_LIBRARY_IMPL(torchkem, CPU, library) { define(library); } \
  TORCHKEM_REGISTER_CUDA(define)

#ifdef TORCHKEM_CUDA
#define TORCHKEM_REGISTER_CUDA(define) \
  STABLE_TORCH_LIBRARY_IMPL(torchkem, CUDA, library) { define(library); }
#else
#define TORCHKEM_REGISTER_CUDA(define) [[maybe_unused]] constexpr auto unused_##define = define;
#endif

#define TORCHKEM_OP(name) library.impl(#name, TORCH_BOX(&name))

using Library = torch::stable::detail::StableLibrary;
