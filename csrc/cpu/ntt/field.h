// Arithmetic mod q = 3329 or 12289, in signed 16-bit lanes. R is 2^16.
#pragma once

#include "core/ntt/constants.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::ntt {

template <int Q>
struct Field {
  static constexpr int kR = (1 << 16) % Q;
  static constexpr int kInverseOfQ = power_mod(Q, (1 << 14) - 1, 1 << 16);  // mod R

  // a * b / R mod q (Montgomery), at most q/2 + |a * b| / R in size.
  static TORCHKEM_INLINE U16 multiply(U16 a, U16 b) { return multiply(a, b, b * splat(kInverseOfQ)); }

  // The same, with b / q mod R known.
  static TORCHKEM_INLINE U16 multiply(U16 a, U16 b, U16 b_over_q) {
    return high_signed(a, b) - high_signed(a * b_over_q, splat(Q));
  }

  // x / R mod q, at most q/2 + |x| / R in size, from the halves of a 32-bit x.
  static TORCHKEM_INLINE U16 over_r(U16 low, U16 high) {
    return high - high_signed(low * splat(kInverseOfQ), splat(Q));
  }

  // The centred constant by which multiply() multiplies by w. Products with it are below 3q/4 in size.
  static TORCHKEM_INLINE constexpr int factor(int w) { return (w * kR + Q / 2) % Q - Q / 2; }

  template <int W>
  static TORCHKEM_INLINE U16 times(U16 x) {
    constexpr int kFactor = factor(W);
    return multiply(x, splat(kFactor));
  }

  // x * w mod q, in [0, q).
  template <int W>
  static TORCHKEM_INLINE U16 scale(U16 x) {
    x = times<W>(x);
    return x + (negative_mask(x) & splat(Q));
  }

  // A value congruent to x, in (-q/6, 7q/6).
  static TORCHKEM_INLINE U16 reduce(U16 x) { return x - high_signed(x, splat(((1 << 16) + Q / 2) / Q)) * splat(Q); }

  // round(2^D * x / q), for x in [0, q). The estimate is short by at most 2.
  template <int D>
  static TORCHKEM_INLINE U16 compress(U16 x) {
    constexpr int kBits = log2_of(Q);
    U16 estimate = high_unsigned(x << (16 - kBits), splat((1 << (kBits + D)) / Q));
    U16 rest = (x << D) + splat(Q / 2) - estimate * splat(Q);
    return estimate - negative_mask(splat(Q - 1) - rest) - negative_mask(splat(2 * Q - 1) - rest);
  }

  template <int D>
  static TORCHKEM_INLINE U16 decompress(U16 y) {
    return (high_unsigned(y << (16 - D), splat(2 * Q)) + 1) >> 1;
  }
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::ntt
