// Products of a 16-bit matrix and an 8-bit one, mod q.
//
// Layout   Vectors run along the lines of both operands, so nothing is transposed. A block of small lines, from the
//          rows that share a wide matrix, is widened once. The wide lines then stream past it, four at a time.
// Exact    A term is at most 2^22 in size, and sums are reduced every 256 terms unless q divides 2^32.
// Secrets  Both operands and the result. Branches and addresses depend only on sizes and q.
#include "core/matrices/jobs.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using matrix::kLineStep;
using matrix::Product;

constexpr int kBlockLines = 32, kTerms = 256;
constexpr int kTileSmall = 2, kTileWide = 4;  // the dot products that are in registers at once

// The sum of each vector's lanes.
TORCHKEM_INLINE Quad totals(const U32 (&x)[kTileWide]) {
  auto fold = [](U32 a, U32 b) { return zip<0>(a, b) + zip<1>(a, b); };
  U32 parts = fold(fold(x[0], x[2]), fold(x[1], x[3]));
  Quad sum{};
  TORCHKEM_UNROLL
  for (int i = 0; i < kLanes<U32>; i += 4) sum += Quad{parts[i], parts[i + 1], parts[i + 2], parts[i + 3]};
  return sum;
}

// Adds to sums[s * kLineStep + w] the dot product of `terms` terms of small line s < count and wide line w < kTileWide.
// It works in whole tiles, and meanwhile fetches the wide lines at `next`. Inlined, it would run out of registers.
__attribute__((noinline)) void add_tiles(const int16_t* small, int count, const int16_t* wide, const int16_t* next,
                                         int64_t depth, int terms, uint32_t* sums) {
  for (int first = 0; first < count; first += kTileSmall, small += kTileSmall * depth) {
    const int16_t* wanted = next + (first / kTileSmall & (kTileWide - 1)) * depth;
    U32 tile[kTileSmall][kTileWide] = {};
    for (int k = 0; k < terms; k += kLanes<U16>) {
      __builtin_prefetch(wanted + k);
      TORCHKEM_UNROLL
      for (int w = 0; w < kTileWide; ++w) {
        TORCHKEM_UNROLL
        for (int s = 0; s < kTileSmall; ++s) {
          tile[s][w] += dot_pairs(load<U16>(wide + w * depth + k), load<U16>(small + s * depth + k));
        }
      }
    }
    TORCHKEM_UNROLL
    for (int s = 0; s < kTileSmall; ++s, sums += kLineStep) store(sums, load<Quad>(sums) + totals(tile[s]));
  }
}

// Multiplies up to kBlockLines small lines at a time, by kLineStep wide lines at a time.
class Multiplier {
 public:
  explicit Multiplier(const Product& job)
      : job_(job),
        small_(kBlockLines * vectors_in_line()),
        copies_(kTileWide * vectors_in_line()),
        sums_(kBlockLines * kLineStep) {}

  // Small lines first ... first + count - 1 of the group that starts at `row`.
  void multiply(int64_t row, int first, int count) {
    const int depth = job_.depth, pitch = matrix::pitch_of(job_.wide_lines);
    for (int s = 0; s < count; ++s) {
      const int8_t* __restrict bytes = job_.line_of(job_.small, job_.small_pitch, row, first + s);
      for (int k = 0; k < depth; ++k) entries(small_)[s * depth + k] = bytes[k];
    }
    for (int at = 0; at < pitch; at += kLineStep) {
      auto part = [&](const auto& matrix, int s) { return job_.line_of(matrix, pitch, row, first + s) + at; };
      for (int s = 0; s < count; ++s) start(job_.addend.data ? part(job_.addend, s) : nullptr, sums_ + s * kLineStep);
      accumulate(count, job_.wide[row] + at * depth, job_.wide_lines - at);
      for (int s = 0; s < count; ++s) finish(sums_ + s * kLineStep, job_.wide_lines - at, part(job_.out, s));
    }
  }

 private:
  static int16_t* entries(U16* vectors) { return reinterpret_cast<int16_t*>(vectors); }
  int vectors_in_line() const { return job_.depth / kLanes<U16>; }

  void start(const int16_t* __restrict addend, uint32_t* __restrict sums) const {
    for (int w = 0; w < kLineStep; ++w) sums[w] = addend ? uint16_t(addend[w]) * uint16_t(job_.scale) : 0;
  }

  // `left` counts the wide lines from `wide` to the matrix's end.
  void accumulate(int count, const int16_t* wide, int left) {
    const Modulus modulus = job_.modulus;
    const int depth = job_.depth, step = modulus.power_of_two ? depth : kTerms;
    const bool signed_already = modulus.power_of_two || modulus.value <= 1 << 15;
    uint32_t* sums = sums_;
    for (int k = 0; k < depth; k += step) {
      const int terms = least(step, depth - k);
      for (int w = 0; w < least(kLineStep, left); w += kTileWide) {
        const int here = least(kTileWide, left - w);
        const int16_t* lines = wide + w * depth + k;
        const int16_t* tile = signed_already && here == kTileWide ? lines : signed_copy(lines, here, terms);
        const int16_t* next = w + 2 * kTileWide <= left ? lines + kTileWide * depth : tile;
        add_tiles(entries(small_) + k, count, tile, next, depth, terms, sums + w);
      }
      if (modulus.power_of_two) continue;
      for (int i = 0; i < count * kLineStep; ++i) sums[i] = modulus.reduce_signed(sums[i]);
    }
  }

  // The same residues as signed numbers, with room for a whole tile.
  const int16_t* signed_copy(const int16_t* lines, int count, int terms) {
    const int depth = job_.depth;
    const U16 q = splat(job_.modulus.value);
    int16_t* copies = entries(copies_);
    for (int line = 0; line < count; ++line) {
      for (int k = 0; k < terms; k += kLanes<U16>) {
        U16 x = load<U16>(lines + line * depth + k);
        store(copies + line * depth + k, x - (q & negative_mask(x)));
      }
    }
    return copies;
  }

  void finish(const uint32_t* __restrict sums, int left, int16_t* __restrict out) const {
    const uint16_t mask = job_.modulus.power_of_two ? job_.modulus.value - 1 : 0xffff;
    for (int w = 0; w < kLineStep; ++w) out[w] = sums[w] & mask;
    for (int w = left; w < kLineStep; ++w) out[w] = 0;
  }

  const Product job_;
  Scratch<U16> small_, copies_;
  Scratch<uint32_t> sums_;
};

}  // namespace

template <>
void run(const Product& job, Range rows) {
  Multiplier multiplier(job);
  for (int64_t begin = rows.begin, end; begin < rows.end; begin = end) {
    end = least(rows.end, (job.wide.group(begin) + int64_t{1}) * job.group);
    const int lines = (end - begin) * job.small_lines;
    for (int first = 0; first < lines; first += kBlockLines) {
      multiplier.multiply(begin, first, least(kBlockLines, lines - first));
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
