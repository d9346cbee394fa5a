// Transposes between a gang's rows and its vectors, 16 bytes of each row at a time.
#include "cpu/common/gang.h"

#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// Column j of vector i belongs to row 8j + i.
TORCHKEM_INLINE void read_eight(const uint8_t* const* from, int at, U16* words) {
  U16 x[8];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) x[i] = from_columns([&](int j) { return load<Pair>(from[8 * j + i] + at); });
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
  for (int row = 0; row < kGang; ++row) store(to[row] + at, column(x[row % 8], row / 8));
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
