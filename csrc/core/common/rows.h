// How a kernel sees a tensor: rows of contiguous elements, any distance apart.
#pragma once

#include <cstdint>

#include "core/common/inline.h"

namespace torchkem {

// Division of numbers below 2^31 by a multiplication and a shift, which keeps divide instructions out of kernels.
struct Divider {
  uint32_t multiplier = 0;
  uint32_t shift = 0;

  // With 2^shift >= d, the 33-bit reciprocal 2^32 + multiplier is floor(2^(32 + shift) / d) + 1.
  static TORCHKEM_INLINE Divider by(uint32_t d) {
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < d) ++shift;
    return {static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1), shift};
  }

  TORCHKEM_INLINE uint32_t operator()(uint32_t x) const {
    return (static_cast<uint32_t>(uint64_t{x} * multiplier >> 32) + x) >> shift;
  }
};

// Shows a recorder where a job's pointers are. It starts a word, which padding never does.
enum class Mark : uint32_t { rows = 0xb7e15163 };

// An operand may hold fewer rows than the batch. Each then serves a group of consecutive rows, which is how one key,
// a key per group and a key per row all run through the same kernels.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;
  Mark mark = Mark::rows;
  int width = 0;
  Divider group;

  TORCHKEM_INLINE T* operator[](int64_t row) const { return data + group(static_cast<uint32_t>(row)) * stride; }
};

using Bytes = Rows<const uint8_t>;
using Polys = Rows<const int16_t>;

// Byte strings that are read as one, in order.
struct Segments {
  static constexpr int kMax = 6;
  Bytes parts[kMax];
  int count = 0;
  int bytes = 0;
};

}  // namespace torchkem
