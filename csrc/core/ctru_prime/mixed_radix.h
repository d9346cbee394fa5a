// NTRU Prime's encoding of n digits in base q. Each level merges neighbours into one digit, and emits that digit's low
// bytes until its radix is below 2^14. The radices, and so the place of every byte, depend only on n and q.
#pragma once

#include "core/common/rows.h"

namespace torchkem {

struct MixedRadix {
  static constexpr uint32_t kRadixLimit = 1 << 14;
  static constexpr int kMaxLevels = 12;  // for 2048 digits

  // Two values below 2^16.
  struct Two {
    uint32_t first, second;
  };

  // The radices of two neighbours. A digit that has no neighbour is paired with one of radix 1.
  struct Pair {
    uint32_t low, high;
    Divider by_low, by_high;
    int bytes;  // that it emits: 0, 1 or 2

    // From two digits, to what is emitted and the digit that moves up.
    TORCHKEM_INLINE Two merge(Two digits) const {
      uint32_t x = digits.first + (high > 1 ? low : 0) * digits.second;
      return {x & emitted_bits(), x >> 8 * bytes};
    }

    // The reverse. Both digits are reduced, since the bytes may be malformed. x stays below 2^29 even then.
    TORCHKEM_INLINE Two split(Two merged) const {
      uint32_t x = (merged.first & emitted_bits()) | merged.second << 8 * bytes, quotient = by_low(x);
      return {x - low * quotient, quotient - high * by_high(quotient)};
    }

    TORCHKEM_INLINE uint32_t emitted_bits() const { return (1u << 8 * bytes) - 1; }
    TORCHKEM_INLINE uint32_t merged_radix() const { return (low * high + emitted_bits()) >> 8 * bytes; }

    // The pair that emits bytes until its radix is below `limit`.
    static TORCHKEM_INLINE Pair of(uint32_t low, uint32_t high, uint32_t limit) {
      Pair pair = {low, high, Divider::by(low), Divider::by(high), 0};
      while (pair.merged_radix() >= limit) ++pair.bytes;
      return pair;
    }
  };

  struct Level {
    int pairs;
    int first_byte;
    Pair usual, last;

    TORCHKEM_INLINE const Pair& pair(int j) const { return j + 1 < pairs ? usual : last; }
    TORCHKEM_INLINE int place(int j) const { return first_byte + j * usual.bytes; }
  };

  Level levels[kMaxLevels];  // the last one emits all of the one digit that remains
  int depth = 0;
  int bytes = 0;  // at most 2n

  // q is at least 2, and below kRadixLimit.
  static TORCHKEM_INLINE MixedRadix of(int n, uint32_t q) {
    MixedRadix code{};
    uint32_t usual = q, last = q;
    for (int digits = n;; digits = ceil_div(digits, 2)) {
      uint32_t limit = digits > 1 ? kRadixLimit : 2;
      Level& level = code.levels[code.depth++];
      level = {ceil_div(digits, 2), code.bytes, Pair::of(usual, usual, kRadixLimit),
               digits % 2 ? Pair::of(last, 1, limit) : Pair::of(usual, last, limit)};
      code.bytes = level.place(level.pairs - 1) + level.last.bytes;
      if (digits == 1) return code;
      usual = level.usual.merged_radix(), last = level.last.merged_radix();
    }
  }
};

}  // namespace torchkem
