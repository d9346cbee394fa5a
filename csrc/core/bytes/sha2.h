// SHA-256, SHA-384 and SHA-512 (FIPS 180-4), and HMAC (RFC 2104).
//
// A Unit is uint32_t for SHA-256, and otherwise uint64_t. A Word is a Unit, or a SIMD vector with one hash per element.
#pragma once

#include <cstdint>

#include "core/bytes/jobs.h"

namespace torchkem::sha2 {

template <class Unit>
constexpr int kBlockBytes = 16 * sizeof(Unit);

// The first 64 bits of the fractions of the square roots and the cube roots of the primes (sections 5.3 and 4.2).
// SHA-256 takes their top halves, and SHA-384 starts from the second eight square roots.
struct Constants {
  uint64_t initial[16] = {}, round[80] = {};

  constexpr Constants() {
    for (int i = 0, p = 2; i < 80; ++p) {
      int divisor = 2;
      while (p % divisor != 0) ++divisor;
      if (divisor < p) continue;
      if (i < 16) initial[i] = fraction(p, 2);
      round[i++] = fraction(p, 3);
    }
  }

  using Wide = unsigned __int128;

  static constexpr uint64_t fraction(unsigned p, int degree) {
    Wide root = 0;
    for (Wide bit = Wide{1} << 66; bit != 0; bit >>= 1) {
      if (floor_of_power((root | bit) >> 64, static_cast<uint64_t>(root | bit), degree) < p) root |= bit;
    }
    return static_cast<uint64_t>(root);
  }

  // Of whole + part / 2^64, by long multiplication.
  static constexpr Wide floor_of_power(Wide whole, Wide part, int degree) {
    Wide low = part * part, middle = 2 * whole * part + (low >> 64), high = whole * whole + (middle >> 64);
    if (degree == 2) return high;
    low = static_cast<uint64_t>(low), middle = static_cast<uint64_t>(middle);
    Wide carry = (middle * part + low * whole + (low * part >> 64)) >> 64;
    return high * whole + ((high * part + middle * whole + carry) >> 64);
  }
};

constexpr Constants kHostConstants;
#ifdef __CUDACC__
static __constant__ const Constants kDeviceConstants = kHostConstants;
#endif

TORCHKEM_INLINE const Constants& constants() {
#ifdef __CUDA_ARCH__
  return kDeviceConstants;
#else
  return kHostConstants;
#endif
}

template <class Unit, class Word = Unit>
struct State {
  static constexpr int kBits = 8 * sizeof(Unit), kRounds = kBits == 32 ? 64 : 80;

  Word h[8];

  TORCHKEM_INLINE explicit State(int digest_bytes) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) h[i] = Word{} + top(constants().initial[digest_bytes == 48 ? 8 + i : i]);
  }

  // Sections 6.2.2 and 6.4.2. The block's big-endian words are overwritten by the message schedule.
  TORCHKEM_INLINE void compress(Word (&w)[16]) {
    Word v[8];
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) v[i] = h[i];
    TORCHKEM_KEEP_LOOP
    for (int first = 0;; first += 16) {
      TORCHKEM_UNROLL
      for (int t = 0; t < 16; ++t) {
        auto at = [&](int i) -> Word& { return v[(i - t) & 7]; };  // the names move, and the values stay
        Word a = at(0), b = at(1), c = at(2), e = at(4), f = at(5), g = at(6);
        Word sum = at(7) + (right<6, 14>(e) ^ right<11, 18>(e) ^ right<25, 41>(e)) + (g ^ (e & (f ^ g))) + w[t] +
                   top(constants().round[first + t]);
        at(3) += sum;
        at(7) = sum + (right<2, 28>(a) ^ right<13, 34>(a) ^ right<22, 39>(a)) + (b ^ ((a ^ b) & (b ^ c)));
      }
      if (first == kRounds - 16) break;
      TORCHKEM_UNROLL
      for (int t = 0; t < 16; ++t) {
        Word x = w[(t + 1) & 15], y = w[(t + 14) & 15];
        w[t] += (right<7, 1>(x) ^ right<18, 8>(x) ^ x >> (kBits == 32 ? 3 : 7)) + w[(t + 9) & 15] +
                (right<17, 19>(y) ^ right<19, 61>(y) ^ y >> (kBits == 32 ? 10 : 6));
      }
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) h[i] += v[i];
  }

 private:
  static TORCHKEM_INLINE Unit top(uint64_t constant) { return constant >> (64 - kBits); }

  template <int Of32, int Of64>
  static TORCHKEM_INLINE Word right(Word x) {
    constexpr int kBy = kBits == 32 ? Of32 : Of64;
    return x >> kBy | x << (kBits - kBy);
  }
};

// Pads a block that starts `left` bytes before the end of a message of `total` bytes, and is zero past that end.
template <class Unit, class Word>
TORCHKEM_INLINE void pad(Word (&block)[16], int left, int total) {
  constexpr int kSize = sizeof(Unit);
  const Unit marker = Unit{0x80} << 8 * (~left & (kSize - 1));
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) block[i] |= i * kSize == (left & -kSize) ? marker : Unit{0};
  if (left < 14 * kSize) block[15] |= Unit{8} * total;
}

// The job's digest. read(segments, start, block) gives the block from byte `start` on, with zeros past their end.
template <class Unit, class Word, class Read>
TORCHKEM_INLINE State<Unit, Word> digest(const Sha2& job, Read read) {
  constexpr int kSize = sizeof(Unit), kBlock = kBlockBytes<Unit>;
  constexpr Unit kEveryByte = static_cast<Unit>(0x0101010101010101);
  const int size = kSize == 4 ? 32 : job.out.width;
  bool keyed = job.key.count > 0;
  State<Unit, Word> inner(size), outer(size);
  Word block[16], other[16];
  if (keyed) {
    read(job.key, 0, block);
    TORCHKEM_UNROLL
    for (int i = 0; i < 16; ++i) other[i] = block[i] ^ 0x5c * kEveryByte, block[i] ^= 0x36 * kEveryByte;
    inner.compress(block);
    outer.compress(other);
  }
  for (int start = 0; start <= job.message.bytes + 2 * kSize; start += kBlock) {
    read(job.message, start, block);
    pad<Unit>(block, job.message.bytes - start, job.message.bytes + (keyed ? kBlock : 0));
    inner.compress(block);
  }
  if (!keyed) return inner;
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) block[i] = i * kSize < size ? inner.h[i] : Word{}, block[8 + i] = Word{};
  pad<Unit>(block, size, kBlock + size);
  outer.compress(block);
  return outer;
}

}  // namespace torchkem::sha2
