// Number-theoretic transforms on a gang, in signed 16-bit lanes. R is 2^16.
#pragma once

#include "core/ntt/constants.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::ntt {

// Arithmetic mod q = 3329 or 12289.
template <int Q>
struct Field {
  static constexpr int kR = (1 << 16) % Q;
  static constexpr int kInverseOfQ = power_mod(Q, (1 << 14) - 1, 1 << 16);  // mod R

  // a * b / R mod q (Montgomery), at most q/2 + |a * b| / R in size.
  static TORCHKEM_INLINE U16 multiply(U16 a, U16 b) {
    return high_signed(a, b) - high_signed(a * (b * splat(kInverseOfQ)), splat(Q));
  }

  // The centred constant by which multiply() multiplies by w. Products with it are below 3q/4 in size.
  static TORCHKEM_INLINE constexpr int factor(int w) { return (w * kR + Q / 2) % Q - Q / 2; }

  template <int W>
  static TORCHKEM_INLINE U16 times(U16 x) {
    constexpr int kFactor = factor(W);
    return multiply(x, splat(kFactor));
  }

  // x * w mod q, in [0, q).
  template <int W>
  static TORCHKEM_INLINE U16 scale(U16 x) {
    x = times<W>(x);
    return x + (negative_mask(x) & splat(Q));
  }

  // A value congruent to x, in (-q/6, 7q/6).
  static TORCHKEM_INLINE U16 reduce(U16 x) { return x - high_signed(x, splat(((1 << 16) + Q / 2) / Q)) * splat(Q); }

  // round(2^D * x / q), for x in [0, q). The estimate is short by at most 2.
  template <int D>
  static TORCHKEM_INLINE U16 compress(U16 x) {
    constexpr int kBits = log2_of(Q);
    U16 estimate = high_unsigned(x << (16 - kBits), splat((1 << (kBits + D)) / Q));
    U16 rest = (x << D) + splat(Q / 2) - estimate * splat(Q);
    return estimate - negative_mask(splat(Q - 1) - rest) - negative_mask(splat(2 * Q - 1) - rest);
  }

  template <int D>
  static TORCHKEM_INLINE U16 decompress(U16 y) {
    return (high_unsigned(y << (16 - D), splat(2 * Q)) + 1) >> 1;
  }
};

template <class Ntt>
struct Zetas {
  int16_t of[Ntt::kLeaves] = {};
  constexpr Zetas() {
    for (int i = 0; i < Ntt::kLeaves; ++i) of[i] = Field<Ntt::kQ>::factor(Ntt::zeta(i));
  }
};

template <class Ntt>
constexpr Zetas<Ntt> kZetas;

// Inputs are up to q in size, and each layer adds 3q/4. If that would not fit, each gives values below 23q/12 instead.
template <class Ntt>
inline void forward(U16* x) {
  using F = Field<Ntt::kQ>;
  constexpr bool kFits = Ntt::kQ * (4 + 3 * Ntt::kLayers) / 4 <= INT16_MAX;
  for (int nodes = 1, half = Ntt::kN / 2; nodes < Ntt::kLeaves; nodes *= 2, half /= 2) {
    for (int node = 0; node < nodes; ++node) {
      U16 w = splat(kZetas<Ntt>.of[nodes + node]);
      for (U16 *low = x + 2 * half * node, *end = low + half; low < end; ++low) {
        U16 product = F::multiply(low[half], w), kept = kFits ? *low : F::reduce(*low);
        low[half] = kept - product;
        *low = kept + product;
      }
    }
  }
}

// The inverse, times 2 for each layer. Every layer takes and gives values below 7q/6 in size.
template <class Ntt>
inline void inverse_unscaled(U16* x) {
  using F = Field<Ntt::kQ>;
  for (int nodes = Ntt::kLeaves / 2, half = Ntt::kN / Ntt::kLeaves; nodes > 0; nodes /= 2, half *= 2) {
    for (int node = 0; node < nodes; ++node) {
      U16 w = splat(kZetas<Ntt>.of[2 * nodes - 1 - node]);
      for (U16 *low = x + 2 * half * node, *end = low + half; low < end; ++low) {
        U16 a = *low, b = low[half];
        *low = F::reduce(a + b);
        low[half] = F::multiply(b - a, w);
      }
    }
  }
}

// Moves polynomials of N coefficients between a gang's rows and its vectors.
template <int N>
struct Codec {
  U16 words[N];

  void read_noise(const Gang& gang, const Rows<const int8_t>& noise, int index, U16* out) {
    gang.read(noise, index * N, N, words);
    for (int i = 0; i < N / 2; ++i) out[2 * i] = low_byte_signed(words[i]), out[2 * i + 1] = shift_signed(words[i], 8);
  }

  // Adds `one` to each coefficient whose bit of the 256-bit message is set. The bits repeat in a longer polynomial.
  void add_message(const Gang& gang, const Bytes& message, int one, U16* poly) {
    gang.read(message, 0, 32, words);
    for (int c = 0; c < N; ++c) poly[c] += (words[c / 16 % 16] >> c % 16 & 1) * splat(one);
  }

  void decode(const Gang& gang, const Bytes& in, int offset, int bits, U16* out) {
    gang.read(in, offset, N / 8 * bits, words);
    unpack_fields(words, N, bits, out);
  }

  void encode(const Gang& gang, const Rows<uint8_t>& out, int offset, int bits, const U16* poly, int count = N) {
    pack_fields(poly, count, bits, words);
    gang.write(out, offset, count / 8 * bits, words);
  }
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::ntt
