// Products of polynomials of N coefficients, with sums that wrap as a lane does: out[0 ... 2N-1] = a * b.
//
// Exact    Karatsuba's method only adds, subtracts and multiplies, so every bit of a lane is right. Toom's takes 7
//          products in place of 9, but divides by 8, which spoils the top three bits. So it runs for as many levels
//          as there are `free_bits` for: top bits that the caller will not read.
// Secrets  a, b and out. Branches and addresses depend only on N and free_bits.
#pragma once

#include <type_traits>

#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// The vectors that `spare` must hold. Each level of Karatsuba's takes 2N, and each of up to three of Toom's 6N + 24.
TORCHKEM_INLINE constexpr int spare_for(int n, int free_bits) { return free_bits < 3 ? 4 * n : 8 * n + 72; }

template <int N, class Vector>
void multiply(const Vector* a, const Vector* b, Vector* out, Vector* spare, int free_bits);

template <int N, class Vector>
TORCHKEM_INLINE void schoolbook(const Vector* __restrict a, const Vector* __restrict b, Vector* __restrict out) {
  TORCHKEM_UNROLL
  for (int k = 0; k < 2 * N; ++k) {
    Vector sum{};
    TORCHKEM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i <= k && k - i < N) sum += a[i] * b[k - i];
    }
    out[k] = sum;
  }
}

template <int N, class Vector>
TORCHKEM_INLINE void karatsuba(const Vector* a, const Vector* b, Vector* out, Vector* spare) {
  static_assert(N % 2 == 0);
  constexpr int kHalf = N / 2;
  Vector *a_sum = spare, *b_sum = spare + kHalf, *middle = spare + N, *rest = spare + 2 * N;
  for (int i = 0; i < kHalf; ++i) a_sum[i] = a[i] + a[kHalf + i], b_sum[i] = b[i] + b[kHalf + i];
  multiply<kHalf>(a, b, out, rest, 0);
  multiply<kHalf>(a + kHalf, b + kHalf, out + N, rest, 0);
  multiply<kHalf>(a_sum, b_sum, middle, rest, 0);
  for (int i = 0; i < kHalf; ++i) {
    Vector shared = out[kHalf + i] - out[N + i];
    out[kHalf + i] = middle[i] - out[i] + shared;
    out[N + i] = middle[kHalf + i] - out[N + kHalf + i] - shared;
  }
}

// The values at 1, -1, 2 and -2 of the cubic with the coefficients x[i * from], and 8 times its value at 1/2.
TORCHKEM_INLINE void evaluate(const U16* x, int from, U16* values, int to) {
  U16 x0 = x[0], x1 = x[from], x2 = x[2 * from], x3 = x[3 * from];
  U16 even_1 = x0 + x2, odd_1 = x1 + x3, even_2 = x0 + x2 * 4, odd_2 = (x1 + x3 * 4) * 2;
  values[0] = even_1 + odd_1;
  values[to] = even_1 - odd_1;
  values[2 * to] = even_2 + odd_2;
  values[3 * to] = even_2 - odd_2;
  values[4 * to] = ((x0 * 2 + x1) * 2 + x2) * 2 + x3;
}

// The coefficients mod 2^13 of a product of two cubics, from the products of those five values, of the lowest
// coefficients and of the highest.
TORCHKEM_INLINE void interpolate(const U16* values, int from, U16 (&c)[7]) {
  constexpr uint16_t kOver3 = 43691, kOver5 = 52429, kOver9 = 36409;  // inverses mod 2^16
  U16 at_1 = values[0], at_2 = values[2 * from];
  c[0] = values[5 * from], c[6] = values[6 * from];
  U16 odd_1 = (at_1 - values[from]) >> 1;                   // c1 + c3 + c5
  U16 odd_2 = (at_2 - values[3 * from]) >> 2;               // c1 + 4 c3 + 16 c5
  U16 even_1 = at_1 - odd_1 - c[0] - c[6];                  // c2 + c4
  U16 even_2 = (at_2 - odd_2 * 2 - c[0] - c[6] * 64) >> 2;  // c2 + 4 c4
  c[4] = (even_2 - even_1) * kOver3;
  c[2] = even_1 - c[4];
  U16 odd_half = (values[4 * from] - c[0] * 64 - c[2] * 16 - c[4] * 4 - c[6]) >> 1;  // 16 c1 + 4 c3 + c5
  c[3] = (odd_1 * 17 - odd_2 - odd_half) * kOver9;
  c[5] = ((odd_2 - odd_1) * kOver3 - c[3]) * kOver5;
  c[1] = odd_1 - c[3] - c[5];
}

// Each operand is a cubic in x^(N/4).
template <int N>
TORCHKEM_INLINE void toom(const U16* a, const U16* b, U16* out, U16* spare, int free_bits) {
  static_assert(N % 4 == 0);
  constexpr int kQuarter = N / 4, kPitch = N / 2 + 2;  // a power of two would put all seven in one set of the cache
  U16 *a_values = spare, *b_values = spare + kQuarter, *products = spare + 5 * kPitch, *rest = spare + 12 * kPitch;
  for (int i = 0; i < kQuarter; ++i) evaluate(a + i, kQuarter, a_values + i, kPitch);
  for (int i = 0; i < kQuarter; ++i) evaluate(b + i, kQuarter, b_values + i, kPitch);
  for (int at = 0; at < 5 * kPitch; at += kPitch)
    multiply<kQuarter>(a_values + at, b_values + at, products + at, rest, free_bits - 3);
  multiply<kQuarter>(a, b, products + 5 * kPitch, rest, free_bits - 3);
  multiply<kQuarter>(a + 3 * kQuarter, b + 3 * kQuarter, products + 6 * kPitch, rest, free_bits - 3);
  for (int i = 0; i < kQuarter; ++i) {
    U16 low[7], high[7];
    interpolate(products + i, kPitch, low);
    interpolate(products + kQuarter + i, kPitch, high);
    TORCHKEM_UNROLL
    for (int k = 0; k < 8; ++k) out[k * kQuarter + i] = (k < 7 ? low[k] : U16{}) + (k > 0 ? high[k - 1] : U16{});
  }
}

template <int N, class Vector>
void multiply(const Vector* a, const Vector* b, Vector* out, Vector* spare, int free_bits) {
  if constexpr (N >= 64 && std::is_same_v<Vector, U16>) {
    if (free_bits >= 3) return toom<N>(a, b, out, spare, free_bits);
  }
  if constexpr (N > 13) {
    karatsuba<N>(a, b, out, spare);
  } else {
    schoolbook<N>(a, b, out);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
