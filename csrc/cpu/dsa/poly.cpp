#include "cpu/dsa/poly.h"

#include <utility>

namespace torchkem::cpu::TORCHKEM_LEVEL::poly32 {
namespace {

constexpr int kHalf = kVectors / 2, kLayers = Transform::kLayers;

// A constant for each butterfly of a layer.
struct alignas(kVectorBytes) Factors {
  int32_t value[kN / 2] = {}, fraction[kN / 2] = {};

  constexpr void set(int i, int w) { value[i] = centre_of(w), fraction[i] = fraction_of(w); }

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

}  // namespace

void forward(Poly& x) {
  Poly other;
  U32 *in = (U32*)x.at, *out = (U32*)other.at;
#pragma GCC unroll 1
  for (int layer = 0; layer < kLayers; ++layer, std::swap(in, out)) {
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      U32 product = kRoots.forward[layer].times(i, in[kHalf + i]), low = in[i] + product, high = in[i] - product;
      out[2 * i] = zip<0, kVectorBytes>(low, high), out[2 * i + 1] = zip<1, kVectorBytes>(low, high);
    }
  }
}

void inverse_of_products(const int32_t* const* a, const Poly* b, int count, Poly& x) {
  // A sum is below 2^53, so it reduces to less than q in size, and a lane holds eight doublings of that.
  for (int i = 0; i < kVectors; ++i) {
    Wide sum{};
    for (int j = 0; j < count; ++j) sum += Wide::product(vector_at(a[j], i), (U32)b[j].at[i]);
    x.at[i] = sum.reduced();
  }
  Poly other;
  U32 *in = (U32*)x.at, *out = (U32*)other.at;
#pragma GCC unroll 1
  for (int layer = kLayers - 1; layer >= 0; --layer, std::swap(in, out)) {
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      U32 low = unzip<0>(in[2 * i], in[2 * i + 1]), high = unzip<1>(in[2 * i], in[2 * i + 1]);
      out[i] = low + high, out[kHalf + i] = kRoots.inverse[layer].times(i, high - low);
    }
  }
  for (I32& value : x.at) value = times<kMontgomeryScale>(value);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::poly32
