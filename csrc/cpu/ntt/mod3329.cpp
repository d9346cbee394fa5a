// The matrix-vector products of FIPS 203, each fused with the transforms, rounding and packing around it.
//
// Layout   A row at a time, with neighbouring coefficients in neighbouring lanes.
// Bounds   A lane holds over 9q. The largest sum here is a transform, below 7q, plus a product, below q.
// Secrets  All but the matrix and t_hat. Branches and addresses depend only on k.
#include "core/ntt/mod3329.h"
#include "core/ntt/jobs.h"
#include "cpu/ntt/row_transform.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace mod3329;
using namespace ntt;

void widen(const int8_t* __restrict noise, U16* __restrict out) {
  for (int c = 0; c < kN; ++c) reinterpret_cast<int16_t*>(out)[c] = noise[c];
}

// The transformed vector that every product uses, and the polynomials in passing.
template <int K>
struct Work {
  Poly straight[K], crossed[K], decoded[K], x, x_hat, term;

  void transform_noise(const int8_t* noise) { widen(noise, x), forward(x, x_hat); }

  // Entry j of the vector becomes W * x_hat, where W can make up for an unscaled inverse. A pair (b0, b1) is kept as
  // (b0, gamma * b1) and (b1, b0), times R, so that each result of BaseCaseMultiply is a dot product with (a0, a1).
  template <int W>
  void set_entry(int j) {
    for (int i = 0; i < kPolyVectors; ++i) {
      U32 pairs = (U32)F::times<W * F::kR % kQ>(x_hat[i]);
      straight[j][i] = kRoots.wrap.times(i, (U16)pairs);
      crossed[j][i] = (U16)(pairs << 16 | pairs >> 16);
    }
  }

  // term = the sum of MultiplyNTTs (Algorithm 11) of each entry and a polynomial of `a`, where they are `step` apart.
  // A coefficient sums at most 8 products below 4096 * 3q/4 in size, so it is below q/2 + 3q/8 after its division by R.
  void dot(const int16_t* a, int step) {
    for (int i = 0; i < kPolyVectors; ++i) {
      U32 even{}, odd{};
      TORCHKEM_UNROLL
      for (int j = 0; j < K; ++j) {
        U16 factor = vector_at(a + j * step * kN, i);
        even += dot_pairs(straight[j][i], factor), odd += dot_pairs(crossed[j][i], factor);
      }
      term[i] = F::over_r((U16)((even & 0xffff) | odd << 16), (U16)(even >> 16 | (odd & 0xffff0000)));
    }
  }

  void dot_encoded(const uint8_t* a) {
    for (int j = 0; j < K; ++j) byte_decode<12>(a + j * poly_bytes(12), decoded[j]);
    dot(reinterpret_cast<const int16_t*>(decoded), 1);
  }

  // out = ByteEncode_D(Compress_D(x + term)).
  template <int D>
  void compress_sum(uint8_t* out) {
    for (int i = 0; i < kPolyVectors; ++i) x[i] = F::compress<D>(F::scale<1>(x[i] + term[i]));
    byte_encode<D>(x, out);
  }
};

template <int K>
void product(const NttKeyProduct& job, int64_t row, Work<K>& work) {
  for (int j = 0; j < K; ++j) {
    work.transform_noise(job.s[row] + j * kN);
    work.template set_entry<1>(j);
    for (U16& s : work.x_hat) s = F::scale<1>(s);
    byte_encode<12>(work.x_hat, job.s_hat[row] + j * poly_bytes(12));
  }
  for (int line = 0; line < K; ++line) {
    work.transform_noise(job.e[row] + line * kN);
    work.dot(job.a[row] + line * K * kN, 1);
    for (int i = 0; i < kPolyVectors; ++i) work.x_hat[i] = F::scale<1>(work.x_hat[i] + work.term[i]);
    byte_encode<12>(work.x_hat, job.t_hat[row] + line * poly_bytes(12));
  }
  job.copy_tail(row, 0, 1);
}

template <int K>
void product(const NttEncryptProduct& job, int64_t row, Work<K>& work) {
  for (int j = 0; j < K; ++j) work.transform_noise(job.y[row] + j * kN), work.template set_entry<Transform::kScale>(j);
  for (int j = 0; j < K; ++j) {
    work.dot(job.a[row] + j * kN, K);
    inverse_unscaled(work.term, work.x);
    widen(job.e[row] + j * kN, work.term);
    work.template compress_sum<du(K)>(job.out[row] + j * poly_bytes(du(K)));
  }

  work.dot_encoded(job.t_hat[row]);
  inverse_unscaled(work.term, work.x);
  byte_decode<1>(job.m[row], work.term);
  for (int i = 0; i < kPolyVectors; ++i) work.x[i] += work.term[i] * splat(kHalfQ);
  widen(job.e[row] + K * kN, work.term);
  work.template compress_sum<dv(K)>(job.out[row] + K * poly_bytes(du(K)));
}

template <int K>
void product(const NttDecryptProduct& job, int64_t row, Work<K>& work) {
  for (int j = 0; j < K; ++j) {
    byte_decode<du(K)>(job.c[row] + j * poly_bytes(du(K)), work.x);
    for (U16& u : work.x) u = F::decompress<du(K)>(u);
    forward(work.x, work.x_hat);
    work.template set_entry<kQ - Transform::kScale>(j);  // the product is subtracted
  }
  work.dot_encoded(job.s_hat[row]);
  inverse_unscaled(work.term, work.x);
  byte_decode<dv(K)>(job.c[row] + K * poly_bytes(du(K)), work.term);
  for (U16& v : work.term) v = F::decompress<dv(K)>(v);
  work.template compress_sum<1>(job.m[row]);
}

template <int K, class Job>
void run_rank(const Job& job, Range rows) {
  Scratch<Work<K>> work(1);
  for (int64_t row = rows.begin; row < rows.end; ++row) product(job, row, *work);
}

template <class Job>
void run_any_rank(const Job& job, Range rows) {
  (job.k == 2 ? run_rank<2, Job> : job.k == 3 ? run_rank<3, Job> : run_rank<4, Job>)(job, rows);
}

}  // namespace

template <>
void run(const NttKeyProduct& job, Range rows) {
  run_any_rank(job, rows);
}

template <>
void run(const NttEncryptProduct& job, Range rows) {
  run_any_rank(job, rows);
}

template <>
void run(const NttDecryptProduct& job, Range rows) {
  run_any_rank(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
