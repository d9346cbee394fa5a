// Layout   A row per lane. A row that is left alone takes ordinary registers, which are faster.
// Secrets  The key, the message and the digest. Branches and addresses depend only on lengths.
#include "core/bytes/sha2.h"

#include "core/bytes/jobs.h"
#include "core/common/bytes.h"
#include "cpu/bytes/segments.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

template <class Unit, class Word>
void hash_lanes(const Sha2& job, int64_t first, int count, uint8_t* spare) {
  constexpr int kSize = sizeof(Unit), kCount = sizeof(Word) / kSize;
  sha2::State state = sha2::digest<Unit, Word>(job, [&](const Segments& segments, int start, Word(&block)[16]) {
    Unit words[16][kCount] = {};
    for (int lane = 0; lane < count; ++lane) {
      const uint8_t* bytes = window(segments, first + lane, start, sha2::kBlockBytes<Unit>, spare);
      for (int i = 0; i < 16; ++i) words[i][lane] = swap_bytes(load<Unit>(bytes + kSize * i));
    }
    std::memcpy(block, words, sizeof block);
  });
  Unit words[8][kCount];
  std::memcpy(words, state.h, sizeof words);
  for (int lane = 0; lane < count; ++lane) {
    uint8_t* out = job.out[first + lane];
    for (int i = 0; kSize * i < job.out.width; ++i) store(out + kSize * i, swap_bytes(words[i][lane]));
  }
}

template <class Unit, class Vector>
void hash_rows(const Sha2& job, Range rows) {
  Scratch<uint8_t> spare(sha2::kBlockBytes<Unit>);
  for (int64_t first = rows.begin; first < rows.end; first += kLanes<Vector>) {
    int count = least<int64_t>(kLanes<Vector>, rows.end - first);
    (count == 1 ? hash_lanes<Unit, Unit> : hash_lanes<Unit, Vector>)(job, first, count, spare);
  }
}

}  // namespace

template <>
void run(const Sha2& job, Range rows) {
  (job.out.width == 32 ? hash_rows<uint32_t, U32> : hash_rows<uint64_t, U64>)(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
