#include "core/bytes/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const Wipe& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int i = 0; i < job.count; ++i) {
      if (int size = job.size_of(i, row)) std::memset(job.data[i] + row * Wipe::kRowBytes, 0, size);
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
