#include "cpu/dsa/poly.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::poly32 {
namespace {

constexpr int kHalf = kVectors / 2, kLayers = Transform::kLayers;

// A constant for each butterfly of a layer.
struct alignas(kVectorBytes) Factors {
  int32_t value[kN / 2] = {}, fraction[kN / 2] = {};

  constexpr void set(int i, int w) { value[i] = centre_of(w, kQ), fraction[i] = fraction_of(w, kQ); }

  TORCHKEM_INLINE U32 times(int i, U32 x) const { return multiply(x, vector_at(value, i), vector_at(fraction, i)); }
};

struct Roots {
  Factors forward[kLayers], inverse[kLayers];

  // In layer l, the low l bits of a place say which node it belongs to.
  constexpr Roots() {
    for (int layer = 0, nodes = 1; layer < kLayers; ++layer, nodes *= 2) {
      for (int i = 0; i < kN / 2; ++i) {
        forward[layer].set(i, Transform::zeta(nodes + i % nodes));
        inverse[layer].set(i, Transform::zeta(2 * nodes - 1 - i % nodes));
      }
    }
  }
};

constexpr Roots kRoots;

TORCHKEM_INLINE void forward_layer(const Factors& roots, const Poly& in, Poly& out) {
  TORCHKEM_UNROLL
  for (int i = 0; i < kHalf; ++i) {
    U32 product = roots.times(i, (U32)in.at[kHalf + i]), low = (U32)in.at[i] + product, high = (U32)in.at[i] - product;
    out.at[2 * i] = (I32)zip<0, kVectorBytes>(low, high), out.at[2 * i + 1] = (I32)zip<1, kVectorBytes>(low, high);
  }
}

TORCHKEM_INLINE void inverse_layer(const Factors& roots, const Poly& in, Poly& out) {
  TORCHKEM_UNROLL
  for (int i = 0; i < kHalf; ++i) {
    U32 a = (U32)in.at[2 * i], b = (U32)in.at[2 * i + 1], low = unzip<0>(a, b), high = unzip<1>(a, b);
    out.at[i] = (I32)(low + high), out.at[kHalf + i] = (I32)roots.times(i, high - low);
  }
}

}  // namespace

// Both work on copies that are their own, which AVX-512 keeps in registers.
void forward(Poly& poly) {
  Poly x, other;
  TORCHKEM_UNROLL
  for (int i = 0; i < kVectors; ++i) x.at[i] = poly.at[i];
#pragma GCC unroll 1
  for (int layer = 0; layer < kLayers; layer += 2) {
    forward_layer(kRoots.forward[layer], x, other);
    forward_layer(kRoots.forward[layer + 1], other, x);
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < kVectors; ++i) poly.at[i] = x.at[i];
}

void inverse_of_products(const int32_t* const* a, const Poly* b, int count, Poly& out) {
  // A sum is below 2^53, so it reduces to less than q in size, and a lane holds eight doublings of that.
  Poly x, other;
  TORCHKEM_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    Wide sum{};
    for (int j = 0; j < count; ++j) sum += Wide::product(vector_at(a[j], i), (U32)b[j].at[i]);
    x.at[i] = sum.reduced();
  }
#pragma GCC unroll 1
  for (int layer = kLayers - 1; layer > 0; layer -= 2) {
    inverse_layer(kRoots.inverse[layer], x, other);
    inverse_layer(kRoots.inverse[layer - 1], other, x);
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < kVectors; ++i) out.at[i] = times<kMontgomeryScale>(x.at[i]);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::poly32
