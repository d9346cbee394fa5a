#pragma once

#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// `size` bytes of a row from `start` on, with zeros past its end: where they lie, or else put together in `spare`.
inline const uint8_t* window(const Segments& segments, int64_t row, int start, int size, uint8_t* spare) {
  int at = -start;
  for (int i = 0; i < segments.count; ++i) {
    const Bytes& part = segments.parts[i];
    int begin = most(at, 0), end = least(at + part.width, size);
    if (end - begin == size) return part[row] - at;
    if (begin < end) std::memcpy(spare + begin, part[row] + (begin - at), end - begin);
    at += part.width;
  }
  if (at < size) std::memset(spare + most(at, 0), 0, size - most(at, 0));
  return spare;
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
