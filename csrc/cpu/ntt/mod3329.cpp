// The matrix-vector products of FIPS 203, each fused with the transforms, rounding and packing around it.
//
// Secrets  All but the matrix and t_hat. Branches and addresses depend only on k.
#include "core/ntt/mod3329.h"
#include "core/ntt/jobs.h"
#include "cpu/ntt/transform.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace mod3329;
using F = ntt::Field<kQ>;

constexpr int kUndoScaling = Transform::kScale * F::kR % kQ;  // of a product and an unscaled inverse

// sum += MultiplyNTTs(a, b) / R (Algorithm 11). With a below 4096 and |b| below 7q a term is below q, and sums that
// start below 7q/6 end there.
inline void multiply_add(const U16* a, const U16* b, U16* sum) {
  for (int i = 0; i < kN; i += 2) {
    // Neighbouring pairs are reduced by x^2 - zeta and x^2 + zeta.
    int zeta = ntt::kZetas<Transform>.of[64 + i / 4];
    U16 wrapped = F::multiply(F::multiply(a[i + 1], b[i + 1]), splat(i % 4 ? -zeta : zeta));
    sum[i] = F::reduce(sum[i] + F::multiply(a[i], b[i]) + wrapped);
    sum[i + 1] = F::reduce(sum[i + 1] + F::multiply(a[i], b[i + 1]) + F::multiply(a[i + 1], b[i]));
  }
}

// The transformed vector that every product uses, and the polynomials in passing.
template <int K>
struct Work : ntt::Codec<kN> {
  U16 vector[K][kN], sum[kN], term[kN];

  void transform_noise(const Gang& gang, const Rows<const int8_t>& noise) {
    for (int j = 0; j < K; ++j) read_noise(gang, noise, j, vector[j]), ntt::forward<Transform>(vector[j]);
  }

  // sum = the vector times the K matrix entries from `first` on, `step` apart, over R.
  void dot_matrix(const Gang& gang, const Polys& a, int first, int step) {
    std::memset(sum, 0, sizeof sum);
    for (int j = 0; j < K; ++j) {
      gang.read(a, (first + j * step) * 2 * kN, 2 * kN, term);
      multiply_add(term, vector[j], sum);
    }
  }

  // sum = the vector times an encoded one, over R.
  void dot_encoded(const Gang& gang, const Bytes& encoded) {
    std::memset(sum, 0, sizeof sum);
    for (int j = 0; j < K; ++j) {
      decode(gang, encoded, j * poly_bytes(12), 12, term);
      multiply_add(term, vector[j], sum);
    }
  }

  // sum = Compress_D(NTT^-1(sum * R) + term), for a term of up to q in size.
  template <int D>
  void finish(bool negate) {
    ntt::inverse_unscaled<Transform>(sum);
    U16 undo = splat(negate ? -F::factor(kUndoScaling) : F::factor(kUndoScaling));
    for (int i = 0; i < kN; ++i) sum[i] = F::compress<D>(F::scale<1>(F::multiply(sum[i], undo) + term[i]));
  }
};

template <int K>
void product(const NttKeyProduct& job, const Gang& gang, Work<K>& work) {
  work.transform_noise(gang, job.s);
  for (int i = 0; i < K; ++i) {
    for (int c = 0; c < kN; ++c) work.term[c] = F::scale<1>(work.vector[i][c]);
    work.encode(gang, job.s_hat, i * poly_bytes(12), 12, work.term);

    work.dot_matrix(gang, job.a, i * K, 1);
    work.read_noise(gang, job.e, i, work.term);
    ntt::forward<Transform>(work.term);
    for (int c = 0; c < kN; ++c) work.sum[c] = F::scale<1>(F::scale<F::kR>(work.sum[c]) + work.term[c]);
    work.encode(gang, job.t_hat, i * poly_bytes(12), 12, work.sum);
  }
}

template <int K>
void product(const NttEncryptProduct& job, const Gang& gang, Work<K>& work) {
  work.transform_noise(gang, job.y);
  for (int i = 0; i < K; ++i) {
    work.dot_matrix(gang, job.a, i, K);
    work.read_noise(gang, job.e, i, work.term);
    work.template finish<du(K)>(false);
    work.encode(gang, job.out, i * poly_bytes(du(K)), du(K), work.sum);
  }

  work.dot_encoded(gang, job.t_hat);
  work.read_noise(gang, job.e, K, work.term);
  work.add_message(gang, job.m, kHalfQ, work.term);
  work.template finish<dv(K)>(false);
  work.encode(gang, job.out, K * poly_bytes(du(K)), dv(K), work.sum);
}

template <int K>
void product(const NttDecryptProduct& job, const Gang& gang, Work<K>& work) {
  for (int j = 0; j < K; ++j) {
    work.decode(gang, job.c, j * poly_bytes(du(K)), du(K), work.vector[j]);
    for (U16& u : work.vector[j]) u = F::decompress<du(K)>(u);
    ntt::forward<Transform>(work.vector[j]);
  }
  work.dot_encoded(gang, job.s_hat);
  work.decode(gang, job.c, K * poly_bytes(du(K)), dv(K), work.term);
  for (U16& v : work.term) v = F::decompress<dv(K)>(v);
  work.template finish<1>(true);
  work.encode(gang, job.m, 0, 1, work.sum);
}

template <int K, class Job>
void run_rank(const Job& job, Range rows) {
  Scratch<Work<K>> work(1);
  for_each_gang(rows, [&](const Gang& gang) { product(job, gang, *work); });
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
