#include "cpu/bytes/select.h"
#include "core/bytes/jobs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const SelectIfEqual& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const uint8_t *a = job.a[row], *b = job.b[row];
    uint8_t defects = 0;
    for (int i = 0; i < job.a.width; ++i) defects |= a[i] ^ b[i];
    choose(defects, job.if_equal[row], job.otherwise[row], job.out[row], job.out.width);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
