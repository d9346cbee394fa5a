// A Field (see core/ciphers/x25519.h) on Count unsigned limbs: ten of 26 and 25 bits in turn, or five of 51.
//
// Bounds   A tight limb is within 2^20 of its width. So Limbs::product can take 19 times a right factor's limb, a
//          column fits a Wide, and what it carries fits 64 bits.
#pragma once

#include "core/ciphers/x25519.h"
#include "cpu/common/limbs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// One number on 64-bit words. See core/common/limbs.h.
struct LongLimbs {
  using Narrow = uint64_t;

#ifdef __x86_64__
  // GCC's own 128-bit integers cost a fifth more time, in moves between registers.
  struct Wide {
    uint64_t low, high = 0;

    TORCHKEM_INLINE explicit operator uint64_t() const { return low; }

    TORCHKEM_INLINE Wide operator+(Wide other) const {
      Wide sum = *this;
      asm("add %2, %0; adc %3, %1" : "+&r"(sum.low), "+r"(sum.high) : "r"(other.low), "re"(other.high) : "cc");
      return sum;
    }

    // The low word of the result.
    TORCHKEM_INLINE uint64_t operator>>(uint8_t bits) const {
      uint64_t word = low;
      asm("shrd %2, %1, %0" : "+r"(word) : "r"(high), "Jc"(bits) : "cc");
      return word;
    }
  };

  static TORCHKEM_INLINE Wide product(Narrow a, Narrow b) {
    Wide wide;
    asm("mulq %3" : "=a"(wide.low), "=d"(wide.high) : "%0"(a), "r"(b) : "cc");
    return wide;
  }
#else
  using Wide = unsigned __int128;

  static TORCHKEM_INLINE Wide product(Narrow a, Narrow b) { return Wide{a} * b; }
#endif
};

template <class Limbs, int Count>
struct Element {
  using Narrow = typename Limbs::Narrow;  // 64 bits, or a vector of them
  using Wide = typename Limbs::Wide;
  using Word = Narrow;

  Narrow limb[Count];

  static TORCHKEM_INLINE Element of(uint32_t small) { return {Narrow{} + small}; }

  template <class WordOf>
  static TORCHKEM_INLINE Element decode(WordOf word) {
    Narrow pairs[4];
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) pairs[i] = word(2 * i) | word(2 * i + 1) << 32;
    Element x;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) {
      int at = offset(i) / 64, bit = offset(i) % 64;
      x.limb[i] = (pairs[at] >> bit | (bit + width(i) > 64 ? pairs[at + 1] << (64 - bit) : Narrow{})) & mask(i);
    }
    return x;
  }

  // A tight value is below 2p. It has reached p if adding 19 carries into bit 255.
  template <class Out>
  TORCHKEM_INLINE void encode(Out* words) const {
    Narrow over = Narrow{} + 19, pairs[4] = {};
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) over = (limb[i] + over) >> width(i);
    over = times_19(over);
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) {
      int at = offset(i) / 64, bit = offset(i) % 64;
      Narrow digit = (limb[i] + over) & mask(i);
      over = (limb[i] + over) >> width(i);
      pairs[at] |= digit << bit;
      if (bit + width(i) > 64) pairs[at + 1] = digit >> (64 - bit);
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < x25519::kWords; ++i) words[i] = pairs[i / 2] >> i % 2 * 32 & 0xffffffff;
  }

  static TORCHKEM_INLINE Element select(Word mask, const Element& set, const Element& clear) {
    Element chosen;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) chosen.limb[i] = torchkem::select(mask | mask << 32, set.limb[i], clear.limb[i]);
    return chosen;
  }

  TORCHKEM_INLINE Element operator+(const Element& other) const {
    Element sum;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) sum.limb[i] = limb[i] + other.limb[i];
    return sum;
  }

  // Adds 2p, so that no limb goes below zero.
  TORCHKEM_INLINE Element operator-(const Element& other) const {
    Element difference;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) difference.limb[i] = limb[i] + 2 * (mask(i) - (i == 0 ? 18 : 0)) - other.limb[i];
    return difference;
  }

  TORCHKEM_INLINE Element operator*(const Element& other) const { return product<false>(other); }
  TORCHKEM_INLINE Element squared() const { return product<true>(*this); }

  TORCHKEM_INLINE Element times_small(uint32_t small) const {
    return carry([&](int i) { return Limbs::product(limb[i], Narrow{} + small); });
  }

 private:
  static TORCHKEM_INLINE constexpr int offset(int limb) { return ceil_div(255 * limb, Count); }
  static TORCHKEM_INLINE constexpr int width(int limb) { return offset(limb + 1) - offset(limb); }
  static TORCHKEM_INLINE constexpr uint64_t mask(int limb) { return (uint64_t{1} << width(limb)) - 1; }

  static TORCHKEM_INLINE Narrow times_19(Narrow x) {
    return Count == 5 ? 19 * x : Narrow(Limbs::product(x, Narrow{} + 19));
  }

  // Two limbs may meet one bit above a limb's start, and 2^255 is 19. A square takes each pair once, doubled.
  template <bool Square>
  TORCHKEM_INLINE Element product(const Element& other) const {
    return carry([&](int column) __attribute__((always_inline)) {
      Wide sum{};
      TORCHKEM_UNROLL
      for (int i = 0; i < Count; ++i) {
        int j = (column + Count - i) % Count, shift = offset(i) + offset(j) - offset(i + j) + (Square && i < j);
        if (Square && i > j) continue;
        Wide term = Limbs::product(limb[i] << shift, i + j < Count ? other.limb[j] : times_19(other.limb[j]));
        sum = i == 0 ? term : sum + term;
      }
      return sum;
    });
  }

  template <class SumOf>
  static TORCHKEM_INLINE Element carry(SumOf sum_of) {
    Element out;
    Narrow over{};
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) {
      Wide sum = sum_of(i);
      if (i > 0) sum = sum + Wide{over};
      out.limb[i] = Narrow(sum) & mask(i);
      over = Narrow(sum >> width(i));
    }
    Narrow wrapped = (over << 4) + (over << 1) + over + out.limb[0];
    out.limb[0] = wrapped & mask(0);
    out.limb[1] += wrapped >> width(0);
    return out;
  }
};

using OneElement = Element<LongLimbs, 5>;
using LaneElements = Element<VectorLimbs, 10>;

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
