// Multi-precision arithmetic is written over a `Limbs` type, which says how its words are held:
//   Narrow          32 bits
//   Wide            64 bits
//   product(a, b)   the Wide product of two Narrow words
// Here they are integers. The CPU kernels use SIMD vectors instead, with one number per element.
#pragma once

#include <cstdint>

#include "core/inline.h"

namespace torchkem {

struct ScalarLimbs {
  using Narrow = uint32_t;
  using Wide = uint64_t;
  static TORCHKEM_INLINE Wide product(Narrow a, Narrow b) { return Wide{a} * b; }
};

}  // namespace torchkem
