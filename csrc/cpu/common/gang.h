// SIMD across the batch. A gang is as many rows as a U16 has lanes. Its rows are transposed on the way in and out, so
// that vector i holds 16-bit word i of every row, and a kernel reads like scalar code for one row.
#pragma once

#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

constexpr int kGang = kLanes<U16>;

class Gang {
 public:
  Gang(int64_t first, int64_t end) : first_(first), last_(end - 1) {}

  // Words from `bytes` bytes of each row, from byte `offset` on. An odd last byte is extended with zeros.
  template <class T>
  void read(const Rows<T>& rows, int offset, int bytes, U16* words) const {
    const uint8_t* from[kGang];
    for (int i = 0; i < kGang; ++i) from[i] = reinterpret_cast<const uint8_t*>(rows[row(i)]) + offset;
    read_words(from, bytes, words);
  }

  template <class T>
  void write(const Rows<T>& rows, int offset, int bytes, const U16* words) const {
    uint8_t* to[kGang];
    for (int i = 0; i < kGang; ++i) to[i] = reinterpret_cast<uint8_t*>(rows[row(i)]) + offset;
    write_words(to, bytes, words);
  }

  // A vector per byte. `bytes` needs room for an even number of them.
  void read_bytes(const Bytes& rows, U16* bytes) const {
    read(rows, 0, rows.width, bytes);
    for (int i = (rows.width - 1) / 2; i >= 0; --i) {
      bytes[2 * i + 1] = bytes[i] >> 8;
      bytes[2 * i] = bytes[i] & 0xff;
    }
  }

  // A padded polynomial, with zeros from coefficient `count` on.
  void read_poly(const Polys& rows, int count, U16* poly) const {
    read(rows, 0, 2 * rows.width, poly);
    for (int i = count; i < rows.width; ++i) poly[i] = U16{};
  }

  void write_poly(const Rows<int16_t>& rows, int count, U16* poly) const {
    for (int i = count; i < rows.width; ++i) poly[i] = U16{};
    write(rows, 0, 2 * rows.width, poly);
  }

 private:
  // Lanes past the last row repeat it, and so write the same bytes again.
  int64_t row(int lane) const { return least(first_ + lane, last_); }

  static void read_words(const uint8_t* const* from, int bytes, U16* words);
  static void write_words(uint8_t* const* to, int bytes, const U16* words);

  int64_t first_, last_;
};

template <class F>
TORCHKEM_INLINE void for_each_gang(Range rows, F f) {
  for (int64_t first = rows.begin; first < rows.end; first += kGang) f(Gang(first, rows.end));
}

// The 16 bits from `bit` on, of a little-endian bit string. Reads the word after it too.
TORCHKEM_INLINE U16 bits_at(const U16* words, int bit) {
  return words[bit >> 4] >> (bit & 15) | words[(bit >> 4) + 1] << 1 << (15 - (bit & 15));
}

// Little-endian fields of up to 16 bits, to and from words. `words` needs one word to spare.
inline void unpack_fields(const U16* words, int count, int bits, U16* fields) {
  for (int i = 0; i < count; ++i) fields[i] = bits_at(words, i * bits) & splat((1 << bits) - 1);
}

inline void pack_fields(const U16* fields, int count, int bits, U16* words) {
  U16 word{};
  for (int i = 0, used = 0; i < count; ++i) {
    U16 field = fields[i] & splat((1 << bits) - 1);
    word |= field << used;
    if (used + bits >= 16) {
      *words++ = word;
      word = field >> 1 >> (15 - used);
    }
    used = (used + bits) & 15;
  }
  *words = word;
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
