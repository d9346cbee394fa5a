// The jobs of ML-KEM and NewHope, and ML-DSA's matrix. See core/common/jobs.h.
//
// The ring is Z_3329[x]/(x^256 + 1), as in FIPS 203. All rows are aligned, and k is 2, 3 or 4.
#pragma once

#include "core/common/jobs.h"

namespace torchkem {

// out[i][j] = SampleNTT(rho || j || i), keeping candidates below `bound`. All of it is public.
// With 32-bit values it is RejNTTPoly of FIPS 204 instead, in the ring of mod8380417.h, and the matrix has any shape.
template <class Value>
struct SampleMatrix {
  Bytes rho;
  Rows<Value> out;  // k lines of polynomials
  int k, columns;
  int bound;
  Divider by_columns, by_entries;
};
using SampleUniform = SampleMatrix<int16_t>;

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

// s_hat = ByteEncode_12(NTT(s)) and t_hat = ByteEncode_12(a * NTT(s) + NTT(e)) || tail. a lies in [0, 4096).
struct NttKeyProduct {
  Polys a;
  Rows<const int8_t> s, e;
  Bytes tail;  // 32 bytes, or none
  Rows<uint8_t> t_hat, s_hat;
  int k;

  TORCHKEM_INLINE void copy_tail(int64_t row, int first, int step) const {
    for (int i = first; i < tail.width; i += step) t_hat[row][t_hat.width - tail.width + i] = tail[row][i];
  }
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

// One of the products above, for CUDA's tensor cores. Given `rho`, it does not read `a`, but samples it as
// SampleUniform would with the bound q.
template <class Job>
struct OnTensorCores : Job {
  Bytes rho;
};

// One of the jobs above, with k = 1, in one of the rings of mod12289.h instead. Fields have 14 bits and may be
// unreduced, a is any uint16, and there is no tail.
//   SampleUniform      out = Uniform(rho), unreduced
//   SampleCbd          out[i] = Noise(seed, first + i), for eta = 8
//   NttKeyProduct      s_hat = pack14(Fwd(s)) and t_hat = pack14(a * Fwd(s) + Fwd(e))
//   NttEncryptProduct  out = pack14(a * Fwd(y) + Fwd(e[0])) || Compress(Inv(t_hat * Fwd(y)) + e[1] + Encode(m))
//   NttDecryptProduct  m = Decode(Inv(s_hat * u_hat) - v), with u_hat and v unpacked and decompressed from c
template <class Job>
struct Mod12289 : Job {
  int n;
};

}  // namespace torchkem
