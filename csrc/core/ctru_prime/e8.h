// The [8, 4, 4] extended Hamming code, whose lattice is E8, with no branch and no table.
//
// A Word is a signed integer, or a SIMD vector of them. Every value fits 16 bits, so x >> 15 is the mask of x < 0.
#pragma once

#include <cstdint>

#include "core/common/select.h"

namespace torchkem::e8 {

// The codeword of the low four bits, as a byte.
template <class Word>
TORCHKEM_INLINE Word codeword(Word nibble) {
  auto line = [&](int i, int16_t bits) { return -(nibble >> i & 1) & bits; };  // of the generator matrix
  return line(0, 0x55) ^ line(1, 0x0f) ^ line(2, 0x3c) ^ line(3, 0xf0);
}

template <class Word>
TORCHKEM_INLINE Word magnitude(Word x) {
  return (x ^ x >> 15) - (x >> 15);
}

// A codeword is w[2i] = y[i] ^ b0 and w[2i+1] = y[i], for four bits y of even parity. It costs the sum of w[j] * t[j].
template <class Word>
struct Candidate {
  Word y, cost;
};

// The cheapest one with this b0: each y[i] on its own, and then a flip of the least certain if their parity is odd.
template <class Word>
TORCHKEM_INLINE Candidate<Word> cheapest(const Word (&t)[8], bool b0) {
  Word y{}, cost{}, odd{}, weakest{}, least = Word{} + INT16_MAX, bit = Word{} + 1;
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i, bit += bit) {
    Word change = b0 ? t[2 * i + 1] - t[2 * i] : t[2 * i + 1] + t[2 * i];  // from y[i] = 0 to 1
    Word gains = change >> 15;
    y |= gains & bit;
    odd ^= gains;
    cost += (b0 ? t[2 * i] : Word{}) + (gains & change);

    Word weaker = (magnitude(change) - least) >> 15;
    weakest = select(weaker, bit, weakest);
    least = select(weaker, magnitude(change), least);
  }
  return {y ^ (odd & weakest), cost + (odd & least)};
}

// The nibble whose codeword, times 2^(bits-1), is nearest to v mod 2^bits. bits is 2 to 12.
template <class Word>
TORCHKEM_INLINE Word nearest(const Word* v, int bits) {
  const int16_t top = (1 << bits) - 1, half = 1 << (bits - 1), quarter = 1 << (bits - 2);
  Word t[8];  // setting w[j] adds 2^bits * t[j] to the squared distance
  TORCHKEM_UNROLL
  for (int j = 0; j < 8; ++j) t[j] = magnitude((v[j] & top) - half) - quarter;

  Candidate<Word> zero = cheapest(t, false), one = cheapest(t, true);
  Word b0 = (one.cost - zero.cost) >> 15, y = select(b0, one.y, zero.y);
  return (b0 & 1) | (y & 1) << 1 | ((y ^ y >> 1) & 1) << 2 | (y & 8);
}

}  // namespace torchkem::e8
