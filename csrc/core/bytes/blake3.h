// BLAKE3's compression function. A Word is uint32_t, or a SIMD vector of them with one block per element.
//
// A message is cut into chunks of 1 KiB, which are hashed side by side. Neighbours are then joined in pairs, level by
// level, and an odd one at the end moves up as it is. The last compression of all has the flag kRoot.
#pragma once

#include <cstdint>

#include "core/ciphers/chacha.h"

namespace torchkem::blake3 {

constexpr int kBlockBytes = 64, kChunkBytes = 1024, kDigestBytes = 32;
constexpr uint32_t kChunkStart = 1, kChunkEnd = 2, kParent = 4, kRoot = 8;

TORCHKEM_INLINE constexpr uint32_t initial(int i) {
  constexpr uint32_t kWords[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                  0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};  // SHA-256's
  return kWords[i];
}

template <class Word>
TORCHKEM_INLINE void start(Word (&value)[8]) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) value[i] = Word{} + initial(i);
}

// The rotations are to the left, as ChaCha20's are.
template <class Word, class Rotation>
TORCHKEM_INLINE void mix(Word& a, Word& b, Word& c, Word& d, Word x, Word y, Rotation rotate) {
  a = a + x + b, d = rotate(d ^ a, 16);
  c += d, b = rotate(b ^ c, 20);
  a = a + y + b, d = rotate(d ^ a, 24);
  c += d, b = rotate(b ^ c, 25);
}

// Takes one block, of which `size` bytes count, into the chaining value. The chunk's number is below 2^32.
template <class Word, class Rotation = chacha::Rotate>
TORCHKEM_INLINE void compress(Word (&value)[8], const Word (&block)[16], Word chunk, uint32_t size, uint32_t flags,
                              Rotation rotate = {}) {
  constexpr int kNext[16] = {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8};
  Word v[16];
  int at[16];  // which word of the block each place holds in this round
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) at[i] = i, v[i] = i < 8 ? value[i] : Word{} + initial(i % 4);
  v[12] = chunk, v[13] = Word{}, v[14] = Word{} + size, v[15] = Word{} + flags;
  TORCHKEM_UNROLL
  for (int round = 0; round < 7; ++round) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i)
      mix(v[i], v[4 + i], v[8 + i], v[12 + i], block[at[2 * i]], block[at[2 * i + 1]], rotate);
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      mix(v[i], v[4 + (i + 1) % 4], v[8 + (i + 2) % 4], v[12 + (i + 3) % 4], block[at[8 + 2 * i]], block[at[9 + 2 * i]],
          rotate);
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < 16; ++i) at[i] = kNext[at[i]];
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) value[i] = v[i] ^ v[8 + i];
}

// The flags of the block that starts at byte `done` of a chunk of `size` bytes. `root` is kRoot or 0.
TORCHKEM_INLINE uint32_t flags_at(int done, int size, uint32_t root) {
  return (done == 0 ? kChunkStart : 0) | (done + kBlockBytes >= size ? kChunkEnd | root : 0);
}

}  // namespace torchkem::blake3
