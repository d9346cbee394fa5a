// AES-128 and AES-256 (FIPS 197) in counter mode, bitsliced, for secret keys. A Word is a uint32_t or a SIMD vector of
// them.
//
// Layout   Eight blocks under one key. Byte c of a word belongs to column c, and bit i of that byte to block i. So
//          ShiftRows rotates whole words, and MixColumns only adds them. A round key is a word for each row.
// Secrets  The key and the keystream. There is no table, and branches depend only on the round's number.
#pragma once

#include "core/ciphers/aes_sbox.h"

namespace torchkem::aes {

constexpr int kBatch = 8;  // blocks
constexpr uint32_t kEveryByte = 0x01010101;

TORCHKEM_INLINE constexpr int rounds_for(int key_bytes) { return key_bytes == 16 ? 10 : 14; }

// Of the key schedule.
TORCHKEM_INLINE constexpr uint32_t next_constant(uint32_t constant) { return constant == 0x80 ? 0x1b : 2 * constant; }

template <class Word>
using State = Sliced<Word, 8>[4];  // by row

template <class Word>
TORCHKEM_INLINE Word rotate_right(Word x, int bytes) {
  return bytes == 0 ? x : x >> 8 * bytes | x << (32 - 8 * bytes);
}

// Transposes a square of Count words, each of which holds Count fields.
template <class Word, int Count>
TORCHKEM_INLINE void transpose(Word (&words)[Count]) {
  uint32_t mask = 0xffff;
  TORCHKEM_UNROLL
  for (int step = 0; step < 5; ++step) {
    const int gap = Count / 2 >> step, bits = 16 >> step;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (gap == 0 || (i & gap)) continue;
      Word change = (words[i] >> bits ^ words[i + gap]) & mask;
      words[i] ^= change << bits;
      words[i + gap] ^= change;
    }
    mask ^= mask << bits / 2;
  }
}

// Adds the same 16 bytes, a word for each row, to every block.
template <class Word>
TORCHKEM_INLINE void add_to_all(State<Word>& state, const Word (&rows)[4]) {
  TORCHKEM_UNROLL
  for (int r = 0; r < 4; ++r) {
    TORCHKEM_UNROLL
    for (int b = 0; b < 8; ++b) {
      Word bits = rows[r] >> b & kEveryByte;
      state[r].bit[b] ^= (bits << 8) - bits;
    }
  }
}

// The key schedule, a round key at a time.
template <class Word>
class Schedule {
 public:
  TORCHKEM_INLINE Schedule(const Word (&key)[8], int rounds) : is_long_(rounds == rounds_for(32)) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) current_[i] = key[i], next_[i] = is_long_ ? key[4 + i] : key[i];
    transpose(current_);
    transpose(next_);
  }

  TORCHKEM_INLINE void add_to(State<Word>& state) const { add_to_all(state, current_); }

  // Moves on to the key of `round`.
  TORCHKEM_INLINE void advance(int round) {
    Word column{};
    TORCHKEM_UNROLL
    for (int r = 0; r < 4; ++r) column |= next_[r] >> 24 << 8 * r;
    column = substitute_word(column);
    if (!is_long_ || (round & 1)) {
      column = rotate_right(column, 1) ^ constant_;
      constant_ = next_constant(constant_);
    }
    TORCHKEM_UNROLL
    for (int r = 0; r < 4; ++r) {
      Word row = current_[r] ^ (column >> 8 * r & 0xff);
      row ^= row << 8;  // each column gains all those before it
      row ^= row << 16;
      current_[r] = is_long_ ? next_[r] : row;
      next_[r] = row;
    }
  }

 private:
  static TORCHKEM_INLINE Word substitute_word(Word word) {
    Sliced<Word, 8> bytes;
    TORCHKEM_UNROLL
    for (int b = 0; b < 8; ++b) bytes.bit[b] = word >> b;
    bytes = substitute(bytes);
    Word result{};
    TORCHKEM_UNROLL
    for (int b = 0; b < 8; ++b) result |= (bytes.bit[b] & kEveryByte) << b;
    return result;
  }

  bool is_long_;
  uint32_t constant_ = 1;
  Word current_[4], next_[4];  // the same, with a short key
};

template <class Word>
TORCHKEM_INLINE void substitute_and_shift_rows(State<Word>& state) {
  TORCHKEM_UNROLL
  for (int r = 0; r < 4; ++r) {
    state[r] = substitute(state[r]);
    TORCHKEM_UNROLL
    for (int b = 0; b < 8; ++b) state[r].bit[b] = rotate_right(state[r].bit[b], r);
  }
}

// x^8 = x^4 + x^3 + x + 1.
template <class Word>
TORCHKEM_INLINE Sliced<Word, 8> times_x(const Sliced<Word, 8>& byte) {
  const Word* b = byte.bit;
  return {b[7], b[0] ^ b[7], b[1], b[2] ^ b[7], b[3] ^ b[7], b[4], b[5], b[6]};
}

template <class Word>
TORCHKEM_INLINE void mix_columns(State<Word>& state) {
  const State<Word> was = {state[0], state[1], state[2], state[3]};
  TORCHKEM_UNROLL
  for (int r = 0; r < 4; ++r) {
    state[r] = times_x(was[r] + was[(r + 1) % 4]) + was[(r + 1) % 4] + (was[(r + 2) % 4] + was[(r + 3) % 4]);
  }
}

// The encryptions of `start`, whose last byte is a multiple of 8, and of the seven blocks that count on from it. Where
// `zeros_first` is 1, the first block is zeros instead. All are little-endian words, and column c of block i is
// columns[8c + i].
template <class Word>
TORCHKEM_INLINE void keystream(const Word (&key)[8], int rounds, const Word (&start)[4], Word zeros_first,
                               Word (&columns)[4 * kBatch]) {
  State<Word> state = {};
  Word rows[4] = {start[0], start[1], start[2], start[3]};
  transpose(rows);
  add_to_all(state, rows);
  TORCHKEM_UNROLL
  for (int i = 0; i < 4 * 8; ++i) state[i / 8].bit[i % 8] &= ~(zeros_first * kEveryByte);
  TORCHKEM_UNROLL
  for (int b = 0; b < 3; ++b) state[3].bit[b] |= (b == 0 ? 0xaau : b == 1 ? 0xccu : 0xf0u) << 24;  // the i with bit b

  Schedule<Word> schedule(key, rounds);
  schedule.add_to(state);
  TORCHKEM_KEEP_LOOP
  for (int round = 1; round <= rounds; ++round) {
    substitute_and_shift_rows(state);
    if (round < rounds) mix_columns(state);
    schedule.advance(round);
    schedule.add_to(state);
  }

  TORCHKEM_UNROLL
  for (int i = 0; i < 4 * kBatch; ++i) columns[i] = state[i / 8].bit[i % 8];
  transpose(columns);
}

}  // namespace torchkem::aes
