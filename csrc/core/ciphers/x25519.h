// X25519 (RFC 7748), over any `Field` that holds numbers mod p = 2^255 - 19. Each device has its own, with:
//   Word                      32 bits of a number, or a mask
//   of(small)                 a constant below 2^25
//   decode(word)              the number whose words are word(0) ... word(7). It ignores bit 255, and may be p or more
//   encode(words)             the reverse, below p
//   select(mask, set, clear)  and +, -, *, squared() and times_small(small)
//
// Bounds   A Field need not carry in sums. Products, constants and decoded numbers are "tight", and count 1. A sum
//          counts what its terms do, and a difference 2 more than its left term. Only a tight value is subtracted or
//          encoded. A product's left factor counts at most 4, and its right one at most 3.
// Secrets  The scalar and the result. Every step does the same work, and choices are by mask.
#pragma once

#include "core/common/select.h"

namespace torchkem::x25519 {

constexpr int kWords = 8;
constexpr uint32_t kA = 486662;  // the curve is v^2 = u^3 + A u^2 + u

// All ones where bit `index` of the clamped scalar is set.
TORCHKEM_INLINE uint32_t bit_mask(const uint8_t* scalar, int index) {
  return ~zero_mask(((scalar[index >> 3] >> (index & 7) & 1) | (index == 254)) & (index >= 3));
}

// x to the power whose binary digits are 250 ones, and then the `digits` of `tail`.
template <class Field>
TORCHKEM_INLINE Field power(const Field& x, int digits, int tail) {
  // Each step takes the exponent 2^a - 1 to 2^(2a) - 1 and then, where 250 has a one bit, to 2^(2a+1) - 1.
  // The tail follows the same way, with no doubling.
  Field result = x;
  TORCHKEM_KEEP_LOOP
  for (int step = digits + 6, ones = 1; step >= 0; --step) {
    bool doubling = step >= digits, one_more = (250 << digits | tail) >> step & 1;
    Field before = result;
    TORCHKEM_KEEP_LOOP
    for (int i = doubling ? ones : 0; i > 0; --i) result = result.squared();
    if (doubling) result = result * before;
    if (one_more || !doubling) result = result.squared();
    if (one_more) result = result * x;
    ones = 2 * ones + one_more;
  }
  return result;
}

// x^(p - 2), so the inverse of 0 is 0.
template <class Field>
TORCHKEM_INLINE Field inverse(const Field& x) {
  return power(x, 5, 0b01011);
}

// The Montgomery ladder. mask_of(index) is bit_mask() as a Word.
template <class Field, class MaskOf>
TORCHKEM_INLINE Field ladder(const Field& u, MaskOf mask_of) {
  Field x2 = Field::of(1), z2 = Field::of(0), x3 = u, z3 = x2;
  typename Field::Word swapped{};
  TORCHKEM_KEEP_LOOP
  for (int index = 254; index >= 0; --index) {
    typename Field::Word bit = mask_of(index), swap = bit ^ swapped;
    swapped = bit;  // the last three bits are 0, so the ladder ends unswapped
    Field a = x2 + z2, b = x2 - z2, c = x3 + z3, d = x3 - z3, da = d * a, cb = c * b;
    // The sum of the two points is the same in either order, so the swap only picks the one to double.
    Field aa = Field::select(swap, c, a).squared(), bb = Field::select(swap, d, b).squared(), e = aa - bb;
    x3 = (da + cb).squared();
    z3 = (da - cb).squared() * u;
    x2 = aa * bb;
    z2 = e * (aa + e.times_small((kA - 2) / 4));
  }
  return x2 * inverse(z2);
}

}  // namespace torchkem::x25519
