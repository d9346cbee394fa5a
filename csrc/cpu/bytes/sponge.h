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

  // Starts state i on the padded block of SHAKE(seed || tail), for a seed of whole words and a little-endian tail.
  TORCHKEM_INLINE void start_shake(int i, int rate, const uint8_t* seed, int bytes, uint64_t tail, int tail_bytes) {
    for (int word = 0; word < bytes >> 3; ++word) state[word][i] = load<uint64_t>(seed + 8 * word);
    state[bytes >> 3][i] = tail | keccak::kShakeSuffix << 8 * tail_bytes;
    state[(rate >> 3) - 1][i] = keccak::kLastPadBit;
  }

  // Permutes at least the first `count` states. A few take less time than all.
  void permute(int count = kCount);

  // Copies the first `words` words of each state to out[i], which need not be aligned.
  void read(int words, uint8_t* const* out) const;
};

// Counts through streams, `per_row` to a row.
struct Cursor {
  int64_t row, end;
  int per_row, index = 0;

  bool done() const { return row == end; }

  void advance() {
    if (++index == per_row) index = 0, ++row;
  }
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
