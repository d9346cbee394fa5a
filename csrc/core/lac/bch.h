// Binary BCH codes. A Word holds one byte or one element of the field: it is a uint32_t, or a vector of 16-bit lanes.
//
// Secrets  Messages, received words and all that comes of them. The field multiplies by shifts and masks, every choice
//          is a mask, and the table of powers is indexed only by loop counters.
#pragma once

#include "core/common/select.h"
#include "core/lac/jobs.h"

namespace torchkem::bch {

template <class Word>
TORCHKEM_INLINE Word bit_mask(Word x, int bit) {
  return Word{} - (x >> bit & 1);
}

// Long division, a bit at a time.
template <class Word, class Byte>
TORCHKEM_INLINE void encode(const BchEncode& job, const Byte* message, Byte* codeword) {
  constexpr int kSize = BchEncode::kMaxParityBytes;
  Word remainder[kSize + 1] = {};  // only their low bytes count
  for (int i = 0; i < job.message.width; ++i) {
    remainder[0] ^= codeword[i] = message[i];
    for (int bit = 0; bit < 8; ++bit) {
      Word overflows = bit_mask(remainder[0], 7);
      TORCHKEM_UNROLL
      for (int j = 0; j < kSize; ++j) {
        remainder[j] = (remainder[j] << 1 | (remainder[j + 1] >> 7 & 1)) ^ (overflows & job.generator[j]);
      }
    }
  }
  TORCHKEM_UNROLL
  for (int j = 0; j < kSize; ++j) {
    if (job.message.width + j < job.out.width) codeword[job.message.width + j] = remainder[j];
  }
}

// An element a of the field, ready to multiply others.
template <class Word>
class Factor {
 public:
  static TORCHKEM_INLINE Factor of(const BchDecode& job, Word a) {
    Factor factor;
    TORCHKEM_UNROLL
    for (int i = 0; i < kBits; ++i) {
      factor.multiples_[i] = a;
      a = a << 1 ^ (bit_mask(a, job.field_bits - 1) & job.polynomial);
    }
    return factor;
  }

  // alpha^exponent, for a public exponent up to kMaxOrder.
  static TORCHKEM_INLINE Factor power(const BchDecode& job, int exponent) {
    Factor factor;
    TORCHKEM_UNROLL
    for (int i = 0; i < kBits; ++i) factor.multiples_[i] = Word{} | job.powers[exponent + i];
    return factor;
  }

  TORCHKEM_INLINE Word operator*(Word b) const {
    Word product{};
    TORCHKEM_UNROLL
    for (int i = 0; i < kBits; ++i) product ^= multiples_[i] & bit_mask(b, i);
    return product;
  }

 private:
  static constexpr int kBits = BchDecode::kMaxFieldBits;
  Word multiples_[kBits];  // a * alpha^i
};

// The padding is read as zeros at the word's low end. That multiplies it by a power of x, which in a cyclic code only
// moves its errors up with it.
template <class Word>
class Decoder {
 public:
  template <class Byte>
  TORCHKEM_INLINE void decode(const BchDecode& job, const Byte* word, Byte* message) {
    find_syndromes(job, word);
    find_locator(job);
    for (int i = 0; i < job.out.width; ++i) message[i] = word[i] ^ errors_from(job, 8 * (job.word.width - 1 - i));
  }

 private:
  static constexpr int kMaxErrors = BchDecode::kMaxErrors;
  static constexpr int kSign = 15;

  // S_j = word(alpha^j), by Horner's rule over its bytes.
  template <class Byte>
  TORCHKEM_INLINE void find_syndromes(const BchDecode& job, const Byte* word) {
    for (int j = 1; j < 2 * job.t; j += 2) {
      const auto step = Factor<Word>::power(job, 8 * j);
      Word sum{};
      for (int i = 0, bits_left = 8 * job.word.width - job.padding; i < job.word.width; ++i, bits_left -= 8) {
        uint16_t ignored = bits_left >= 8 ? 0 : bits_left > 0 ? 0xff >> bits_left : 0xff;
        Word byte = word[i] ^ (word[i] & ignored);
        sum = step * sum;
        TORCHKEM_UNROLL
        for (int bit = 0; bit < 8; ++bit) sum ^= bit_mask(byte, bit) & job.powers[j * bit];
      }
      syndrome(j) = sum;
    }
    for (int j = 1; j < job.t; ++j) syndrome(2 * j) = Factor<Word>::of(job, syndrome(j)) * syndrome(j);
  }

  // Berlekamp-Massey without inversions. In a binary code every other round changes nothing, and is left out.
  TORCHKEM_INLINE void find_locator(const BchDecode& job) {
    const Word zero{}, one = zero + 1;
    for (int j = 0; j <= job.t; ++j) locator_[j] = j == 0 ? one : zero, beta_[j] = j == 1 ? one : zero;
    Word gamma = one, length = zero;

    for (uint16_t i = 0; i < job.t; ++i) {
      Word d = zero;
      for (int j = 0; j <= job.t && j <= 2 * i; ++j) d ^= Factor<Word>::of(job, locator_[j]) * syndrome(2 * i + 1 - j);
      const Word grows = bit_mask<Word>((zero - d) & (length - i - 1), kSign);  // d != 0 and length <= i
      const auto by_gamma = Factor<Word>::of(job, gamma), by_d = Factor<Word>::of(job, d);
      for (int j = job.t; j >= 0; --j) {
        locator_[j] = by_gamma * locator_[j] ^ by_d * beta_[j];
        beta_[j] = j < 2 ? zero : select(grows, locator_[j - 2], beta_[j - 2]);
      }
      gamma = select(grows, d, gamma);
      length = select<Word>(grows, one + i + i - length, length);
    }
  }

  // Bit b says whether the locator vanishes at alpha^-(first + b), and so whether that power's coefficient is wrong.
  TORCHKEM_INLINE Word errors_from(const BchDecode& job, int first) const {
    Word errors{};
    for (int bit = 0; bit < 8; ++bit) {
      const auto point = Factor<Word>::power(job, job.order - first - bit);
      Word value = locator_[job.t];
      for (int j = job.t - 1; j >= 0; --j) value = point * value ^ locator_[j];
      errors |= ((value - 1) >> kSign & 1) << bit;
    }
    return errors;
  }

  TORCHKEM_INLINE Word& syndrome(int j) { return syndromes_[j - 1]; }

  Word syndromes_[2 * kMaxErrors - 1], locator_[kMaxErrors + 1], beta_[kMaxErrors + 1];
};

}  // namespace torchkem::bch
