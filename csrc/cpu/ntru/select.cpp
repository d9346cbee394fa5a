// NTRU's implicit rejection.
#include "cpu/bytes/select.h"
#include "core/ntru/jobs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const SelectIfWellFormed& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int16_t *r = job.r[row], *m = job.m[row];
    uint32_t defects = job.c[row][job.c.width - 1] >> (8 - job.spare_bits);
    for (int i = 0; i < job.n; ++i) defects |= ((1 + r[i]) | (1 - r[i])) >> 31;
    if (job.weight != 0) {
      int sum = 0, nonzero = 0;
      for (int i = 0; i < job.n; ++i) sum += m[i], nonzero += m[i] & 1;
      defects |= sum | (nonzero ^ job.weight);
    }
    choose(defects, job.if_valid[row], job.otherwise[row], job.out[row], job.out.width);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
