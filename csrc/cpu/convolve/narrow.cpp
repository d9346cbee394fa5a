// The pass before a convolution.
//
// Secrets  All coefficients. Branches and addresses depend only on sizes.
#include "core/convolve/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const Narrow& job, Range rows) {
  const IntegerPolys in = job.in;  // a copy that no store can change, so that the loop can use vectors
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int index = 0, n = job.n; index < job.count; ++index) {
      const uint8_t* from = in.poly(row, index);
      int16_t* to = job.out[row] + index * padded(n);
      with_unsigned(in.size, [&](auto zero) {
        for (int i = 0; i < n; ++i) to[i] = in.residue_of(load<decltype(zero)>(from + i * sizeof zero), in.q);
      });
      std::memset(to + n, 0, (padded(n) - n) * sizeof *to);
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
