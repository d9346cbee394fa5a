// The NTT of FIPS 203, on one polynomial whose coefficients fill the lanes in their natural order.
//
// Layout   The transform never parts coefficients 2i and 2i + 1, so they move as a 32-bit pair. Every layer combines
//          the polynomial's two halves, and then interleaves them. That rotates the 7 bits of a pair's index, which
//          brings the next layer's bit to the top, and after 7 layers brings each bit home.
//          The layers go back and forth between `in` and `out`, and the seventh ends in `out`.
// Secrets  The coefficients. No branch or address depends on them.
#pragma once

#include <utility>

#include "cpu/ntt/encoding.h"
#include "cpu/ntt/field.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::ntt {

using mod3329::kN;
using mod3329::Transform;
using F = Field<mod3329::kQ>;

constexpr int kHalf = kPolyVectors / 2;

TORCHKEM_INLINE U16 vector_at(const int16_t* values, int i) { return load<U16>(values + i * kLanes<U16>); }

// A constant for each of the first Count coefficients.
template <int Count>
struct alignas(kVectorBytes) Factors {
  int16_t value[Count] = {}, over_q[Count] = {};

  constexpr void set(int c, int w) { value[c] = F::factor(w), over_q[c] = value[c] * F::kInverseOfQ; }

  TORCHKEM_INLINE U16 times(int i, U16 x) const { return F::multiply(x, vector_at(value, i), vector_at(over_q, i)); }
};

struct Roots {
  Factors<kN / 2> forward[Transform::kLayers], inverse[Transform::kLayers];
  Factors<kN> wrap;  // 1 and gamma, for the pair that is reduced by x^2 - gamma

  // In layer l, the low l bits of a pair's place say which node it belongs to.
  constexpr Roots() {
    for (int layer = 0, nodes = 1; layer < Transform::kLayers; ++layer, nodes *= 2) {
      for (int c = 0; c < kN / 2; ++c) {
        forward[layer].set(c, Transform::zeta(nodes + c / 2 % nodes));
        inverse[layer].set(c, Transform::zeta(2 * nodes - 1 - c / 2 % nodes));
      }
    }
    for (int c = 0; c < kN; ++c) {
      int zeta = Transform::zeta(kN / 4 + c / 4);
      wrap.set(c, c % 2 == 0 ? 1 : c % 4 == 1 ? zeta : mod3329::kQ - zeta);
    }
  }
};

inline constexpr Roots kRoots;

// The first (0) or second (1) half of the pairs of a and b, taken in turn.
template <int Half>
TORCHKEM_INLINE U16 interleave(U16 a, U16 b) {
  return (U16)zip<Half, kVectorBytes>((U32)a, (U32)b);
}

// The even (0) or odd (1) pairs of a || b.
template <int Odd>
TORCHKEM_INLINE U16 deinterleave(U16 a, U16 b) {
  return (U16)unzip<Odd>((U32)a, (U32)b);
}

// Algorithm 9. It overwrites `in`, which is up to q in size. Each layer adds 3q/4, so `out` is below 7q.
[[gnu::noinline]] inline void forward(U16* in, U16* out) {
#pragma GCC unroll 1
  for (int layer = 0; layer < Transform::kLayers; ++layer, std::swap(in, out)) {
    TORCHKEM_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      U16 product = kRoots.forward[layer].times(i, in[kHalf + i]), low = in[i] + product, high = in[i] - product;
      out[2 * i] = interleave<0>(low, high), out[2 * i + 1] = interleave<1>(low, high);
    }
  }
}

// Algorithm 10 without its last line. It overwrites `in`, which is below 7q/6 in size. A lane holds three doublings of
// that, so only every third layer reduces its sums, and `out` is below 7q/3.
[[gnu::noinline]] inline void inverse_unscaled(U16* in, U16* out) {
#pragma GCC unroll 1
  for (int layer = Transform::kLayers - 1; layer >= 0; --layer, std::swap(in, out)) {
    TORCHKEM_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      U16 a = in[2 * i], b = in[2 * i + 1], low = deinterleave<0>(a, b), high = deinterleave<1>(a, b);
      out[i] = layer == 4 || layer == 1 ? F::reduce(low + high) : low + high;
      out[kHalf + i] = kRoots.inverse[layer].times(i, high - low);
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::ntt
