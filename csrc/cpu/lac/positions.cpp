// Fixed-weight polynomials as lists of positions, a row per 16-bit lane.
//
// Secrets  Words, positions and signs. Branches and addresses depend only on sizes: comparisons of vectors are masks.
#include "core/lac/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kRun = 16;

TORCHKEM_INLINE U16 where_equal(U16 a, U16 b, U16 value) { return (U16)(a == b) & value; }
TORCHKEM_INLINE U16 larger(U16 a, U16 b) { return (U16)most((I16)a, (I16)b); }

// `words` has zeros after its `size` words, up to a whole run. They are rejected.
void find_partners(const U16* words, int size, int n, U16* partners, int count) {
  for (int i = 0; i < count; ++i) partners[i] = splat(i);
  U16 p{};
  for (int first = 0; first < size; first += kRun) {
    U16 places[kRun], caught[kRun] = {};
    for (int slot = 0; slot < kRun; ++slot) places[slot] = p + ((splat(slot) - p) & (kRun - 1));
    for (int i = first; i < first + kRun; ++i) {
      U16 j = words[i] & splat(n - 1), accepted = (U16)((I16)j >= (I16)p);
      j &= accepted;
      TORCHKEM_UNROLL
      for (int slot = 0; slot < kRun; ++slot) caught[slot] |= where_equal(places[slot], p, j);
      p -= accepted;
    }
    U16 place{};
    for (int start = 0; start < least(count, first + kRun); start += kRun) {
      TORCHKEM_UNROLL
      for (int slot = 0; slot < kRun; ++slot, place += 1) {
        partners[start + slot] = larger(partners[start + slot], where_equal(places[slot], place, caught[slot]));
      }
    }
  }
}

// Turns partners into positions: eight at a time in registers, from the top down, since each needs those below it.
void follow_back(U16* partners, int count) {
  constexpr int kGroup = 8;
  for (int first = count - kGroup; first >= 0; first -= kGroup) {
    U16 group[kGroup];
    auto exchange = [&](int i, int from) {
      TORCHKEM_UNROLL
      for (int k = 0; k < kGroup; ++k) {
        if (k >= from) group[k] = group[k] == partners[i] ? splat(i) : group[k];
      }
    };
    std::memcpy(group, partners + first, sizeof group);
    TORCHKEM_UNROLL
    for (int k = kGroup - 1; k > 0; --k) exchange(first + k - 1, k);
    for (int i = first - 1; i >= 0; --i) exchange(i, 0);
    std::memcpy(partners + first, group, sizeof group);
  }
}

// 1 << (x mod 16), as a product, since only AVX-512 shifts each 16-bit lane by its own count.
TORCHKEM_INLINE U16 one_hot(U16 x) {
  U16 result = splat(1);
  TORCHKEM_UNROLL
  for (int bit = 0; bit < 4; ++bit) result *= (x >> bit & 1) * splat((1 << (1 << bit)) - 1) + 1;
  return result;
}

// The set of the positions, as n bits.
void mark(const U16* positions, int count, int n, U16* set) {
  constexpr int kGroup = 4;
  for (int i = 0; i < n / 16; ++i) set[i] = U16{};
  for (int first = 0; first < count; first += kGroup) {
    U16 words[kGroup], bits[kGroup], word{};
    for (int k = 0; k < kGroup; ++k) {
      words[k] = (positions[first + k] & splat(n - 1)) >> 4;
      bits[k] = one_hot(positions[first + k]);
    }
    for (int i = 0; i < n / 16; ++i, word += 1) {
      U16 marks = set[i];
      TORCHKEM_UNROLL
      for (int k = 0; k < kGroup; ++k) marks |= where_equal(words[k], word, bits[k]);
      set[i] = marks;
    }
  }
}

}  // namespace

template <>
void run(const SamplePositions& job, Range rows) {
  const int size = job.words.width / 2, count = job.out.width / 2;
  Scratch<U16> words(size + kRun), positions(count);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.words, 0, job.words.width, words);
    find_partners(words, size, job.n, positions, count);
    follow_back(positions, count);
    gang.write(job.out, 0, job.out.width, positions);
  });
}

template <>
void run(const PlaceSigns& job, Range rows) {
  const int n = job.out.width, half = job.positions.width / 4;
  Scratch<U16> positions(2 * half), plus(n / 16), minus(n / 16), poly(n);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.positions, 0, job.positions.width, positions);
    mark(positions, half, n, plus);
    mark(positions + half, half, n, minus);
    for (int i = 0; i < n; ++i) poly[i] = (plus[i >> 4] >> (i & 15) & 1) - (minus[i >> 4] >> (i & 15) & 1);
    gang.write_poly(job.out, n, poly);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
