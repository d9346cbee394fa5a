// Multi-precision arithmetic is written over a `Limbs` type, which says how its words are held:
//   Narrow          32 bits
//   Wide            64 bits
//   product(a, b)   the Wide product of two Narrow words
// Here they are integers. The CPU kernels use SIMD vectors instead, with one number per element.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

struct ScalarLimbs {
  using Narrow = uint32_t;
  using Wide = uint64_t;

  static TORCHKEM_INLINE Wide product(Narrow a, Narrow b) {
#ifdef __CUDA_ARCH__
    // Where a factor is the same throughout a loop, nvcc would widen it first, and then multiply in 64 bits.
    Wide wide;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(wide) : "r"(a), "r"(b));
    return wide;
#else
    return Wide{a} * b;
#endif
  }
};

}  // namespace torchkem
