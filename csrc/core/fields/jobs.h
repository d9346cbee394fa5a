// The jobs on strings of little-endian fields, of 1 to 16 bits. See core/common/jobs.h.
//
// The values are a padded row, of any length.
#pragma once

#include "core/common/jobs.h"

namespace torchkem {

// Field i is the low bits of (a[i] + offset) >> shift. bits + shift is at most 16. First, field i of `less`, which has
// up to 8 bits, is subtracted from the highest of those bits + shift. The bytes of `tail` follow the fields.
struct PackBits {
  Polys a;
  Rows<uint8_t> out;
  int count;
  int bits;
  int offset = 0;
  int shift = 0;
  Bytes less, tail;  // either may have no bytes
  int less_bits = 0;

  TORCHKEM_INLINE int less_shift() const { return bits + shift - less_bits; }
};

// With `zero_sum`, one more value follows, which makes them all sum to 0 mod 2^bits.
struct UnpackBits {
  Bytes in;
  Rows<int16_t> out;
  int count;
  int bits;
  bool zero_sum;
};

// out = the fields of SHAKE(seed) from byte `skip` on, for an aligned 32-byte seed and a rate of 136 or 168 bytes. With
// `binomial`, a field's value is the number of ones in its low half less the number in its high half.
struct SampleFields {
  Bytes seed;
  Rows<int16_t> out;
  int bits;
  bool binomial;
  int count;
  int rate;
  int skip;
};

// out = a_factor * a + b_factor * b + offset, mod 2^16, with `constant` added to the first value. With `absolute`, it
// is the size of that. The operands are aligned, and need no padding.
struct Combine {
  Polys a, b;
  Rows<int16_t> out;
  int16_t a_factor, b_factor, offset, constant;
  bool absolute;

  TORCHKEM_INLINE int16_t value(int16_t x, int16_t y, int16_t more) const {
    int16_t sum = static_cast<int16_t>(a_factor * x) + static_cast<int16_t>(b_factor * y) + offset + more;
    int16_t sign = sum >> 15 & -static_cast<int16_t>(absolute);
    return (sum ^ sign) - sign;
  }
};

}  // namespace torchkem
