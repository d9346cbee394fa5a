// Implicit rejection: every defect of a row is gathered into one word, and a mask chooses.
//
// Secrets  The operands and the choice. Every value is read, whatever was found before it.
#pragma once

#include "core/common/select.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

TORCHKEM_INLINE void choose(uint32_t defects, const uint8_t* if_none, const uint8_t* otherwise, uint8_t* out,
                            int size) {
  uint8_t none = zero_mask(defects);
  for (int i = 0; i < size; ++i) out[i] = select(none, if_none[i], otherwise[i]);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
