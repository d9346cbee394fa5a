// The parameter sets of ML-DSA (FIPS 204, Table 1), each known by its k, and the sizes in bytes that follow.
#pragma once

#include "core/ntt/mod8380417.h"

namespace torchkem::dsa {

using namespace mod8380417;

constexpr int kDroppedBits = 13, kT1Bits = 10;
constexpr int kRhoBytes = 32, kSeedBytes = 64, kMuBytes = 64;

TORCHKEM_INLINE constexpr int poly_bytes(int bits) { return kN / 8 * bits; }

template <int K, int L, int Eta, int Tau, int Gamma1Bits, int Highs, int Omega>
struct Set {
  static constexpr int k = K, l = L, eta = Eta, tau = Tau, omega = Omega, beta = Tau * Eta;
  static constexpr int kHighs = Highs;  // how many values HighBits has
  static constexpr int gamma1 = 1 << Gamma1Bits, gamma2 = (kQ - 1) / (2 * Highs);

  static constexpr int kSmallBits = log2_of(2 * Eta + 1), kMaskBits = Gamma1Bits + 1, kHighBits = log2_of(Highs);
  static constexpr int kSmallBytes = poly_bytes(kSmallBits), kMaskBytes = poly_bytes(kMaskBits);
  static constexpr int kHighBytes = poly_bytes(kHighBits);

  // A signature is c~, z and the hints.
  static constexpr int kDigestBytes = 8 * K, kHintsAt = kDigestBytes + L * kMaskBytes;
  static constexpr int kSignatureBytes = kHintsAt + Omega + K;
};

// Returns f(the set), for a k of 4, 6 or 8.
template <class F>
auto with_set(int k, F f) {
  if (k == 4) return f(Set<4, 4, 2, 39, 17, 44, 80>{});
  return k == 6 ? f(Set<6, 5, 4, 49, 19, 16, 55>{}) : f(Set<8, 7, 2, 60, 19, 16, 75>{});
}

}  // namespace torchkem::dsa
