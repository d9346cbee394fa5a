// The streams that one call's jobs run on, as the bindings see them.
#pragma once

#include <memory>

#include "cuda/common/run.h"

namespace torchkem::cuda {

// Stream 0 is the caller's, and the others run beside it. Events are numbered by whoever uses them.
//
// This class itself serves the CPU, where a job is over when its call returns.
class Streams {
 public:
  static constexpr int kCount = 4;

  virtual ~Streams() = default;

  virtual Stream operator[](int) { return nullptr; }
  virtual void signal(int /*stream*/, int /*event*/) {}
  virtual void wait(int /*stream*/, int /*event*/) {}
  virtual void wait_on_host(int /*event*/) {}

  // A word in host memory that jobs can write.
  virtual int* alarm() { return &alarm_; }

 private:
  int alarm_ = 0;
};

// For the current device. Calls on different streams never share them, so neither can hold up the other.
std::unique_ptr<Streams> borrow_streams(int device, Stream current);

bool is_capturing(Stream stream);

}  // namespace torchkem::cuda
