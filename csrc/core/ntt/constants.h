// The constants of a number-theoretic transform, for tables built at compile time.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

// Rounded up.
TORCHKEM_INLINE constexpr int log2_of(int x) {
  int bits = 0;
  while (1 << bits < x) ++bits;
  return bits;
}

TORCHKEM_INLINE constexpr int reverse_bits(int x, int bits) {
  int reversed = 0;
  for (int bit = 0; bit < bits; ++bit) reversed |= (x >> bit & 1) << (bits - 1 - bit);
  return reversed;
}

constexpr int power_mod(int64_t base, int exponent, int q) {
  int64_t power = 1;
  for (; exponent > 0; exponent /= 2, base = base * base % q) power = exponent % 2 ? power * base % q : power;
  return static_cast<int>(power);
}

// For w in [0, q): w / q rounded to 32 bits, and the residue that is nearest to 0.
TORCHKEM_INLINE constexpr uint32_t fraction_of(int w, int q) { return ((static_cast<uint64_t>(w) << 32) + q / 2) / q; }
TORCHKEM_INLINE constexpr int centre_of(int w, int q) { return w > q / 2 ? w - q : w; }

// A transform of Z_Q[x]/(x^N + 1), as a tree of moduli whose root is node 1. Node i is x^(2m) - zeta(i)^2, and a layer
// splits it into x^m - zeta(i) and x^m + zeta(i), the nodes 2i and 2i + 1. Up to sign, the inverse of a node's zeta is
// that of its mirror image in the same layer.
template <int Q, int N, int Layers, int Root>
struct Ntt {
  static_assert(power_mod(Root, 1 << Layers, Q) == Q - 1, "the root's order must be twice the number of leaves");

  static constexpr int kQ = Q, kN = N, kLayers = Layers, kLeaves = 1 << Layers;
  static constexpr int kScale = power_mod(kLeaves, Q - 2, Q);  // undoes the doubling in each inverse layer

  static constexpr int zeta(int node) { return power_mod(Root, reverse_bits(node, Layers), Q); }
};

}  // namespace torchkem
