// What ML-DSA's rejection samplers make of SHAKE256's output.
#pragma once

#include "core/bytes/keccak.h"
#include "core/common/declassify.h"
#include "core/dsa/sets.h"

namespace torchkem::dsa {

constexpr int kRate = keccak::kShake256Rate, kRateWords = kRate / 8;

// RejBoundedPoly (Algorithm 31).
//
// Secrets  The half-bytes that it keeps. Those that it drops say nothing of them.
template <class Set>
struct SmallPoly {
  uint8_t kept[kN + 12];  // in their low halves. Those past the end spread a warp's rows over the banks

  // Appends those that it keeps of a word's eight half-bytes. Returns how many it has now, up to all that it needs.
  TORCHKEM_INLINE int take(uint32_t word, int filled) {
    uint32_t dropped = word >> 3 & (Set::eta == 2 ? word >> 2 & word >> 1 & word : word >> 2 | word >> 1 | word);
    uint32_t wanted = ~dropped & 0x11111111;
    declassify(wanted, "which half-bytes the sampler of secrets drops");
    TORCHKEM_UNROLL
    for (int i = 0; i < 32; i += 4) {
      kept[filled] = word >> i;
      filled += wanted >> i & 1;
    }
    return filled < kN ? filled : kN;
  }

  // Word `index` of BitPack(s, eta, eta), whose fields are eta - s.
  TORCHKEM_INLINE uint32_t packed(int index) const {
    constexpr int kBits = Set::kSmallBits;
    int first = kBits == 4 ? 8 * index : 32 * index * 683 >> 11;  // the quotient by 3
    uint64_t word = 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < (kBits == 4 ? 8 : 12); ++i) {
      uint32_t b = kept[first + i] & 15;
      word |= uint64_t{Set::eta == 2 ? b - 5 * (b * 13 >> 6) : b} << kBits * i;  // b mod 5
    }
    return word >> (32 * index - kBits * first);
  }
};

// SampleInBall (Algorithm 29), into coefficients that start as zeros.
struct Ball {
  int8_t* c;
  int next;  // starts at 256 - tau
  bool has_signs = false;
  uint64_t signs = 0;

  TORCHKEM_INLINE bool is_full() const { return next == kN; }

  TORCHKEM_INLINE void take_vartime(const uint64_t (&block)[kRateWords]) {
    if (!has_signs) signs = block[0];
    for (int at = has_signs ? 0 : 8; at < kRate && next < kN; ++at) {
      int j = reinterpret_cast<const uint8_t*>(block)[at];
      if (j > next) continue;
      c[next++] = c[j];
      c[j] = 1 - 2 * static_cast<int>(signs & 1);
      signs >>= 1;
    }
    has_signs = true;
  }
};

}  // namespace torchkem::dsa
