// GHASH's field, GF(2^128) modulo x^128 + x^7 + x^2 + x + 1 (SP 800-38D), with no table and no branch.
#pragma once

#include "core/common/bytes.h"

namespace torchkem::ghash {

// A block as a big-endian number, so the top bit is the coefficient of x^0.
using Element = unsigned __int128;

// From the block's halves as they lie in memory.
TORCHKEM_INLINE Element element(uint64_t first, uint64_t second) {
  return Element{swap_bytes(first)} << 64 | swap_bytes(second);
}

// The last block that is hashed.
TORCHKEM_INLINE Element lengths(uint64_t aad_bytes, uint64_t text_bytes) {
  return Element{8 * aad_bytes} << 64 | 8 * text_bytes;
}

// The carry-less product, by integer products of every fourth bit. At most eight meet in a column, so their carries
// stay in the three bits between.
TORCHKEM_INLINE uint64_t carryless(uint32_t a, uint32_t b) {
  uint64_t product = 0;
  TORCHKEM_UNROLL
  for (int place = 0; place < 4; ++place) {
    uint64_t sum = 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) sum ^= uint64_t{a & 0x11111111u << i} * (b & 0x11111111u << ((place - i) & 3));
    product |= sum & uint64_t{0x1111111111111111} << place;
  }
  return product;
}

// Karatsuba's three products.
TORCHKEM_INLINE Element carryless(uint64_t a, uint64_t b) {
  uint32_t a0 = a, a1 = a >> 32, b0 = b, b1 = b >> 32;
  uint64_t low = carryless(a0, b0), high = carryless(a1, b1), middle = carryless(a0 ^ a1, b0 ^ b1) ^ low ^ high;
  return Element{high} << 64 ^ Element { middle } << 32 ^ low;
}

// The element for the carry-less product high * 2^128 + middle * 2^64 + low.
TORCHKEM_INLINE Element reduce(Element high, Element middle, Element low) {
  high ^= middle >> 64, low ^= middle << 64;
  high = high << 1 | low >> 127, low <<= 1;  // the product has 255 bits, so x^0 was one place short of the top
  // `low` is a multiple of x^128, which is 1 + x + x^2 + x^7. What those shifts drop is such a multiple again.
  low ^= low << 127 ^ low << 126 ^ low << 121;
  return high ^ low ^ low >> 1 ^ low >> 2 ^ low >> 7;
}

TORCHKEM_INLINE Element multiply(Element a, Element b) {
  uint64_t a0 = a, a1 = a >> 64, b0 = b, b1 = b >> 64;
  Element low = carryless(a0, b0), high = carryless(a1, b1);
  return reduce(high, carryless(a0 ^ a1, b0 ^ b1) ^ low ^ high, low);
}

}  // namespace torchkem::ghash
