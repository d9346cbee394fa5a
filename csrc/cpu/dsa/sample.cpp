// The samplers of secrets and of challenges, with one stream's sponge per SIMD lane.
#include "cpu/dsa/sample.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace poly32;

constexpr int kCount = Sponges::kCount;

// Secrets  The seed and the output. See SmallPoly.
template <class Set>
void sample_secrets(const SampleSecrets& job, Range rows) {
  Scratch<SmallPoly<Set>> polys(kCount);
  for (Cursor stream{rows.begin, rows.end, Set::l + Set::k}; !stream.done();) {
    Sponges sponges;
    uint8_t* out[kCount];
    int live = 0, filled[kCount] = {};
    for (; live < kCount && !stream.done(); ++live, stream.advance()) {
      sponges.start_shake(live, kRate, job.seed[stream.row], kSeedBytes, stream.index, 2);
      out[live] = job.out[stream.row] + stream.index * Set::kSmallBytes;
    }
    for (int fewest = 0; fewest < kN;) {
      sponges.permute(live);
      fewest = kN;
      for (int i = 0; i < live; ++i) {
        int count = filled[i];
        for (int word = 0; word < 2 * kRateWords && count < kN; ++word)
          count = polys[i].take(((U32)sponges.state[word >> 1])[2 * i + (word & 1)], count);
        fewest = least(fewest, filled[i] = count);
      }
    }
    for (int i = 0; i < live; ++i) {
      for (int word = 0; word < Set::kSmallBytes / 4; ++word) store(out[i] + 4 * word, polys[i].packed(word));
    }
  }
}

}  // namespace

void poly32::sample_challenges_vartime(const Bytes& digests, int64_t first, int count, int tau, Poly* c_hat) {
  Sponges sponges;
  int8_t c[kCount][kN] = {};
  Ball balls[kCount];
  for (int i = 0; i < count; ++i) {
    sponges.start_shake(i, kRate, digests[first + i], digests.width, 0, 0);
    balls[i] = {c[i], kN - tau};
  }
  for (bool all_full = false; !all_full;) {
    sponges.permute(count);
    all_full = true;
    for (int i = 0; i < count; ++i) {
      uint64_t block[kRateWords];
      for (int word = 0; word < kRateWords; ++word) block[word] = sponges.state[word][i];
      balls[i].take_vartime(block);
      all_full &= balls[i].is_full();
    }
  }
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < kN; ++j) c_hat[i].values()[j] = c[i][j];
    forward(c_hat[i]);
  }
}

template <>
void run(const SampleSecrets& job, Range rows) {
  with_set(job.k, [&]<class Set>(Set) { sample_secrets<Set>(job, rows); });
}

template <>
void run(const SampleChallenge& job, Range rows) {
  Poly c_hat[kCount];
  for (int64_t first = rows.begin; first < rows.end; first += kCount) {
    int count = least<int64_t>(kCount, rows.end - first);
    sample_challenges_vartime(job.digest, first, count, job.tau, c_hat);
    for (int i = 0; i < count; ++i) write_residues(c_hat[i], job.out[first + i]);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
