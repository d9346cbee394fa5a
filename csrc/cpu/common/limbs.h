#pragma once

#include "core/common/limbs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// One number per 64-bit SIMD lane. See core/common/limbs.h.
struct VectorLimbs {
  using Narrow = U64;
  using Wide = U64;

  static TORCHKEM_INLINE Wide product(Narrow a, Narrow b) {
#if defined(__clang__) && defined(__AVX2__)
    // Clang's intrinsic is a 64-bit product of masked words. It moves the masks away, and then needs three multiplies.
    Wide wide;
    asm("vpmuludq %2, %1, %0" : "=v"(wide) : "v"(a), "v"(b));
    return wide;
#elif defined(__AVX512BW__)
    return (U64)_mm512_maskz_mul_epu32(0xff, (__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (U64)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return U64{a[0] * b[0], a[1] * b[1]};
#endif
  }
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
