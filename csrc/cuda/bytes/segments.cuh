#pragma once

#include "core/common/rows.h"

namespace torchkem::cuda {

// Whether every row of every segment starts and ends on a multiple of `unit` bytes.
inline bool made_of_units(const Segments& segments, int unit) {
  uintptr_t bits = 0;
  for (int i = 0; i < segments.count; ++i) {
    const Bytes& part = segments.parts[i];
    bits |= reinterpret_cast<uintptr_t>(part.data) | part.stride | part.width;
  }
  return (bits & (unit - 1)) == 0;
}

// Returns f(Unit{}) for the widest Unit that the segments are made of.
template <class F>
auto with_widest_unit(const Segments& segments, F f) {
  if (made_of_units(segments, 16)) return f(uint4{});
  if (made_of_units(segments, 8)) return f(uint64_t{});
  return made_of_units(segments, 2) ? f(uint16_t{}) : f(uint8_t{});
}

}  // namespace torchkem::cuda
