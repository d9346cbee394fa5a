// The S-box of AES as a circuit, on as many bytes at once as a Word has bits. A Word is an integer or a SIMD vector.
//
// The inverse is taken in Wiedemann's tower of fields, GF(2) < GF(4) < GF(16) < GF(256). Each adds to the one below
// a y with y^2 = t y + 1, where t is the y of that one (in GF(2), 1). An element is low + high * y.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem::aes {

// Word i holds bit i of every element.
template <class Word, int Bits>
struct Sliced {
  Word bit[Bits];

  TORCHKEM_INLINE constexpr auto low() const { return half(0); }
  TORCHKEM_INLINE constexpr auto high() const { return half(Bits / 2); }

  TORCHKEM_INLINE constexpr Sliced operator+(Sliced other) const {
    TORCHKEM_UNROLL
    for (int i = 0; i < Bits; ++i) other.bit[i] ^= bit[i];
    return other;
  }

 private:
  TORCHKEM_INLINE constexpr auto half(int first) const {
    Sliced<Word, Bits / 2> part{};
    TORCHKEM_UNROLL
    for (int i = 0; i < Bits / 2; ++i) part.bit[i] = bit[first + i];
    return part;
  }
};

namespace tower {

template <class Word, int Bits>
TORCHKEM_INLINE constexpr Sliced<Word, 2 * Bits> join(Sliced<Word, Bits> low, Sliced<Word, Bits> high) {
  Sliced<Word, 2 * Bits> whole{};
  TORCHKEM_UNROLL
  for (int i = 0; i < Bits; ++i) whole.bit[i] = low.bit[i], whole.bit[Bits + i] = high.bit[i];
  return whole;
}

template <class Word, int Bits>
TORCHKEM_INLINE constexpr Sliced<Word, Bits> times_y(Sliced<Word, Bits> a) {
  if constexpr (Bits > 1) a = join(a.high(), a.low() + times_y(a.high()));
  return a;
}

template <class Word, int Bits>
TORCHKEM_INLINE constexpr Sliced<Word, Bits> square(Sliced<Word, Bits> a) {
  if constexpr (Bits > 1) a = join(square(a.low() + a.high()), times_y(square(a.high())));
  return a;
}

// Karatsuba's three products.
template <class Word, int Bits>
TORCHKEM_INLINE constexpr Sliced<Word, Bits> multiply(Sliced<Word, Bits> a, Sliced<Word, Bits> b) {
  if constexpr (Bits == 1) {
    return {a.bit[0] & b.bit[0]};
  } else {
    auto highs = multiply(a.high(), b.high()), low = multiply(a.low(), b.low()) + highs;
    return join(low, multiply(a.low() + a.high(), b.low() + b.high()) + low + times_y(highs));
  }
}

// The conjugate, which has y + t for y, over the norm, which lies in the field below. 0 gives 0.
template <class Word, int Bits>
TORCHKEM_INLINE constexpr Sliced<Word, Bits> invert(Sliced<Word, Bits> a) {
  if constexpr (Bits == 2) {
    return square(a);
  } else {
    auto conjugate_low = a.low() + times_y(a.high());
    auto factor = invert(multiply(a.low(), conjugate_low) + square(a.high()));
    return join(multiply(conjugate_low, factor), multiply(a.high(), factor));
  }
}

// Linear maps, in which byte i is the image of bit i. The first sends x^i to r^i, where r = 0x82 is a root of AES's
// x^8 + x^4 + x^3 + x + 1 in the tower: of the eight, the one that gives these maps the fewest ones. The second is its
// inverse, followed by the matrix of the S-box.
constexpr uint64_t kEnter = 0xcfe527e15e548201, kLeave = 0x381acc508236061f;

template <uint64_t Map, uint8_t Constant, class Word>
TORCHKEM_INLINE constexpr Sliced<Word, 8> affine(const Sliced<Word, 8>& in) {
  Sliced<Word, 8> out{};
  TORCHKEM_UNROLL
  for (int to = 0; to < 8; ++to) {
    TORCHKEM_UNROLL
    for (int from = 0; from < 8; ++from) {
      if (Map >> (8 * from + to) & 1) out.bit[to] ^= in.bit[from];
    }
    if (Constant >> to & 1) out.bit[to] = ~out.bit[to];
  }
  return out;
}

}  // namespace tower

template <class Word>
TORCHKEM_INLINE constexpr Sliced<Word, 8> substitute(const Sliced<Word, 8>& bytes) {
  return tower::affine<tower::kLeave, 0x63>(tower::invert(tower::affine<tower::kEnter, 0>(bytes)));
}

}  // namespace torchkem::aes
