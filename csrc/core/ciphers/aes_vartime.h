// AES-128 encryption (FIPS 197) by table look-ups, so for public keys and blocks only. Columns are little-endian words.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem::aes_vartime {

constexpr int kRounds = 10;

TORCHKEM_INLINE constexpr uint32_t times_x(uint32_t byte) { return (byte << 1) ^ (byte >> 7) * 0x11b; }

// MixColumns of the column (SubBytes(x), 0, 0, 0).
struct Table {
  uint32_t of[256] = {};

  constexpr Table() {
    uint32_t powers[255] = {1};  // of x + 1, which generates the field
    for (int i = 1; i < 255; ++i) powers[i] = powers[i - 1] ^ times_x(powers[i - 1]);
    set(0, 0);
    for (int i = 0; i < 255; ++i) set(powers[i], powers[(255 - i) % 255]);
  }

 private:
  constexpr void set(uint32_t x, uint32_t inverse) {
    uint32_t spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;
    uint32_t s = (spread ^ spread >> 8 ^ 0x63) & 0xff;
    of[x] = times_x(s) | s << 8 | s << 16 | (times_x(s) ^ s) << 24;
  }
};

// look_up(column, i) returns Table::of[byte i of the column], from wherever the device keeps it.
template <class LookUp>
class Cipher {
 public:
  uint32_t round_keys[kRounds + 1][4];

  TORCHKEM_INLINE Cipher(const uint32_t (&key)[4], LookUp look_up) : entry_(look_up) {
    TORCHKEM_UNROLL
    for (int c = 0; c < 4; ++c) round_keys[0][c] = key[c];
    uint32_t constant = 1;
    TORCHKEM_UNROLL
    for (int round = 1; round <= kRounds; ++round, constant = times_x(constant)) {
      uint32_t last = rotate(round_keys[round - 1][3], 24), word = substitute(last, last, last, last) ^ constant;
      TORCHKEM_UNROLL
      for (int c = 0; c < 4; ++c) round_keys[round][c] = word ^= round_keys[round - 1][c];
    }
  }

  // Or only its rounds First ... Last, where round 0 adds the key.
  template <int First = 0, int Last = kRounds>
  TORCHKEM_INLINE void encrypt(uint32_t (&block)[4]) const {
    TORCHKEM_UNROLL
    for (int round = First; round <= Last; ++round) {
      const uint32_t was[4] = {block[0], block[1], block[2], block[3]};
      TORCHKEM_UNROLL
      for (int c = 0; c < 4; ++c) {
        uint32_t w = was[c], x = was[(c + 1) % 4], y = was[(c + 2) % 4], z = was[(c + 3) % 4];
        block[c] = (round == 0 ? w : round < kRounds ? mix(w, x, y, z) : substitute(w, x, y, z)) ^ round_keys[round][c];
      }
    }
  }

 private:
  static TORCHKEM_INLINE uint32_t rotate(uint32_t x, int by) { return x << by | x >> (32 - by); }

  // Both take byte 0 of w, byte 1 of x, byte 2 of y and byte 3 of z, which is ShiftRows.
  TORCHKEM_INLINE uint32_t mix(uint32_t w, uint32_t x, uint32_t y, uint32_t z) const {
    return entry_(w, 0) ^ rotate(entry_(x, 1), 8) ^ rotate(entry_(y, 2), 16) ^ rotate(entry_(z, 3), 24);
  }

  TORCHKEM_INLINE uint32_t substitute(uint32_t w, uint32_t x, uint32_t y, uint32_t z) const {
    return (entry_(w, 0) >> 8 & 0xff) | (entry_(x, 1) & 0xff00) | (entry_(y, 2) & 0xff0000) | entry_(z, 3) >> 8 << 24;
  }

  LookUp entry_;
};

}  // namespace torchkem::aes_vartime
