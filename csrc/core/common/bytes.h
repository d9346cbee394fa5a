// Byte order.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

TORCHKEM_INLINE uint32_t swap_bytes(uint32_t x) {
#ifdef __CUDA_ARCH__
  return __byte_perm(x, 0, 0x0123);
#else
  return __builtin_bswap32(x);
#endif
}

TORCHKEM_INLINE uint64_t swap_bytes(uint64_t x) {
  return uint64_t{swap_bytes(static_cast<uint32_t>(x))} << 32 | swap_bytes(static_cast<uint32_t>(x >> 32));
}

// The little-endian word at any address.
TORCHKEM_INLINE uint32_t word_at(const uint8_t* at) { return at[0] | at[1] << 8 | at[2] << 16 | uint32_t{at[3]} << 24; }

}  // namespace torchkem
