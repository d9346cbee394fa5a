// The jobs that draw a seed, and turn it into coins. See core/common/jobs.h.
#pragma once

#include "core/common/jobs.h"

namespace torchkem {

constexpr int kSeedBytes = 32;

// out = one row of fresh bytes from the operating system, each time that it runs, in a CUDA graph too.
struct DrawSeed {
  Rows<uint8_t> out;
};

// out = ChaCha20 under the key `seed` (aligned), from block 0, with the nonce 0^32 || (first_row + row).
// With no `seed`, it draws its own from the operating system each time that it runs, which saves a replay a launch.
struct ExpandSeed {
  Bytes seed;
  Rows<uint8_t> out;  // whole 64-byte blocks
  int64_t first_row;
  Divider blocks;  // by the number of blocks in a row
};

}  // namespace torchkem
