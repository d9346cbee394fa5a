// What each native op computes for one row. The bindings fill in a job; cpu/ and cuda/ each run it.
// Products of polynomials are in core/convolution.h.
//
// Every value is secret unless it is marked public. Sizes, counts and moduli are always public.
// "Aligned" rows start on a multiple of 16 bytes; the others start anywhere.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/rows.h"

namespace torchkem {

// ---- Byte strings

constexpr int kSeedBytes = 32;

// out = ChaCha20 under the key `seed` (aligned), from block 0, with the nonce 0^32 || (first_row + row).
struct ExpandSeed {
  Bytes seed;
  Rows<uint8_t> out;  // whole 64-byte blocks
  int64_t first_row;
  Divider blocks;  // by the number of blocks in a row
};

// out = the Keccak sponge of `message`, with a rate of 72, 136 or 168 bytes.
struct Sponge {
  Segments message;
  Rows<uint8_t> out;  // whole 8-byte words
  int rate;
  int suffix;
};

// out = the segments, joined.
struct Concat {
  Segments in;
  Rows<uint8_t> out;
};

// out = a == b ? if_equal : otherwise.
struct SelectIfEqual {
  Bytes a, b, if_equal, otherwise;
  Rows<uint8_t> out;
};

// ---- Z_3329[x]/(x^256 + 1), the ring of FIPS 203. All rows are aligned, and k is 2, 3 or 4.

// out[i][j] = SampleNTT(rho || j || i), keeping candidates below `bound`. All of it is public.
struct SampleUniform {
  Bytes rho;
  Rows<int16_t> out;  // k * k polynomials
  int k;
  int bound;
  Divider by_k;
};

// out[i] = SamplePolyCBD_eta(SHAKE256(seed || first + i)), for eta = 2 or 3.
struct SampleCbd {
  Bytes seed;
  Rows<int8_t> out;  // count polynomials
  int eta;
  int first;
  int count;
  Divider by_count;
};

// out = whether every 12-bit field is below `bound`. The fields are public and fill whole polynomials.
struct FieldsBelow {
  Bytes fields;
  Rows<bool> out;
  int bound;
};

// s_hat = ByteEncode_12(NTT(s)) and t_hat = ByteEncode_12(a * NTT(s) + NTT(e)). a lies in [0, 4096).
struct NttKeyProduct {
  Polys a;
  Rows<const int8_t> s, e;
  Rows<uint8_t> t_hat, s_hat;
  int k;
};

// out = ByteEncode(Compress(u)) || ByteEncode(Compress(v)), where u = NTT^-1(a^T * NTT(y)) + e[:k] and
// v = NTT^-1(t_hat . NTT(y)) + e[k] + Decompress_1(m).
struct NttEncryptProduct {
  Polys a;
  Bytes t_hat;
  Rows<const int8_t> y, e;
  Bytes m;
  Rows<uint8_t> out;
  int k;
};

// m = ByteEncode_1(Compress_1(v - NTT^-1(s_hat . NTT(u)))), with u and v decoded and decompressed from c.
struct NttDecryptProduct {
  Bytes s_hat, c;
  Rows<uint8_t> m;
  int k;
};

// ---- Z_q[x]/(x^n - 1), the ring of NTRU, for q a power of two up to 2^16. Phi is 1 + x + ... + x^(n-1).
//
// A polynomial is an aligned row of padded(n) values. Padding is ignored in inputs and zero in outputs. Encodings and
// samplers cover coefficients 0 ... n-2. A ternary value is -1, 0 or 1.

constexpr int kMaxCoefficients = 832;

TORCHKEM_INLINE constexpr int padded(int n) { return ceil_div(n, 64) * 64; }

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

// ---- Strings of little-endian fields, of 1 to 16 bits. The values are a padded row, of any length.

// Field i is the low bits of (a[i] + offset) >> shift. bits + shift is at most 16. First, field i of `less`, which has
// up to 8 bits, is subtracted from the highest of those bits + shift. The bytes of `tail` follow the fields.
struct PackBits {
  Polys a;
  Rows<uint8_t> out;
  int count;
  int bits;
  int offset = 0;
  int shift = 0;
  Bytes less, tail;  // either may have no bytes
  int less_bits = 0;

  TORCHKEM_INLINE int less_shift() const { return bits + shift - less_bits; }
};

// With `zero_sum`, one more value follows, which makes them all sum to 0 mod 2^bits.
struct UnpackBits {
  Bytes in;
  Rows<int16_t> out;
  int count;
  int bits;
  bool zero_sum;
};

// out = the fields of SHAKE(seed) from byte `skip` on, for an aligned 32-byte seed and a rate of 136 or 168 bytes. With
// `binomial`, a field's value is the number of ones in its low half less the number in its high half.
struct SampleFields {
  Bytes seed;
  Rows<int16_t> out;
  int bits;
  bool binomial;
  int count;
  int rate;
  int skip;
};

}  // namespace torchkem
