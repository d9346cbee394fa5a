// Secrets  None.
#include "core/bytes/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const RowsEqual& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    bool equal = job.a.width == 0 || std::memcmp(job.a[row], job.b[row], job.a.width) == 0;
    *job.out[row] = equal && (!job.also.data || *job.also[row]);
  }
}

template <>
void run(const AllTrue& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (!*job.flags[row]) __atomic_store_n(job.alarm.data, 1, __ATOMIC_RELAXED);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
