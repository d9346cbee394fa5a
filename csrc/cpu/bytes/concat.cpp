#include "core/bytes/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const Concat& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    uint8_t* out = job.out[row];
    for (int i = 0; i < job.in.count; ++i) {
      const Bytes& part = job.in.parts[i];
      if (part.width > 0) std::memcpy(out, part[row], part.width);
      out += part.width;
    }
  }
}

template <>
void run(const Constant& job, Range) {
  std::memcpy(job.out.data, job.bytes, job.out.width);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
