// The jobs that multiply polynomials mod q, in the terms of core/common/jobs.h.
//
// Every CUDA engine but "ntt" computes c[k] = sum over j of a[j] * B[k - j], where B is b extended to the indices
// 1-n ... -1 by the ring's rule. Nothing else differs between rings, but x^n - x - 1 also changes B[0] and c[0].
#pragma once

#include "core/common/jobs.h"
#include "core/common/modulus.h"

namespace torchkem {

constexpr int kMaxConvolution = 2048;  // coefficients
constexpr int kMaxRank = 4;            // rows or columns in a matrix of polynomials

// The ring in which x^n = constant + linear * x.
struct Ring {
  int constant, linear;

  // B[j - n], from b[j] and the coefficient before it, which for j = 0 is b[n-1]. In x^n - x - 1, that one is B[0].
  TORCHKEM_INLINE int wrap(int value, int before) const { return constant * value + linear * before; }
};

// Calls f with a zero of the unsigned type of `size` bytes.
template <class F>
TORCHKEM_INLINE void with_unsigned(int size, F f) {
  if (size == 1) return f(uint8_t{});
  if (size == 2) return f(uint16_t{});
  if (size == 4) return f(uint32_t{});
  f(uint64_t{});
}

// Rows of polynomials with coefficients of any integer type, which are taken mod q.
struct IntegerPolys {
  Bytes rows;
  int size;   // bytes in a coefficient
  int pitch;  // coefficients from one polynomial to the next: n, or padded(n)
  Modulus q;
  uint32_t sign;  // what a set top bit adds to the unsigned value, mod q

  TORCHKEM_INLINE const uint8_t* poly(int64_t row, int index) const { return rows[row] + index * pitch * size; }

  // A coefficient in [0, q), from its bits. `modulus` is q, specialised or not.
  template <class Unsigned>
  TORCHKEM_INLINE uint32_t residue_of(Unsigned x, const Modulus& modulus) const {
    uint32_t low = sizeof x == 8 ? modulus.reduce_long(x) : sizeof x == 4 ? modulus.reduce(x) : x;
    return modulus.reduce(low + (sign & -static_cast<uint32_t>(x >> (8 * sizeof x - 1))));
  }

  TORCHKEM_INLINE uint32_t residue(const uint8_t* poly, int i) const {
    uint32_t value = 0;
    with_unsigned(size, [&](auto zero) { value = residue_of(reinterpret_cast<const decltype(zero)*>(poly)[i], q); });
    return value;
  }
};

// out = `count` polynomials mod q, as padded uint16.
struct Narrow {
  IntegerPolys in;
  Rows<int16_t> out;
  int n;
  int count;
};

// Rows of polynomials in [0, q): padded uint16 or, with `int32`, n values each.
struct ProductPolys {
  Rows<uint8_t> rows;
  bool int32;
  int pitch;

  TORCHKEM_INLINE uint8_t* poly(int64_t row, int index) const { return rows[row] + index * pitch * (int32 ? 4 : 2); }

  TORCHKEM_INLINE uint32_t get(const uint8_t* poly, int i) const {
    return int32 ? reinterpret_cast<const uint32_t*>(poly)[i] : reinterpret_cast<const uint16_t*>(poly)[i];
  }

  TORCHKEM_INLINE void put(uint8_t* poly, int i, uint32_t value) const {
    int32 ? reinterpret_cast<uint32_t*>(poly)[i] = value : reinterpret_cast<uint16_t*>(poly)[i] = value;
  }
};

// out = a * b, for a matrix a of `height` lines and a vector b of `depth` polynomials. With `small`, b is read mod 256,
// in [-128, 128), and its extension B must lie there too.
//
// On CUDA this job itself runs on tensor cores. The CPU takes only aligned and padded uint16, in [0, q) unless q is a
// power of two.
struct Convolve {
  IntegerPolys a, b;
  ProductPolys out;
  int n;
  Modulus q;
  Ring ring;
  int height, depth;
  bool transposed;
  bool small;

  // The number of a polynomial in a row of a.
  TORCHKEM_INLINE int entry(int line, int column) const {
    return transposed ? column * height + line : line * depth + column;
  }

  TORCHKEM_INLINE int b_value(uint32_t residue) const {
    return small ? static_cast<int8_t>(residue) : static_cast<int>(residue);
  }
};

// ---- The CUDA engines' own jobs

struct ConvolveDp2a : Convolve {};
struct ConvolveInt32 : Convolve {};

// Right only if n * |a| * |b| is at most 16,775,168, for a and b centred mod q.
struct ConvolveNtt : Convolve {};

// GEMM operands in fp16: out[w][column][t] = limb(X[start + w * step + direction * t]) for t < length, where X is that
// column's polynomial of `a` (as the CPU's Convolve takes it), and zero where it is not defined.
//   plain     X is not extended; start = 1 - count and direction = 1
//   extended  start = step - 1 and direction = -1
// limb(x) is the `bits` bits from `shift` on (for the top limb, all of them) of x, centred mod q, plus `bias`, less
// half their range. `bias` is the sum of those halves, so the limbs add up to x mod q.
struct LimbWindows {
  IntegerPolys a;
  Rows<uint16_t> out;
  int n;
  Ring ring;
  int depth;
  bool extended;
  int count, step, length;
  int shift, bits, bias;
};

// Completes a * b from GEMMs: out = the sum of products[i] * weights[i]. The products are padded polynomials of whole
// numbers below 2^24 in size.
struct JoinLimbs : Convolve {
  static constexpr int kMax = 9;
  Rows<const float> products[kMax];
  uint32_t weights[kMax];
  int count;
};

}  // namespace torchkem
