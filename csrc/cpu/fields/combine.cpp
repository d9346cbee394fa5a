// Layout   A value per lane.
// Secrets  All values. Branches and addresses depend only on sizes.
#include "core/fields/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const Combine& shared, Range rows) {
  const Combine job = shared;  // the compiler then knows that no store changes it
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int16_t *a = job.a[row], *b = job.b[row];
    int16_t* out = job.out[row];
    for (int i = 0; i < job.a.width; ++i) out[i] = job.value(a[i], b[i], 0);
    out[0] = job.value(a[0], b[0], job.constant);
    for (int i = job.a.width; i < job.out.width; ++i) out[i] = 0;
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
