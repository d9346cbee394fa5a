#pragma once

#include "core/ntru/ternary.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

TORCHKEM_INLINE U16 third(U16 x) { return high_unsigned(x, splat(kThird)) >> 1; }
TORCHKEM_INLINE U16 mod3(U16 x) { return x - third(x) * 3; }

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
