// Polynomials to and from the mixed-radix encoding. Each level works in place.
//
// Secrets  Both sides. Branches and addresses depend only on n and q.
#include "core/ctru_prime/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

struct TwoVectors {
  U16 first, second;
};

// f in each lane. It needs 32 bits, so the compiler is left to widen and narrow the vectors.
template <class F>
TORCHKEM_INLINE TwoVectors in_each_lane(U16 first, U16 second, F f) {
  uint16_t x[kGang], y[kGang];
  store(x, first);
  store(y, second);
#pragma GCC unroll 1  // unrolled first, it would stay scalar
  for (int i = 0; i < kGang; ++i) {
    MixedRadix::Two result = f({x[i], y[i]});
    x[i] = result.first, y[i] = result.second;
  }
  return {load<U16>(x), load<U16>(y)};
}

}  // namespace

template <>
void run(const PackMixedRadix& job, Range rows) {
  Scratch<U16> digits(job.a.width), bytes(job.out.width), words(job.out.width / 2 + 1);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.a.width, digits);
    for (int i = 0; i < job.code.depth; ++i) {
      const MixedRadix::Level& level = job.code.levels[i];
      for (int j = 0; j < level.pairs; ++j) {
        const MixedRadix::Pair pair = level.pair(j);
        auto [emitted, merged] =
            in_each_lane(digits[2 * j], digits[2 * j + 1], [&](MixedRadix::Two two) { return pair.merge(two); });
        for (int k = 0; k < pair.bytes; ++k) bytes[level.place(j) + k] = emitted >> 8 * k;
        digits[j] = merged;
      }
    }
    pack_fields(bytes, job.out.width, 8, words);
    gang.write(job.out, 0, job.out.width, words);
  });
}

template <>
void run(const UnpackMixedRadix& job, Range rows) {
  Scratch<U16> words(job.in.width / 2 + 2), digits(job.out.width);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.in, 0, job.in.width, words);
    digits[0] = U16{};
    for (int i = job.code.depth - 1; i >= 0; --i) {
      const MixedRadix::Level& level = job.code.levels[i];
      for (int j = level.pairs - 1; j >= 0; --j) {
        const MixedRadix::Pair pair = level.pair(j);
        auto [low, high] = in_each_lane(bits_at(words, 8 * level.place(j)), digits[j],
                                        [&](MixedRadix::Two two) { return pair.split(two); });
        digits[2 * j] = low, digits[2 * j + 1] = high;
      }
    }
    gang.write_poly(job.out, 2 * job.code.levels[0].pairs, digits);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
