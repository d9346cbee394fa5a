// The jobs of Z_q[x]/(x^n - 1), the ring of NTRU, other than products. See core/common/jobs.h.
//
// q is a power of two up to 2^16, and Phi is 1 + x + ... + x^(n-1). Encodings and samplers cover coefficients
// 0 ... n-2. A ternary value is -1, 0 or 1.
#pragma once

#include <type_traits>

#include "core/common/jobs.h"

namespace torchkem {

constexpr int kMaxCoefficients = 832;

// Calls f with the smallest width, of those that kernels are specialised for, that holds n coefficients.
template <class F>
void with_capacity(int n, F f) {
  if (n <= 512) return f(std::integral_constant<int, 512>{});
  if (n <= 704) return f(std::integral_constant<int, 704>{});
  f(std::integral_constant<int, kMaxCoefficients>{});
}

// out[i] = coins[i] mod 3. With `correlated`, even coefficients are negated if sum(out[i] * out[i+1]) < 0.
struct SampleTernary {
  Bytes coins;
  Rows<int16_t> out;
  int n;
  bool correlated;
};

// out = weight/2 ones, weight/2 minus ones and zeros, in the order that sorts their 30-bit fields of `coins`.
struct SampleFixedWeight {
  Bytes coins;
  Rows<int16_t> out;
  int n;
  int weight;
};

// Five ternary coefficients to a byte, in base 3.
struct PackTrits {
  Polys a;
  Rows<uint8_t> out;
  int n;
};

struct UnpackTrits {
  Bytes in;
  Rows<int16_t> out;
  int n;
};

// out = a mod (q, Phi), centred. With `mod3`, a is centred mod q and then reduced mod (3, Phi).
struct ReducePhi {
  Polys a;
  Rows<int16_t> out;
  int n;
  int q;
  bool mod3;
};

// out = (x - 1) * b over the integers, where b = m / (x - 1) mod (3, Phi). m is ternary and n = 2 mod 3.
struct Lift {
  Polys m;
  Rows<int16_t> out;
  int n;
};

// out = 1 / a mod (p, Phi) for p = 2 or 3, or 0 if a is. a is reduced mod Phi, and ternary if p = 3.
struct Invert {
  Polys a;
  Rows<int16_t> out;
  int n;
  int p;
};

// out = if_valid when r is ternary, the top `spare_bits` bits of c are 0 and, unless weight is 0, the ternary m has
// weight/2 ones and weight/2 minus ones.
struct SelectIfWellFormed {
  Polys r, m;
  Bytes c, if_valid, otherwise;
  Rows<uint8_t> out;
  int n;
  int weight;
  int spare_bits;
};

}  // namespace torchkem
