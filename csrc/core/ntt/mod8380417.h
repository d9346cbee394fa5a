// The constants of the ring in FIPS 204. Its coefficients take 32 bits.
#pragma once

#include "core/ntt/constants.h"

namespace torchkem::mod8380417 {

constexpr int kQ = (1 << 23) - (1 << 13) + 1;
constexpr int kN = 256;
constexpr uint32_t kInverseOfQ = 58728449;  // mod 2^32
static_assert(kQ * kInverseOfQ == 1);

using Transform = Ntt<kQ, kN, 8, 1753>;

// What is left to multiply by after a Montgomery reduction and the layers of an inverse transform.
constexpr int kMontgomeryScale = (int64_t{Transform::kScale} << 32) % kQ;

// A candidate for the matrix takes three bytes, and has this many bits.
constexpr int kCandidateMask = (1 << 23) - 1;

}  // namespace torchkem::mod8380417
