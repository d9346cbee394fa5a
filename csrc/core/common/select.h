// Choosing between two values without a branch.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

// All ones if `value` is 0, and otherwise 0.
TORCHKEM_INLINE uint32_t zero_mask(uint32_t value) {
  // Subtracting 1 borrows into the high word only from 0.
  uint32_t mask = static_cast<uint32_t>((uint64_t{value} - 1) >> 32);
  // A compiler that knows the mask has two values may branch on it, so the empty asm hides that.
  asm volatile("" : "+r"(mask));
  return mask;
}

template <class Word>
TORCHKEM_INLINE Word select(Word mask, Word if_set, Word if_clear) {
  return (if_set & mask) | (if_clear & ~mask);
}

}  // namespace torchkem
