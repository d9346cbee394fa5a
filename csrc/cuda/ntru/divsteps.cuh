// Inversion mod (p, Phi) for p = 2 or 3, by the division steps of Bernstein and Yang on bit-sliced polynomials.
//
// The number of steps depends only on n, and every step does the same work.
#pragma once

#include "core/common/select.h"
#include "core/ntru/ternary.h"

namespace torchkem::cuda {

// x + factor * y, where each plane of `factor` is all ones or all zeros.
template <int P, class Word>
TORCHKEM_INLINE Trits<Word> multiply_add(Trits<Word> x, Trits<Word> factor, Trits<Word> y) {
  Word nonzero = y.nonzero & factor.nonzero, negative = y.negative ^ factor.negative;
  if (P == 2) return {x.nonzero ^ nonzero, Word{}};
  return {(x.nonzero ^ nonzero) | (x.nonzero & ~(x.negative ^ negative)),
          select(nonzero, x.nonzero ^ negative, x.negative)};
}

template <int P, class Word>
TORCHKEM_INLINE void swap_if(Word mask, Trits<Word>& x, Trits<Word>& y) {
  Trits<Word> was = x;
  x.nonzero = select(mask, y.nonzero, x.nonzero);
  y.nonzero = select(mask, was.nonzero, y.nonzero);
  if (P == 2) return;
  x.negative = select(mask, y.negative, x.negative);
  y.negative = select(mask, was.negative, y.negative);
}

// Bit i of g is coefficient n-2-i of the operand, and bit i of v becomes coefficient n-2-i of its inverse.
template <int P, int Bits, class Word, int Words>
TORCHKEM_INLINE void invert_reversed(Trits<Word> (&g)[Words], Trits<Word> (&v)[Words], int n) {
  const Word zero{};
  Trits<Word> f[Words], u[Words];
  TORCHKEM_UNROLL
  for (int w = 0; w < Words; ++w) {
    int ones = n - w * Bits;  // f starts as Phi
    f[w] = {ones <= 0 ? zero : ones >= Bits ? ~zero : ~zero >> (Bits - ones), zero};
    u[w] = v[w] = {zero, zero};
  }
  u[0].nonzero = zero + 1;
  Word delta = zero + 1;

  for (int step = 0; step < 2 * n - 3; ++step) {
    Trits<Word> factor = {-(g[0].nonzero & 1), -(~(f[0].negative ^ g[0].negative) & 1)};  // -f[0] * g[0]
    Word swap = factor.nonzero & -(-delta >> (Bits - 1));                                 // and delta > 0
    delta = select(swap, -delta, delta) + 1;

    Trits<Word> below{};
    TORCHKEM_UNROLL
    for (int w = 0; w < Words; ++w) {
      Trits<Word> raised = straddle<P, Bits>(below, v[w], Bits - 1);
      below = v[w];
      swap_if<P>(swap, raised, u[w]);
      v[w] = raised;
      u[w] = multiply_add<P>(u[w], factor, raised);
    }
    Trits<Word> above{};
    TORCHKEM_UNROLL
    for (int w = Words - 1; w >= 0; --w) {
      Trits<Word> sum = g[w];
      swap_if<P>(swap, f[w], sum);
      sum = multiply_add<P>(sum, factor, f[w]);
      g[w] = straddle<P, Bits>(sum, above, 1);
      above = sum;
    }
  }

  TORCHKEM_UNROLL
  for (int w = 0; w < Words; ++w) v[w].negative = P == 2 ? zero : v[w].negative ^ -(f[0].negative & 1);
}

}  // namespace torchkem::cuda
