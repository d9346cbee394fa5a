// The constants of the ring in FIPS 203, and its noise distribution.
#pragma once

#include <cstdint>

#include "core/ntt/constants.h"

namespace torchkem::mod3329 {

constexpr int kQ = 3329;
constexpr int kN = 256;
constexpr int kHalfQ = 1665;  // Decompress_1(1)

using Transform = Ntt<kQ, kN, 7, 17>;

// The bits kept of each coefficient of u and of v, by rank (FIPS 203, Table 2).
TORCHKEM_INLINE constexpr int du(int k) { return k == 4 ? 11 : 10; }
TORCHKEM_INLINE constexpr int dv(int k) { return k == 4 ? 5 : 4; }

TORCHKEM_INLINE constexpr int poly_bytes(int bits) { return kN / 8 * bits; }
TORCHKEM_INLINE constexpr int ciphertext_bytes(int k) { return k * poly_bytes(du(k)) + poly_bytes(dv(k)); }

// Four coefficients of SamplePolyCBD (Algorithm 8) as int8, from the low 8 * Eta bits.
template <int Eta>
TORCHKEM_INLINE uint32_t cbd4(uint32_t bits) {
  constexpr uint32_t kPair = (1u << 4 * Eta) - 1, kFields = ((1u << 2 * Eta) - 1) * 0x00010001u;
  constexpr uint32_t kOnes = 0x01010101u, kSigns = 0x80808080u;
  // Give each coefficient's bits a byte, and count both halves at once.
  bits = (bits & kPair) | (bits >> 4 * Eta & kPair) << 16;
  bits = (bits & kFields) | (bits >> 2 * Eta & kFields) << 8;
  uint32_t counts = 0;
  TORCHKEM_UNROLL
  for (int i = 0; i < Eta; ++i) counts += bits >> i & (kOnes | kOnes << Eta);
  // The sign bits keep a borrow inside its byte.
  return (((counts & 3 * kOnes) | kSigns) - (counts >> Eta & 3 * kOnes)) ^ kSigns;
}

}  // namespace torchkem::mod3329
