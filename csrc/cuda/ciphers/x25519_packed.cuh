// A Field (see core/ciphers/x25519.h) in one thread, on eight 32-bit words. It takes the fewest multiplications.
//
// Bounds   Every value is below 2p.
#pragma once

#include "core/ciphers/x25519.h"

namespace torchkem::cuda {

// The steps of one long addition or subtraction. A thread has one carry flag, so chains must not overlap.
class Chain {
 public:
  __device__ __forceinline__ uint32_t add(uint32_t a, uint32_t b) {
    if (started_) asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    if (!started_) asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    started_ = true;
    return a;
  }

  __device__ __forceinline__ uint32_t subtract(uint32_t a, uint32_t b) {
    if (started_) asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    if (!started_) asm volatile("sub.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
    started_ = true;
    return a;
  }

  // Adds a * b to two words. ptxas makes one instruction of the two.
  __device__ __forceinline__ void add_product(uint32_t* to, uint32_t a, uint32_t b) {
    if (started_) asm volatile("madc.lo.cc.u32 %0, %1, %2, %0;" : "+r"(to[0]) : "r"(a), "r"(b));
    if (!started_) asm volatile("mad.lo.cc.u32 %0, %1, %2, %0;" : "+r"(to[0]) : "r"(a), "r"(b));
    asm volatile("madc.hi.cc.u32 %0, %1, %2, %0;" : "+r"(to[1]) : "r"(a), "r"(b));
    started_ = true;
  }

 private:
  bool started_ = false;
};

struct Packed {
  using Word = uint32_t;
  static constexpr int kWords = x25519::kWords;
  static constexpr uint32_t kBelowTopBit = 0x7fffffff;

  uint32_t word[kWords];

  static __device__ __forceinline__ Packed of(uint32_t small) { return {small}; }

  template <class WordOf>
  static __device__ __forceinline__ Packed decode(WordOf word) {
    Packed x = each(word);
    x.word[7] &= kBelowTopBit;
    return x;
  }

  // The value has reached p if adding 19 carries into bit 255.
  __device__ __forceinline__ void encode(uint32_t* words) const {
    Packed less_p = plus_small(19);
    uint32_t below_p = zero_mask(less_p.word[7] >> 31);
    less_p.word[7] &= kBelowTopBit;
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = torchkem::select(below_p, word[i], less_p.word[i]);
  }

  static __device__ __forceinline__ Packed select(uint32_t mask, const Packed& set, const Packed& clear) {
    return each([&](int i) { return torchkem::select(mask, set.word[i], clear.word[i]); });
  }

  __device__ __forceinline__ Packed operator+(const Packed& other) const { return fold(word, other.word, 0, 0); }

  // After a borrow, taking 38 more has added 2p in all.
  __device__ __forceinline__ Packed operator-(const Packed& other) const {
    Chain first, second;
    Packed difference = each([&](int i) { return first.subtract(word[i], other.word[i]); });
    uint32_t borrowed = first.subtract(0, 0);
    return each([&](int i) { return second.subtract(difference.word[i], i == 0 ? borrowed & 38 : 0); });
  }

  __device__ __forceinline__ Packed operator*(const Packed& other) const {
    Sums sums;
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) sums.add(*this, other.word[i], i);
    Chain chain;
    return sums.wrap(each([&](int i) { return chain.add(sums.even[kWords + i], sums.odd[kWords + i]); }));
  }

  __device__ __forceinline__ Packed squared() const {
    Sums mixed, sums;
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords - 1; ++i) mixed.add(*this, word[i], i, i + 1);
    Chain joining, squares;
    TORCHKEM_UNROLL
    for (int i = 1; i < 2 * kWords; ++i) {
      mixed.even[i] = joining.add(mixed.even[i], mixed.odd[i]);
      sums.even[i] = __funnelshift_l(mixed.even[i - 1], mixed.even[i], 1);
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) squares.add_product(sums.even + 2 * i, word[i], word[i]);
    return sums.wrap(each([&](int i) { return sums.even[kWords + i]; }));
  }

  __device__ __forceinline__ Packed times_small(uint32_t small) const { return Sums{}.wrap(*this, small); }

 private:
  // The sum of two numbers. Products that start at even words go to one and the rest to the other, so that those of one
  // chain do not overlap, and each keeps to its pair of registers.
  struct Sums {
    uint32_t even[2 * kWords] = {}, odd[2 * kWords] = {};

    // Adds x * factor, from x's word `first` on, `shift` words up. The words from shift + 8 on must be 0.
    __device__ __forceinline__ void add(const Packed& x, uint32_t factor, int shift, int first = 0) {
      TORCHKEM_UNROLL
      for (int start = first; start < first + 2; ++start) {
        uint32_t* to = ((shift + start) % 2 ? odd : even) + shift;
        Chain chain;
        TORCHKEM_UNROLL
        for (int i = start; i < kWords; i += 2) chain.add_product(to + i, x.word[i], factor);
        if (start % 2 == 0) to[kWords] = chain.add(0, 0);
      }
    }

    // The low eight words, plus high * factor. 2^256 is 38.
    __device__ __forceinline__ Packed wrap(const Packed& high, uint32_t factor = 38) {
      even[kWords] = odd[kWords] = 0;
      add(high, factor, 0);
      return fold(even, odd, even[kWords], odd[kWords]);
    }
  };

  template <class WordOf>
  static __device__ __forceinline__ Packed each(WordOf word) {
    Packed x;
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) x.word[i] = word(i);
    return x;
  }

  __device__ __forceinline__ Packed plus_small(uint32_t small) const {
    Chain chain;
    return each([&](int i) { return chain.add(word[i], i == 0 ? small : 0); });
  }

  // The sum of two numbers whose ninth words add up to less than 2^26. 2^255 is 19.
  static __device__ __forceinline__ Packed fold(const uint32_t* a, const uint32_t* b, uint32_t a8, uint32_t b8) {
    Chain chain;
    Packed sum = each([&](int i) { return chain.add(a[i], b[i]); });
    uint32_t over = __funnelshift_l(sum.word[7], chain.add(a8, b8), 1);
    sum.word[7] &= kBelowTopBit;
    return sum.plus_small(19 * over);
  }
};

}  // namespace torchkem::cuda
