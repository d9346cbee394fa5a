// Makes a tape from what the bindings do on one thread. Whatever a replay could get wrong spoils the recording.
#pragma once

#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "bindings/replay/tape.h"
#include "core/common/stack.h"

namespace torchkem::bindings::replay {

// Rows that a job was given.
struct Operand {
  const void* data;
  int64_t count, bytes;  // of rows, and in each
  bool repeats;          // all are the same memory
  bool written;
};

class Recorder {
 public:
  // The one that is recording this thread, if any.
  static inline thread_local std::unique_ptr<Recorder> active;

  // A job's padding is whatever lay on the stack, where a kernel may have left a secret.
  explicit Recorder(int64_t lead) : lead_(lead) { clear_stack(); }

  void add_input(const void* data, int64_t row_bytes, bool grows);
  void add_buffer(const void* data, int64_t rows, int64_t row_bytes, Buffer::Kind kind = Buffer::scratch);
  void add_secret(const void* data);

  // No step writes a seed that the call drew. One may take it over and draw its own, and any other use spoils the tape.
  void add_seed(const void* data) { seed_ = buffer_at(data); }
  bool take_seed(const void* data) { return seed_ >= 0 && std::exchange(seed_, -1) == buffer_at(data); }

  void add_result(const void* data, int64_t bytes, int32_t dtype, std::vector<int64_t> sizes);

  template <class Job>
  void add_job(const Job& job, Runner run, int64_t rows, int length, const std::vector<Operand>& operands) {
    static_assert(std::is_trivially_copyable_v<Job> && alignof(Job) <= 16 && sizeof job <= 8 * kMaxJobWords);
    Step step{.run = run, .job = std::vector<uint64_t>((sizeof job + 7) / 8), .rows = count(rows), .length = length};
    std::memcpy(step.job.data(), &job, sizeof job);
    add_step(std::move(step), operands);
  }

  void spoil() { spoilt_ = true; }

  // Null if it is spoilt.
  std::shared_ptr<const Tape> finish(bool for_gpu);

 private:
  struct Place {
    uintptr_t start, end;
    int writer = -1;
  };

  Count count(int64_t rows);
  int buffer_at(const void* data);
  void add_step(Step step, const std::vector<Operand>& operands);

  int64_t lead_;
  bool spoilt_ = false;
  int seed_ = -1;
  Tape tape_;
  std::vector<Place> places_;  // of the buffers, in this call
};

}  // namespace torchkem::bindings::replay
