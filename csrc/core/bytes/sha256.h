// SHA-256 (FIPS 180-4) and HMAC (RFC 2104). A Word is uint32_t, or a SIMD vector of them with one hash per element.
#pragma once

#include <cstdint>

#include "core/bytes/jobs.h"

namespace torchkem {

namespace sha256 {

constexpr int kBlockBytes = 64;
constexpr int kDigestBytes = 32;

// The first 32 bits of the fractions of the square roots and the cube roots of the primes (sections 5.3.3 and 4.2.2).
struct Constants {
  uint32_t initial[8] = {}, round[64] = {};

  constexpr Constants() {
    for (int i = 0, p = 2; i < 64; ++p) {
      bool prime = true;
      for (int d = 2; d < p; ++d) prime &= p % d != 0;
      if (!prime) continue;
      if (i < 8) initial[i] = fraction(p, 2);
      round[i++] = fraction(p, 3);
    }
  }

  static constexpr uint32_t fraction(int p, int degree) {
    using Wide = unsigned __int128;
    uint64_t root = 0;
    for (int bit = 35; bit >= 0; --bit) {
      Wide tried = root | uint64_t{1} << bit;
      if (tried * tried * (degree == 3 ? tried : 1) <= Wide(p) << 32 * degree) root = tried;
    }
    return static_cast<uint32_t>(root);
  }
};

#ifdef __CUDACC__
static __constant__ const Constants kDeviceConstants;
#endif
constexpr Constants kHostConstants;

TORCHKEM_INLINE const Constants& constants() {
#ifdef __CUDA_ARCH__
  return kDeviceConstants;
#else
  return kHostConstants;
#endif
}

template <class Word>
TORCHKEM_INLINE Word swap_bytes(Word x) {
  return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
}

template <class Word>
struct State {
  Word h[8];

  TORCHKEM_INLINE State() {
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) h[i] = Word{} + constants().initial[i];
  }

  // Section 6.2.2. The block's big-endian words are overwritten by the message schedule.
  TORCHKEM_INLINE void compress(Word (&w)[16]) {
    auto right = [](Word x, int by) { return x >> by | x << (32 - by); };
    Word v[8];
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) v[i] = h[i];
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int first = 0;; first += 16) {
      TORCHKEM_UNROLL
      for (int t = 0; t < 16; ++t) {
        auto at = [&](int i) -> Word& { return v[(i - t) & 7]; };  // the names move, and the values stay
        Word a = at(0), b = at(1), c = at(2), e = at(4), f = at(5), g = at(6);
        Word sum = at(7) + (right(e, 6) ^ right(e, 11) ^ right(e, 25)) + (g ^ (e & (f ^ g))) + w[t] +
                   constants().round[first + t];
        at(3) += sum;
        at(7) = sum + (right(a, 2) ^ right(a, 13) ^ right(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
      }
      if (first == 48) break;
      TORCHKEM_UNROLL
      for (int t = 0; t < 16; ++t) {
        Word x = w[(t + 1) & 15], y = w[(t + 14) & 15];
        w[t] += (right(x, 7) ^ right(x, 18) ^ x >> 3) + w[(t + 9) & 15] + (right(y, 17) ^ right(y, 19) ^ y >> 10);
      }
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) h[i] += v[i];
  }
};

// Pads a block that starts `left` bytes before the end of a message of `total` bytes, and is zero past that end.
template <class Word>
TORCHKEM_INLINE void pad(Word (&block)[16], int left, int total) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) block[i] |= i == left >> 2 ? 0x80000000u >> 8 * (left & 3) : 0u;
  if (left < kBlockBytes - 8) block[15] |= 8u * total;
}

// The job's digest. read(segments, start, block) gives the 64 bytes from `start` on, with zeros past their end.
template <class Word, class Read>
TORCHKEM_INLINE State<Word> digest(const Sha256& job, Read read) {
  bool keyed = job.key.count > 0;
  State<Word> inner, outer;
  Word block[16], other[16];
  if (keyed) {
    read(job.key, 0, block);
    TORCHKEM_UNROLL
    for (int i = 0; i < 16; ++i) other[i] = block[i] ^ 0x5c5c5c5cu, block[i] ^= 0x36363636u;
    inner.compress(block);
    outer.compress(other);
  }
  for (int start = 0; start <= job.message.bytes + 8; start += kBlockBytes) {
    read(job.message, start, block);
    pad(block, job.message.bytes - start, job.message.bytes + (keyed ? kBlockBytes : 0));
    inner.compress(block);
  }
  if (!keyed) return inner;
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) block[i] = inner.h[i], block[8 + i] = Word{};
  pad(block, kDigestBytes, kBlockBytes + kDigestBytes);
  outer.compress(block);
  return outer;
}

}  // namespace sha256
}  // namespace torchkem
