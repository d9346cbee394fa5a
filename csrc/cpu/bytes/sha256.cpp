// Layout   A row per 32-bit lane. A row that is left alone takes ordinary registers, which are faster.
// Secrets  The key, the message and the digest. Branches and addresses depend only on lengths.
#include "core/bytes/sha256.h"

#include "core/bytes/jobs.h"
#include "cpu/bytes/segments.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

template <class Word>
void hash_rows(const Sha256& job, int64_t first, int count, uint8_t* spare) {
  constexpr int kCount = sizeof(Word) / sizeof(uint32_t);
  sha256::State state = sha256::digest<Word>(job, [&](const Segments& segments, int start, Word(&block)[16]) {
    uint32_t words[16][kCount] = {};
    for (int lane = 0; lane < count; ++lane) {
      const uint8_t* bytes = window(segments, first + lane, start, sha256::kBlockBytes, spare);
      for (int i = 0; i < 16; ++i) words[i][lane] = __builtin_bswap32(load<uint32_t>(bytes + 4 * i));
    }
    std::memcpy(block, words, sizeof block);
  });
  uint32_t words[8][kCount];
  std::memcpy(words, state.h, sizeof words);
  for (int lane = 0; lane < count; ++lane) {
    for (int i = 0; i < 8; ++i) store(job.out[first + lane] + 4 * i, __builtin_bswap32(words[i][lane]));
  }
}

}  // namespace

template <>
void run(const Sha256& job, Range rows) {
  Scratch<uint8_t> spare(sha256::kBlockBytes);
  for (int64_t first = rows.begin; first < rows.end; first += kLanes<U32>) {
    int count = least<int64_t>(kLanes<U32>, rows.end - first);
    count == 1 ? hash_rows<uint32_t>(job, first, 1, spare) : hash_rows<U32>(job, first, count, spare);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
