// Transposes between a gang's rows and its vectors, 16 bytes of each row at a time.
#include "cpu/common/gang.h"

#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// 16 bytes from each of rows 0, 8, 16 and 24, as far as the vector holds them, and the reverse.
TORCHKEM_INLINE U16 gather(const uint8_t* const* rows, int at) {
#ifdef __AVX2__
  auto two = [&](int i) { return _mm256_set_m128i(load<__m128i>(rows[i + 8] + at), load<__m128i>(rows[i] + at)); };
#endif
#if defined(__AVX512BW__)
  return (U16)_mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(two(0)), two(16), 1);
#elif defined(__AVX2__)
  return (U16)two(0);
#else
  return load<U16>(rows[0] + at);
#endif
}

TORCHKEM_INLINE void scatter(uint8_t* const* rows, int at, U16 x) {
  U64 pairs = (U64)x;
  TORCHKEM_UNROLL
  for (int i = 0; i < kGang / 8; ++i) store(rows[8 * i] + at, Pair{pairs[2 * i], pairs[2 * i + 1]});
}

TORCHKEM_INLINE void read_eight(const uint8_t* const* from, int at, U16* words) {
  U16 x[8];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) x[i] = gather(from + i, at);
  transpose(x);
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) words[i] = x[i];
}

TORCHKEM_INLINE void write_eight(uint8_t* const* to, int at, const U16* words) {
  U16 x[8];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) x[i] = words[i];
  transpose(x);
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) scatter(to + i, at, x[i]);
}

// Fetches three cache lines ahead, since the processor does not foresee so many short streams. A line lasts four steps
// of 16 bytes, so each step serves a quarter of the rows.
TORCHKEM_INLINE void prefetch(const uint8_t* const* rows, int at) {
  TORCHKEM_UNROLL
  for (int i = 0; i < kGang; i += 4) __builtin_prefetch(rows[i + (at >> 4 & 3)] + at + 192);
}

// Stands in for the rows' last bytes, when they are fewer than 16.
struct Tail {
  uint8_t bytes[kGang][16] = {};
  uint8_t* rows[kGang];
  U16 words[8] = {};

  Tail() {
    for (int i = 0; i < kGang; ++i) rows[i] = bytes[i];
  }
};

}  // namespace

void Gang::read_words(const uint8_t* const* from, int bytes, U16* words) {
  int at = 0;
  for (; at + 16 <= bytes; at += 16) prefetch(from, at), read_eight(from, at, words + at / 2);
  if (at == bytes) return;
  Tail tail;
  for (int i = 0; i < kGang; ++i) std::memcpy(tail.rows[i], from[i] + at, bytes - at);
  read_eight(tail.rows, 0, tail.words);
  std::memcpy(words + at / 2, tail.words, ceil_div(bytes - at, 2) * sizeof(U16));
}

void Gang::write_words(uint8_t* const* to, int bytes, const U16* words) {
  int at = 0;
  for (; at + 16 <= bytes; at += 16) prefetch(to, at), write_eight(to, at, words + at / 2);
  if (at == bytes) return;
  Tail tail;
  std::memcpy(tail.words, words + at / 2, ceil_div(bytes - at, 2) * sizeof(U16));
  write_eight(tail.rows, 0, tail.words);
  for (int i = 0; i < kGang; ++i) std::memcpy(to[i] + at, tail.rows[i], bytes - at);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
