// Implicit rejection: every defect of a row is gathered into one word, and a mask chooses.
//
// Secrets  The operands and the choice. Every value is read, whatever was found before it.
#include "core/select.h"
#include "cpu/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

void choose(uint32_t defects, const uint8_t* if_none, const uint8_t* otherwise, uint8_t* out, int size) {
  uint8_t none = zero_mask(defects);
  for (int i = 0; i < size; ++i) out[i] = select(none, if_none[i], otherwise[i]);
}

}  // namespace

template <>
void run(const SelectIfEqual& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const uint8_t *a = job.a[row], *b = job.b[row];
    uint8_t defects = 0;
    for (int i = 0; i < job.a.width; ++i) defects |= a[i] ^ b[i];
    choose(defects, job.if_equal[row], job.otherwise[row], job.out[row], job.out.width);
  }
}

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
