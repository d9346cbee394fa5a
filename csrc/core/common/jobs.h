// What all jobs have in common. A job says what a native op computes for one row, and each family's are in its jobs.h.
// The family's binding fills one in, and its folders in cpu/ and cuda/ each run it.
//
// Every value is secret unless it is marked public. Sizes, counts and moduli are always public.
// "Aligned" rows start on a multiple of 16 bytes; the others start anywhere.
#pragma once

#include <cstdint>

#include "core/common/rows.h"

namespace torchkem {

// A polynomial is an aligned row of padded(n) values. Padding is ignored in inputs and zero in outputs.
TORCHKEM_INLINE constexpr int padded(int n) { return ceil_div(n, 64) * 64; }

}  // namespace torchkem
