// The jobs that only LAC has so far: its samplers and its code. See core/common/jobs.h.
#pragma once

#include <cstdint>

#include "core/common/rows.h"

namespace torchkem {

// out = `in` (aligned), with each byte from `bound` up replaced in turn by the next byte of a reserve that is below it.
// The reserve is a chain whose links are each the start of the SHA-256 of the one before. All of it is public.
struct ReplaceLargeBytes {
  Bytes in;
  Bytes first_link;  // 16 or 32 bytes
  Rows<uint8_t> out;
  uint32_t bound;  // 128 ... 255
};

// Lists of positions are 16-bit little-endian words, a multiple of 64 of them. n is a power of two from 64 on.
constexpr int kMaxPositions = 384;
constexpr int kMaxPlaces = 1024;  // n

// out = the start of the list (0, 1, ..., n-1) after a shuffle. From p = 0, each 16-bit word in turn gives
// j = word mod n; if j >= p, entries p and j are exchanged and p grows by 1. The shuffle ends when the words do.
//
// p and j are secret, so the kernels hold no list. They take two steps, in which every address is public:
//   1. Find each place's partner: the j that it is exchanged with, or itself if the words run out first. A rejected j
//      is below p, so the partner is the largest of p and all the j that are met at p. Over a run of r words p moves
//      by at most r, so r slots, indexed by p mod r, catch what the run gives, and are then offered to every place.
//   2. Entry p ends up with what its partner held at that time, so follow the partner back through the exchanges
//      p-1 ... 0. It lies above i when it meets exchange i, which therefore moves it only if it is i's partner, to i.
struct SamplePositions {
  Bytes words;
  Rows<uint8_t> out;
  int n;
};

// out[i] = (whether i is in the first half of the positions) - (whether it is in the second), with positions mod n.
struct PlaceSigns {
  Bytes positions;
  Rows<int16_t> out;  // n values
};

// In both BCH jobs a byte string is a binary polynomial, with its highest power in the first byte's top bit.

// out = message || the remainder of message * x^rho by a generator of degree rho, filled up with zero bits.
struct BchEncode {
  static constexpr int kMaxParityBytes = 24;

  Bytes message;
  Rows<uint8_t> out;
  uint8_t generator[kMaxParityBytes];  // public: its coefficients below x^rho, written as the remainder is
};

// out = the first bytes of the codeword within t bits of `word`, in the code whose roots are alpha^1 ... alpha^2t.
// If there is none, it is some other bytes, the same on every device. The word's last `padding` bits are ignored.
struct BchDecode {
  static constexpr int kMaxErrors = 20, kMaxFieldBits = 9, kMaxOrder = (1 << kMaxFieldBits) - 1;

  Bytes word;  // of no more bits than `order`
  Rows<uint8_t> out;
  int t;
  int padding;
  // The field, which is public. Its elements are polynomials in alpha, and alpha^order = 1.
  int field_bits, order;
  uint16_t polynomial;
  uint16_t powers[kMaxOrder + kMaxFieldBits];  // of alpha
};

}  // namespace torchkem
