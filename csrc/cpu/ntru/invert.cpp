// Inversion mod (p, Phi) for p = 2 or 3, by the division steps of Bernstein and Yang on bit-sliced polynomials.
//
// Layout   Neighbouring coefficients lie in neighbouring words of a block, so a shift by one place moves whole words,
//          and the bits of only one. Blocks are consecutive, so a step can leave out those that it does not need.
// Secrets  Input and output. Branches and addresses depend only on n.
#include "core/common/select.h"
#include "core/ntru/jobs.h"
#include "core/ntru/ternary.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kWords = 4, kBlock = 16 * kWords;  // words and coefficients in a block

using Word = Trits<U16>;

TORCHKEM_INLINE int word_of(int i) { return i / kBlock * kWords + i % kWords; }
TORCHKEM_INLINE int bit_of(int i) { return i % kBlock / kWords; }

// What one step does to the pairs (f, g) and (v, u), apart from their shifts.
template <int P>
struct Step {
  Word factor;
  U16 swap;

  // x_out = swap ? y : x, and y_out = y + factor * x. A swap calls for x + factor * y instead, but that differs only by
  // a unit, which g and u then share. Where `swap` is set, so is factor.nonzero.
  TORCHKEM_INLINE void operator()(Word x, Word y, Word& x_out, Word& y_out) const {
    U16 added = x.nonzero & factor.nonzero, either = y.nonzero ^ added;
    x_out.nonzero = x.nonzero ^ (swap & either);
    if constexpr (P == 2) {
      y_out.nonzero = either;
    } else {
      U16 differ = x.negative ^ y.negative, cancel = differ ^ factor.negative;
      x_out.negative = x.negative ^ (swap & differ);
      y_out = {either | (y.nonzero & ~cancel), y.negative ^ (added & (y.nonzero ^ cancel))};
    }
  }
};

template <int P>
void divide(Word* __restrict f, Word* __restrict g, Word* __restrict v, Word* __restrict u, int n) {
  U16 delta = splat(1);
  for (int done = 0, left = 2 * n - 4; left >= 0; ++done, --left) {
    Word factor = {-(g->nonzero & 1), -(~(f->negative ^ g->negative) & 1)};  // -f[0] * g[0]
    const Step<P> step = {factor, factor.nonzero & negative_mask(-delta)};
    delta = select(step.swap, -delta, delta) + 1;

    // Higher terms of f and g can no longer reach the constant term, and those of v and u are still 0.
    Word above{};
    for (int w = least(left, n - 1) / kBlock * kWords; w >= 0; w -= kWords) {
      Word lowest{};
      step(f[w], g[w], f[w], lowest);
      TORCHKEM_UNROLL
      for (int i = w + 1; i < w + kWords; ++i) step(f[i], g[i], f[i], g[i - 1]);
      g[w + kWords - 1] = straddle<P, 16>(lowest, above, 1);
      above = lowest;
    }
    Word below{};
    for (int w = 0; w <= least(done, n - 1) / kBlock * kWords; w += kWords) {
      Word highest = v[w + kWords - 1];
      TORCHKEM_UNROLL
      for (int i = w + kWords - 1; i > w; --i) step(v[i - 1], u[i], v[i], u[i]);
      step(straddle<P, 16>(below, highest, 15), u[w], v[w], u[w]);
      below = highest;
    }
  }
}

}  // namespace

template <>
void run(const Invert& job, Range rows) {
  const int n = job.n, words = ceil_div(n, kBlock) * kWords;
  Scratch<U16> a(padded(n));
  Scratch<Word> polynomials(4 * words);
  Word *f = polynomials, *g = f + words, *v = g + words, *u = v + words;

  for_each_gang(rows, [&](const Gang& gang) {
    // f starts as Phi and g as the operand, reversed. v ends as the inverse, reversed, times f[0].
    gang.read_poly(job.a, n - 1, a);
    for (int w = 0; w < 4 * words; ++w) polynomials[w] = Word{};
    for (int i = 0; i < n; ++i) f[word_of(i)].nonzero |= splat(1 << bit_of(i));
    for (int i = 0; i < n - 1; ++i) {
      g[word_of(i)].nonzero |= (a[n - 2 - i] & 1) << bit_of(i);
      g[word_of(i)].negative |= (a[n - 2 - i] >> 1 & 1) << bit_of(i);
    }
    u->nonzero = splat(1);

    (job.p == 2 ? divide<2> : divide<3>)(f, g, v, u, n);

    for (int i = 0; i < n - 1; ++i) {
      U16 nonzero = v[word_of(i)].nonzero >> bit_of(i) & 1;
      a[n - 2 - i] = nonzero - (nonzero & (v[word_of(i)].negative >> bit_of(i) ^ f->negative)) * 2;
    }
    gang.write_poly(job.out, n - 1, a);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
