#pragma once

#include "core/ntru/ternary.h"

namespace torchkem::cuda {

// Both for x in [0, 2^16).
__device__ __forceinline__ int third(uint32_t x) { return x * kThird >> 17; }
__device__ __forceinline__ int mod3(int x) { return x - 3 * third(x); }

}  // namespace torchkem::cuda
