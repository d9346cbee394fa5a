// NTRU's samplers, which read their coins directly.
//
// Secrets  The coins and the output. Branches and addresses depend only on sizes.
#include "core/ntru/jobs.h"
#include "core/ntt/constants.h"
#include "cpu/ntru/ternary.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kMostKeys = 1 << log2_of(kMaxCoefficients);

TORCHKEM_INLINE void order(I32& low, I32& high) {
  I32 a = low, b = high;
  low = a < b ? a : b;  // on vectors these are masks, not branches
  high = a < b ? b : a;
}

// A bitonic merge of Size keys, with up to three of its layers to each pass through memory. With `Mirrored` the two
// halves are sorted, and the first layer pairs them back to front. Keys from `count` on are the largest, and stay put.
template <int Size, bool Mirrored>
TORCHKEM_INLINE void merge(I32* keys, int count) {
  constexpr int kWays = 2 << (log2_of(Size) - 1) % 3, kStride = Size / kWays;
  for (int j = 0; j < kStride; ++j) {
    I32 *places[2] = {keys + j, keys + (Mirrored ? kStride - 1 - j : j)}, x[kWays];
    TORCHKEM_UNROLL
    for (int i = 0; i < kWays; ++i) x[i] = places[2 * i / kWays][i * kStride];
    TORCHKEM_UNROLL
    for (int gap = kWays / 2; gap > 0; gap /= 2) {
      TORCHKEM_UNROLL
      for (int i = 0; i < kWays; ++i) {
        if (!(i & gap)) order(x[i], x[Mirrored && gap == kWays / 2 ? kWays - 1 - i : i + gap]);
      }
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < kWays; ++i) places[2 * i / kWays][i * kStride] = x[i];
  }
  if constexpr (kStride > 1) {
    for (int start = 0; start < least(count, Size); start += kStride)
      merge<kStride, false>(keys + start, count - start);
  }
}

// Depth first, so that short runs are sorted in cache, and the shortest in registers.
template <int Size>
void sort(I32* keys, int count) {
  if constexpr (Size == 8) {
    for (int start = 0; start < 8; start += 2) merge<2, true>(keys + start, 2);
    for (int start = 0; start < 8; start += 4) merge<4, true>(keys + start, 4);
  } else {
    sort<Size / 2>(keys, count);
    if (count <= Size / 2) return;
    sort<Size / 2>(keys + Size / 2, count - Size / 2);
  }
  merge<Size, true>(keys, count);
}

}  // namespace

template <>
void run(const SampleTernary& job, Range rows) {
  Scratch<U16> a(padded(job.n));
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_bytes(job.coins, a);
    for (int i = 0; i < job.n - 1; ++i) a[i] = value_of(mod3(a[i]));
    if (job.correlated) {
      U16 correlation{};
      for (int i = 0; i < job.n - 2; ++i) correlation += a[i] * a[i + 1];
      for (int i = 0; i < job.n - 1; i += 2) a[i] *= negative_mask(correlation) | 1;
    }
    gang.write_poly(job.out, job.n - 1, a);
  });
}

template <>
void run(const SampleFixedWeight& job, Range rows) {
  const int count = job.n - 1, weight = job.weight;
  Scratch<U16> words(2 * padded(job.n));
  Scratch<I32> keys(2 * kMostKeys);
  I32 *even = keys, *odd = keys + kMostKeys;  // the gang's even rows, and its odd ones
  for (int i = count; i < kMostKeys; ++i) even[i] = odd[i] = I32{} + INT32_MAX;
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.coins, 0, job.coins.width, words);
    for (int i = 0; i < count; ++i) {
      U32 low = (U32)(bits_at(words, 30 * i) << 2 | splat(starting_digit(i, weight)));
      U32 high = (U32)bits_at(words, 30 * i + 14);
      even[i] = (I32)((low & 0xffff) | high << 16);
      odd[i] = (I32)(low >> 16 | (high & 0xffff0000));
    }
    sort<kMostKeys>(even, count);
    sort<kMostKeys>(odd, count);
    for (int i = 0; i < count; ++i) words[i] = value_of((U16)((even[i] & 3) | (odd[i] & 3) << 16));
    gang.write_poly(job.out, count, words);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
