// A row at a time: there are only a few bytes to replace in each.
#include "core/lac/reserve_vartime.h"
#include "cpu/common/run.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const ReplaceLargeBytes& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) replace_large_bytes_vartime(job, row);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
