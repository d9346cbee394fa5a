// The jobs on matrices mod q, which follow the conventions of core/common/jobs.h.
//
// A row holds one matrix, as lines that are each padded with zeros to a multiple of 64 entries. Its rows are aligned,
// and 16-bit entries are read as unsigned.
#pragma once

#include <cstdint>

#include "core/common/modulus.h"
#include "core/common/rows.h"

namespace torchkem::matrix {

constexpr int kLineStep = 64;
constexpr int kMaxDepth = 2048;
constexpr int kSeedBytes = 16;

TORCHKEM_INLINE constexpr int pitch_of(int length) { return ceil_div(length, kLineStep) * kLineStep; }

// Where the entries of a sequence lie in a matrix: along its lines or, if `transposed`, across them.
struct Layout {
  int lines, length;
  bool transposed;
  Divider by_pitch, by_run;

  static Layout of(int lines, int length, bool transposed) {
    return {lines, length, transposed, Divider::by(pitch_of(length)), Divider::by(transposed ? lines : length)};
  }

  TORCHKEM_INLINE int pitch() const { return pitch_of(length); }
  TORCHKEM_INLINE int entries() const { return lines * length; }
  TORCHKEM_INLINE int size() const { return lines * pitch(); }

  // The number in the sequence of a line's entry i.
  TORCHKEM_INLINE int number(int line, int i) const { return transposed ? i * lines + line : line * length + i; }

  // The offset in the row of the entry with this number.
  TORCHKEM_INLINE int offset(int number) const {
    int run = by_run(number);
    return transposed ? (number - run * lines) * pitch() + run : run * pitch() + number - run * length;
  }
};

// out = in + offset mod q, where each value of `in` is a 64-bit integer in four words.
struct Residues {
  Polys in;
  Rows<int16_t> out;
  Modulus modulus;
  uint32_t offset;
  uint32_t if_top_bit;  // -2^64 mod q if the integers are signed, and otherwise 0

  TORCHKEM_INLINE uint32_t of(uint64_t x) const {
    return modulus.reduce(modulus.reduce_long(x) + offset + (if_top_bit & static_cast<int64_t>(x) >> 63));
  }
};

// Rows first ... first + count - 1 of FrodoKEM's n x n matrix A, mod 2^16: a line for each row or, if `transposed`,
// for each column. With `aes`, n is a multiple of 8. All of it is public.
struct Expand {
  static constexpr int kRowsPerTask = 1;
  Bytes seed;         // aligned
  Rows<int16_t> out;  // without gaps between rows
  int n;
  int first;
  int count;
  bool transposed;
  bool aes;
};

// Noise from 16-bit words: the number of thresholds below word / 2, negated if the word is odd. T is int8 or int16.
template <class T>
struct Sample {
  static constexpr int kMaxThresholds = 12;
  Polys words;
  Rows<T> out;
  Layout layout;
  uint16_t thresholds[kMaxThresholds];  // public, and below 2^15
  int count;
};

// Entries as fields of 8 to 16 bits, most significant bit first. The last byte is completed with zeros.
struct Pack {
  Polys in;
  Rows<uint8_t> out;
  Layout layout;
  int bits;
};

struct Unpack {
  Bytes in;
  Rows<int16_t> out;
  Layout layout;
  int bits;
};

// out[s][w] = scale * addend[s][w] + the sum over k < depth of small[s][k] * wide[w][k], in [0, q).
//
// Unless q is a power of two, wide lies in [0, q). `addend` may be absent, and `scale` is at most 256.
struct Product {
  static constexpr int kRowsPerTask = 1;
  Polys wide;
  Rows<const int8_t> small;
  Polys addend;
  Rows<int16_t> out;  // without gaps between rows
  int wide_lines, small_lines;
  int depth;        // the pitch of wide
  int small_pitch;  // at least the depth
  int scale;
  Modulus modulus;
  int group;  // how many rows each row of wide serves
  Divider by_small_lines;

  // A group is one product, whose small lines are those of all its rows. This is where line `line` of them starts.
  template <class T>
  TORCHKEM_INLINE T* line_of(const Rows<T>& rows, int pitch, int64_t first_row, int line) const {
    int row = by_small_lines(line);
    return rows[first_row + row] + (line - row * small_lines) * pitch;
  }
};

// ---- The CUDA engines' own jobs. Product itself runs on tensor cores.

struct ProductDp2a : Product {};
struct ProductInt32 : Product {};

// Signed bytes with low + 256 * high = wide mod q. The first half of out is low and the second high; each half is
// completed with zeros.
struct SplitBytes {
  Polys wide;
  Rows<int8_t> out;
  Modulus modulus;
};

// Product, from the sums of each small line with every low line and then every high one. Each half has `half` sums.
struct JoinBytes {
  Product product;
  const int32_t* sums;
  int half;
  Divider by_pitch;
};

}  // namespace torchkem::matrix
