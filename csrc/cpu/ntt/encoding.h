// ByteEncode and ByteDecode (FIPS 203, Algorithms 5 and 6), with neighbouring coefficients in neighbouring lanes.
//
// Layout   Eight fields of D bits are D bytes, which move as the start of a 16-byte column.
// Secrets  Both sides. Branches and addresses depend only on D.
#pragma once

#include "core/ntt/mod3329.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::ntt {

constexpr int kPolyVectors = mod3329::kN / kLanes<U16>;
using Poly = U16[kPolyVectors];

// The first eight fields of each column, one to a lane, with other bits above them.
template <int D>
TORCHKEM_INLINE U16 split(U16 words) {
#ifdef __AVX2__
  // A field is the top 0 to 15 bits of one word and the bottom of the next. One product shifts both into place.
  U16 factors;
  TORCHKEM_UNROLL
  for (int i = 0; i < kLanes<U16>; ++i) factors[i] = 1 << (-D * (i % 8) & 15);
  U16 first = shuffle(words, words, [](int i) { return i / 8 * 8 + D * (i % 8) / 16; });
  U16 next = shuffle(words, words, [](int i) { return i / 8 * 8 + ceil_div(D * (i % 8), 16); });
  return high_unsigned(first, factors) | next * factors;
#else
  U64 eight = (U64)words, fours = zip<0>(eight, eight >> 4 * D | zip<1>(eight, eight) << (64 - 4 * D));
  U32 twos = (U32)((fours & 0xffffffff) | fours >> 2 * D << 32);
  return (U16)((twos & 0xffff) | twos >> D << 16);
#endif
}

// The reverse, for fields below 2^D.
template <int D>
TORCHKEM_INLINE U16 join(U16 fields) {
  U64 twos = (U64)(((U32)fields & 0xffff) | (U32)fields >> 16 << D);
  U64 fours = (twos & 0xffffffff) | twos >> 32 << 2 * D, upper = zip<1>(fours, fours);
  return (U16)zip<0>(fours | upper << 4 * D, upper >> (64 - 4 * D));
}

template <int D>
[[gnu::noinline]] void byte_decode(const uint8_t* in, Poly& out) {
  constexpr int kLast = mod3329::poly_bytes(D) - 16;  // the last place at which a whole column fits
  const auto last = load<unsigned __int128>(in + kLast);
  TORCHKEM_UNROLL
  for (int i = 0; i < kPolyVectors; ++i) {
    U16 words = from_columns([&](int j) {
      int at = D * (i * kColumns + j);
      return at <= kLast ? load<Pair>(in + at) : (Pair)(last >> 8 * (at - kLast));
    });
    out[i] = split<D>(words) & splat((1 << D) - 1);
  }
}

// Takes each coefficient mod 2^D.
template <int D>
[[gnu::noinline]] void byte_encode(const Poly& in, uint8_t* out) {
  TORCHKEM_UNROLL
  for (int i = 0; i < kPolyVectors; ++i) {
    U16 words = join<D>(in[i] & splat((1 << D) - 1));
    TORCHKEM_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      Pair bytes = column(words, j);
      int at = D * (i * kColumns + j);
      std::memcpy(out + at, &bytes, at + 16 <= mod3329::poly_bytes(D) ? 16 : D);  // the next overwrites the excess
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::ntt
