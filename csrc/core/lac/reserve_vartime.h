// Rejection sampling of bytes, from a chain of SHA-256 digests. Its time shows its inputs, so they must be public.
#pragma once

#include "core/bytes/sha2.h"
#include "core/lac/jobs.h"

namespace torchkem {

class Reserve {
 public:
  TORCHKEM_INLINE Reserve(const uint8_t* first_link, int size) : size_(size) {
    TORCHKEM_UNROLL
    for (int i = 0; i < kDigestBytes; ++i) link_[i / 4] = link_[i / 4] << 8 | (i < size ? first_link[i] : 0);
  }

  TORCHKEM_INLINE uint32_t next_below(uint32_t bound) {
    for (;;) {
      if (used_ == size_) rehash();
      uint32_t word = 0;
      TORCHKEM_UNROLL
      for (int i = 0; i < kWords; ++i) word |= i == used_ >> 2 ? link_[i] : 0;  // an index would leave the registers
      if (uint32_t byte = word << 8 * (used_++ & 3) >> 24; byte < bound) return byte;
    }
  }

 private:
  static constexpr int kDigestBytes = 32, kWords = kDigestBytes / 4;

  TORCHKEM_INLINE void rehash() {
    uint32_t block[16] = {};
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) block[i] = 4 * i < size_ ? link_[i] : 0;
    sha2::pad<uint32_t>(block, size_, size_);
    sha2::State<uint32_t> state(kDigestBytes);
    state.compress(block);
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) link_[i] = state.h[i];
    used_ = 0;
  }

  uint32_t link_[kWords] = {};  // big-endian
  int size_, used_ = 0;
};

// Eight bytes at a time, of which most hold no large one.
TORCHKEM_INLINE void replace_large_bytes_vartime(const ReplaceLargeBytes& job, int64_t row) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto* in = reinterpret_cast<const uint64_t*>(job.in[row]);
  auto* out = reinterpret_cast<uint64_t*>(job.out[row]);
  Reserve reserve(job.first_link[row], job.first_link.width);
  for (int i = 0; i < job.in.width / 8; ++i) {
    uint64_t bytes = in[i];
    // A large byte has its top bit set, and adding 256 - bound to its other bits carries into that one.
    uint64_t large = (bytes & ((bytes & 0x7f * kOnes) + (256 - job.bound) * kOnes)) >> 7 & kOnes;
    for (; large != 0; large &= large - 1) {
      uint64_t first = large & -large;
      bytes = (bytes & ~(0xff * first)) | reserve.next_below(job.bound) * first;
    }
    out[i] = bytes;
  }
}

}  // namespace torchkem
