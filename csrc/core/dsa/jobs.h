// The jobs of ML-DSA, with the names of FIPS 204. See core/common/jobs.h.
//
// `k` names a set of sets.h. All rows are aligned, except a signature's. A transformed polynomial lies in [0, q).
#pragma once

#include "core/common/jobs.h"
#include "core/dsa/sets.h"

namespace torchkem {

using WidePolys = Rows<const int32_t>;

// out = ExpandS(seed) (Algorithm 33): s1 || s2, encoded as in a secret key. Which half-bytes it drops is public.
struct SampleSecrets {
  Bytes seed;
  Rows<uint8_t> out;
  int k;
};

// out = NTT(SampleInBall(digest)) (Algorithm 29). All of it is public.
struct SampleChallenge {
  Bytes digest;  // up to 64 bytes
  Rows<int32_t> out;
  int tau;
};

// out[i] = NTT(x[i]), where x[i] = base + step * the fields of polynomial i, which have 3, 4, 10 or 13 bits.
//
// If `paired`, out[i] = NTT(x[2i] + 2^kPairShift * x[2i + 1]), with zeros for a missing last one. c * s1 and c * s2 are
// at most 11 * 49 in size, whatever a key's bytes, so one product and one inverse transform then give two of them.
struct TransformFields {
  static constexpr int kPairShift = 11;

  Bytes in;
  Rows<int32_t> out;
  int bits, polys, base, step;
  bool paired;
  Divider by_outputs;
};

// With t = NTT^-1(a * NTT(s1)) + s2 and (t1, t0) = Power2Round(t): public_key = pkEncode(rho, t1), and t0 is encoded as
// in a secret key.
struct DsaKeyProduct {
  WidePolys a;
  Bytes secrets, rho;
  Rows<uint8_t> public_key, t0;
  int k;
};

// The loop of ML-DSA.Sign_internal (Algorithm 7, lines 8 to 33), with `seed` as rho''. s1_hat and s2_hat are paired.
//
// The lowest attempt that passes gives the signature. Of each attempt, c and which test ended it are public. A row that
// fails kMostAttempts gets zeros, and false in `done`. Only a malformed key can, and a limit of 821 would be allowed.
struct DsaSign {
  static constexpr int kMostAttempts = 1024;

  WidePolys a, s1_hat, s2_hat, t0_hat;
  Bytes mu, seed;
  Rows<uint8_t> signature;
  Rows<bool> done;
  int k;

  // Where a GPU keeps its attempts: a counter, and the slots of each block. The job wipes what it has used.
  static constexpr int kCounterBytes = 128, kSlotsPerBlock = 32;
  Rows<uint8_t> workspace;

  template <class Set>
  struct alignas(128) Slot {
    int32_t low[Set::k][dsa::kN], c_hat[dsa::kN];
    uint8_t z[Set::l][Set::kMaskBytes], w1[Set::k][Set::kHighBytes], digest[Set::kDigestBytes];
  };
};

// w1 = w1Encode(UseHint(h, NTT^-1(a * NTT(z) + c_hat * t1_hat))), for the z and h of a signature (Algorithm 8, lines 9
// and 10). well_formed = whether z is small enough and h is encoded as HintBitPack would. All of it is public. Each
// byte of the signature is used as it was read once, so it does no harm if it changes meanwhile.
struct DsaRecover {
  WidePolys a, t1_hat, c_hat;
  Bytes signature;
  Rows<uint8_t> w1;
  Rows<bool> well_formed;
  int k;
};

}  // namespace torchkem
