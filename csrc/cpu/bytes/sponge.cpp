// Secrets  The message and the output. Branches and addresses depend only on lengths.
#include "cpu/bytes/sponge.h"

#include "core/bytes/jobs.h"
#include "cpu/bytes/segments.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// What permutes one state soonest. Only AVX-512 can rotate lanes, and it has more units for half vectors.
#ifdef __AVX512BW__
using Few = uint64_t __attribute__((vector_size(32)));
#else
using Few = uint64_t;
#endif

// Where the last block of a padded message begins.
int last_block(int bytes, int rate) {
  int start = 0;
  while (start + rate <= bytes) start += rate;
  return start;
}

// The block of a row's padded message that begins at byte `start`, where `left` bytes remain.
const uint8_t* padded_block(const Sponge& job, int64_t row, int start, int left, uint8_t* spare) {
  const uint8_t* block = window(job.message, row, start, job.rate, spare);
  if (left >= job.rate) return block;
  if (block != spare) std::memcpy(spare, block, left);
  if (job.lengths.data) std::memset(spare + left, 0, job.rate - left);
  spare[left] = job.suffix;
  spare[job.rate - 1] |= 0x80;
  return spare;
}

}  // namespace

void Sponges::permute(int count) {
  if (count * sizeof(uint64_t) > sizeof(Few)) return keccak::permute(state);
  Few few[25];
  for (int word = 0; word < 25; ++word) few[word] = load<Few>(&state[word]);
  keccak::permute(few);
  for (int word = 0; word < 25; ++word) store(&state[word], few[word]);
}

void Sponges::read(int words, uint8_t* const* out) const {
  int word = 0;
  for (; word + 1 < words; word += 2) {
    const U64 pairs[2] = {zip<0>(state[word], state[word + 1]), zip<1>(state[word], state[word + 1])};
    TORCHKEM_UNROLL
    for (int i = 0; i < kCount; ++i) store(out[i] + 8 * word, Pair{pairs[i % 2][i & -2], pairs[i % 2][i | 1]});
  }
  if (word == words) return;
  for (int i = 0; i < kCount; ++i) store<uint64_t>(out[i] + 8 * word, state[word][i]);
}

template <>
void run(const Sponge& job, Range rows) {
  constexpr int kCount = Sponges::kCount;
  Scratch<uint8_t> spare(kCount * job.rate);
  for (int64_t first = rows.begin; first < rows.end; first += kCount) {
    int count = least<int64_t>(kCount, rows.end - first);
    Sponges sponges;
    // A shorter message starts later, so that all end together.
    int bytes[kCount], last[kCount], longest = 0;
    for (int i = 0; i < count; ++i) {
      bytes[i] = job.bytes(first + i);
      longest = most<int>(longest, last[i] = last_block(bytes[i], job.rate));
    }
    for (int ahead = longest; ahead >= 0; ahead -= job.rate) {
      const uint8_t* blocks[kCount];
      for (int i = 0; i < count; ++i) {
        int start = most(last[i] - ahead, 0);
        blocks[i] = padded_block(job, first + i, start, bytes[i] - start, spare + i * job.rate);
        if (last[i] != ahead || ahead == longest) continue;
        for (U64& word : sponges.state) word[i] = 0;
      }
      for (int i = count; i < kCount; ++i) blocks[i] = blocks[0];
      for (int word = 0; word < job.rate / 8; ++word) {
        U64 lanes{};
        TORCHKEM_UNROLL
        for (int i = 0; i < kCount; ++i) lanes[i] = load<uint64_t>(blocks[i] + 8 * word);
        sponges.state[word] ^= lanes;
      }
      sponges.permute(count);
    }
    for (int done = 0; done < job.out.width; done += job.rate) {
      if (done > 0) sponges.permute(count);
      uint8_t* out[kCount];
      for (int i = 0; i < kCount; ++i) out[i] = i < count ? job.out[first + i] + done : spare;
      sponges.read(least(job.rate, job.out.width - done) / 8, out);
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
