// A row per 32-bit SIMD lane. Lanes past the last row repeat it, and so write the same bytes again.
#include "core/randomness/os_random.h"
#include "cpu/ciphers/chacha.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const ExpandSeed& job, Range rows) {
  U32 key[8], position[4] = {};
  uint8_t drawn[kSeedBytes];
  if (!job.seed.data) draw_seed(drawn);
  for (int i = 0; i < 8; ++i) key[i] = U32{} + load<uint32_t>((job.seed.data ? job.seed.data : drawn) + 4 * i);
  explicit_bzero(drawn, sizeof drawn);
  for (int64_t first = rows.begin; first < rows.end; first += kLanes<U32>) {
    uint8_t* out[kLanes<U32>];
    for (int lane = 0; lane < kLanes<U32>; ++lane) {
      int64_t row = least(first + lane, rows.end - 1);
      uint64_t nonce = job.first_row + row;
      position[2][lane] = nonce;
      position[3][lane] = nonce >> 32;
      out[lane] = job.out[row];
    }
    for (int at = 0; at < job.out.width; at += chacha::kBlockBytes) {
      position[0] = U32{} + at / chacha::kBlockBytes;
      for_each_quad(key, position, [&](int lane, int offset, Quad bytes) { store(out[lane] + at + offset, bytes); });
    }
  }
}

template <>
void run(const DrawSeed& job, Range) {
  draw_seed(job.out.data);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
