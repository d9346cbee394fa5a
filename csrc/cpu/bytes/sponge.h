#pragma once

#include "core/bytes/keccak.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// One Keccak state per 64-bit SIMD lane.
struct Sponges {
  static constexpr int kCount = kLanes<U64>;
  U64 state[25];

  // Unrolled, since GCC would otherwise clear them with a slow string instruction.
  TORCHKEM_INLINE Sponges() {
    TORCHKEM_UNROLL
    for (int word = 0; word < 25; ++word) state[word] = U64{};
  }

  // Permutes at least the first `count` states. A few take less time than all.
  void permute(int count = kCount);

  // Copies the first `words` words of each state to out[i], which need not be aligned.
  void read(int words, uint8_t* const* out) const;
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
