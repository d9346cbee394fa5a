// The hints in a signature: the places of up to omega ones, and then how many each polynomial has brought that to.
// Here they are also words of bits, eight for a polynomial. Each byte can be made, or checked, apart from the others.
#pragma once

#include "core/common/select.h"
#include "core/dsa/sets.h"

namespace torchkem::dsa {

constexpr int kHintWords = kN / 32;

// An Int is int, or a SIMD vector of them.
template <class Int>
TORCHKEM_INLINE Int ones_in_low_half(Int x) {
#ifdef __CUDA_ARCH__
  return __popc(x & 0xffff);
#else
  x = (x & 0x5555) + (x >> 1 & 0x5555);
  x = (x & 0x3333) + (x >> 2 & 0x3333);
  x = (x + (x >> 4)) & 0x0f0f;
  return (x + (x >> 8)) & 31;
#endif
}

TORCHKEM_INLINE int ones(int word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return ones_in_low_half(word) + ones_in_low_half(word >> 16);
#endif
}

// Byte `at` of HintBitPack (Algorithm 20).
//
// Secrets  The hints, until the signature is whole. Every word is read, and chosen by mask.
template <class Set, class Int>
TORCHKEM_INLINE Int hint_byte(const int* words, Int at) {
  // The last word that has at most `at` ones before it holds that one.
  Int word{}, place{}, rank{}, count{};
  int before = 0;
  for (int i = 0; i < Set::k * kHintWords; ++i) {
    Int passed = (at - before) >> 31;
    word = select(passed, word, Int{} + words[i]);
    place = select(passed, place, Int{} + 32 * i);
    rank = select(passed, rank, at - before);
    before += ones(words[i]);
    count = select((at - Set::omega - (i >> 3)) >> 31, count, Int{} + before);
  }
  for (int width = 16; width > 0; width >>= 1) {
    Int below = ones_in_low_half(word & ((1 << width) - 1)), inside = (rank - below) >> 31;
    word = select(inside, word, word >> width);
    place += ~inside & width;
    rank -= ~inside & below;
  }
  return (place & 255 & (at - before) >> 31) | count;
}

struct Hint {
  bool malformed;
  int bit;  // that it sets, or -1
};

// What HintBitUnpack (Algorithm 21) makes of byte `at`. If no byte is malformed, these hints have no other encoding.
template <class Set>
TORCHKEM_INLINE Hint read_hint_vartime(const uint8_t* bytes, int at) {
  if (at >= Set::omega) return {bytes[at] > Set::omega || (at > Set::omega && bytes[at] < bytes[at - 1]), -1};
  int poly = 0, first = at == 0;
  TORCHKEM_UNROLL
  for (int i = 0; i < Set::k; ++i) poly += bytes[Set::omega + i] <= at, first |= bytes[Set::omega + i] == at;
  if (poly == Set::k) return {bytes[at] != 0, -1};
  return {!first && bytes[at] <= bytes[at - 1], poly * kN + bytes[at]};
}

}  // namespace torchkem::dsa
