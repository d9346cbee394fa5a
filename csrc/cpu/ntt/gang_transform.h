// Number-theoretic transforms on a gang, for NewHope.
#pragma once

#include "cpu/common/gang.h"
#include "cpu/ntt/field.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::ntt {

template <class Ntt>
struct Zetas {
  int16_t of[Ntt::kLeaves] = {};
  constexpr Zetas() {
    for (int i = 0; i < Ntt::kLeaves; ++i) of[i] = Field<Ntt::kQ>::factor(Ntt::zeta(i));
  }
};

template <class Ntt>
constexpr Zetas<Ntt> kZetas;

// Every layer gives values below 23q/12 in size.
template <class Ntt>
inline void forward(U16* x) {
  using F = Field<Ntt::kQ>;
  for (int nodes = 1, half = Ntt::kN / 2; nodes < Ntt::kLeaves; nodes *= 2, half /= 2) {
    for (int node = 0; node < nodes; ++node) {
      U16 w = splat(kZetas<Ntt>.of[nodes + node]);
      for (U16 *low = x + 2 * half * node, *end = low + half; low < end; ++low) {
        U16 product = F::multiply(low[half], w), kept = F::reduce(*low);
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
