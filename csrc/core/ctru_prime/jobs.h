// The jobs of Z_q[x]/(x^n - x - 1), the ring of CTRU-Prime, other than products. See core/common/jobs.h.
#pragma once

#include "core/common/jobs.h"
#include "core/common/modulus.h"
#include "core/ctru_prime/mixed_radix.h"

namespace torchkem {

constexpr int kMaxPrimeTerms = 1280;  // of x^n - x - 1, so n is less
constexpr int kMaxPrimeQ = (1 << 14) - 1;
constexpr int kMaxE8Bits = 12;

// out = 1 / a in [0, q), for an odd prime q and any a that has an inverse. 0 gives 0.
struct InvertPrime {
  Polys a;
  Rows<int16_t> out;
  int n;
  Modulus q;
  uint32_t q_inverse;  // mod 2^32

  static TORCHKEM_INLINE InvertPrime of(Polys a, Rows<int16_t> out, int n, uint32_t q) {
    uint32_t inverse = q;  // right in 3 bits, and each of Newton's steps doubles that
    for (int i = 0; i < 4; ++i) inverse *= 2 - q * inverse;
    return {a, out, n, Modulus::of(q), inverse};
  }
};

// out = round(a * 2^bits / q) + 2^(bits-1) * w mod 2^bits, for a in [0, q) and an odd q above 2^bits. w is the E8
// codeword of each nibble of m, low nibble first, and then zeros. m has floor(n / 16) bytes.
struct EncodeE8 {
  Polys a;
  Bytes m;
  Rows<int16_t> out;
  int n;
  int q;
  int bits;
  Divider by_q;
};

// out = the m whose codewords, times 2^(bits-1), are nearest to v mod 2^bits.
struct DecodeE8 {
  Polys v;
  Rows<uint8_t> out;
  int bits;
};

// Coefficients in [0, q), as one number in base q.
struct PackMixedRadix {
  Polys a;
  Rows<uint8_t> out;
  MixedRadix code;
};

// Any bytes give coefficients in [0, q).
struct UnpackMixedRadix {
  Bytes in;
  Rows<int16_t> out;
  MixedRadix code;
};

}  // namespace torchkem
