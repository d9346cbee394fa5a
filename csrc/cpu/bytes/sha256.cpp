// Layout   A row per 32-bit lane.
// Secrets  The key, the message and the digest. Branches and addresses depend only on lengths.
#include "core/bytes/sha256.h"

#include "core/bytes/jobs.h"
#include "cpu/bytes/segments.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const Sha256& job, Range rows) {
  Scratch<uint8_t> spare(sha256::kBlockBytes);
  for (int64_t first = rows.begin; first < rows.end; first += kLanes<U32>) {
    int count = least<int64_t>(kLanes<U32>, rows.end - first);
    sha256::State state = sha256::digest<U32>(job, [&](const Segments& segments, int start, U32(&block)[16]) {
      uint32_t words[16][kLanes<U32>] = {};
      for (int lane = 0; lane < count; ++lane) {
        const uint8_t* bytes = window(segments, first + lane, start, sha256::kBlockBytes, spare);
        for (int i = 0; i < 16; ++i) words[i][lane] = __builtin_bswap32(load<uint32_t>(bytes + 4 * i));
      }
      std::memcpy(block, words, sizeof block);
    });
    for (int lane = 0; lane < count; ++lane) {
      for (int i = 0; i < 8; ++i) store(job.out[first + lane] + 4 * i, __builtin_bswap32(state.h[i][lane]));
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
