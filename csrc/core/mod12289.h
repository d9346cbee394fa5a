// NewHope's rings, Z_12289[x]/(x^n + 1) for n = 512 or 1024: their constants, noise distribution and jobs.
//
// NewHope's transform Fwd is the NTT with the bits of each index reversed before and after it. Inv reverses them only
// before the inverse NTT, so the two are not inverses.
#pragma once

#include "core/jobs.h"
#include "core/ntt.h"

namespace torchkem {

// One of the jobs on the ring of FIPS 203, with k = 1, in one of these rings instead. Fields have 14 bits and may be
// unreduced, and a is any uint16.
//   SampleUniform      out = Uniform(rho), unreduced
//   SampleCbd          out[i] = Noise(seed, first + i), for eta = 8
//   NttKeyProduct      s_hat = pack14(Fwd(s)) and t_hat = pack14(a * Fwd(s) + Fwd(e))
//   NttEncryptProduct  out = pack14(a * Fwd(y) + Fwd(e[0])) || Compress(Inv(t_hat * Fwd(y)) + e[1] + Encode(m))
//   NttDecryptProduct  m = Decode(Inv(s_hat * u_hat) - v), with u_hat and v unpacked and decompressed from c
template <class Job>
struct Mod12289 : Job {
  int n;
};

namespace mod12289 {

constexpr int kQ = 12289;
constexpr int kHalfQ = 6144;
constexpr int kEta = 8;
constexpr int kFieldBits = 14, kCompressedBits = 3;
constexpr int kMessageBits = 256;

template <int N>
using Transform = Ntt<kQ, N, log2_of(N), N == 512 ? 10968 : 7>;

TORCHKEM_INLINE constexpr int packed_bytes(int n) { return n / 8 * kFieldBits; }
TORCHKEM_INLINE constexpr int ciphertext_bytes(int n) { return n / 8 * (kFieldBits + kCompressedBits); }

// A message bit is 1 if the distances of its coefficients from q/2 add up to less than this.
TORCHKEM_INLINE constexpr int threshold(int n) { return n == 512 ? kHalfQ : kQ; }

// Two noise coefficients as int8, in bytes 0 and 2: the ones in each of those bytes, less the ones in the next.
TORCHKEM_INLINE uint32_t cbd2(uint32_t bits) {
  bits ^= 0xff00ff00;  // count those bytes' zeros instead, and take 8 away at the end
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
  return bits + (bits >> 8) + (256 - kEta) * 0x00010001;
}

}  // namespace mod12289
}  // namespace torchkem
