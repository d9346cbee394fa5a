// NewHope's products, each fused with the transforms, rounding and packing around it.
//
// Bounds   A lane holds 8q/3. The largest sum is a transform, below 23q/12, plus a product, below 11q/16.
// Secrets  All but a and t_hat. Branches and addresses depend only on n.
#include "core/ntt/mod12289.h"
#include "core/ntt/jobs.h"
#include "cpu/ntt/gang_transform.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace mod12289;
using F = ntt::Field<kQ>;

template <int N>
struct Reversed {
  uint16_t of[N] = {};
  constexpr Reversed() {
    for (int i = 0; i < N; ++i) of[i] = reverse_bits(i, log2_of(N));
  }
};

template <int N>
constexpr Reversed<N> kReversed;

template <int N>
struct Work : ntt::Codec<N> {
  U16 s_hat[N], sum[N], term[N];

  // out = Fwd(that polynomial of the noise). It overwrites term.
  void fwd(const Gang& gang, const Rows<const int8_t>& noise, int index, U16* out) {
    this->read_noise(gang, noise, index, out);
    for (int c = 0; c < N; ++c) term[c] = out[kReversed<N>.of[c]];
    ntt::forward<Transform<N>>(term);
    for (int c = 0; c < N; ++c) out[c] = term[kReversed<N>.of[c]];
  }

  // s_hat = R * Fwd(s), below 3q/4 in size, and out = pack14(a * Fwd(s) + Fwd(e)).
  void noisy_product(const Gang& gang, const Polys& a, const Rows<const int8_t>& s, const Rows<const int8_t>& e,
                     const Rows<uint8_t>& out) {
    fwd(gang, s, 0, s_hat);
    fwd(gang, e, 0, sum);
    gang.read(a, 0, 2 * N, term);
    for (int c = 0; c < N; ++c) {
      U16 a_hat = term[c] - high_unsigned(term[c], splat((1 << 16) / kQ)) * splat(kQ);  // below 2^14
      s_hat[c] = F::times<F::kR>(s_hat[c]);
      sum[c] = F::scale<1>(F::multiply(a_hat, s_hat[c]) + sum[c]);
    }
    this->encode(gang, out, 0, kFieldBits, sum);
  }

  // sum = N * Inv(s_hat * the packed polynomial / R).
  void inv_of_product(const Gang& gang, const Bytes& packed) {
    this->decode(gang, packed, 0, kFieldBits, term);
    for (int c = 0; c < N; ++c) sum[kReversed<N>.of[c]] = F::multiply(s_hat[c], term[c]);
    ntt::inverse_unscaled<Transform<N>>(sum);
  }
};

template <int N>
void product(const NttKeyProduct& job, const Gang& gang, Work<N>& work) {
  constexpr int kInverseOfR = power_mod(F::kR, kQ - 2, kQ);
  work.noisy_product(gang, job.a, job.s, job.e, job.t_hat);
  for (U16& s : work.s_hat) s = F::scale<kInverseOfR>(s);
  work.encode(gang, job.s_hat, 0, kFieldBits, work.s_hat);
}

template <int N>
void product(const NttEncryptProduct& job, const Gang& gang, Work<N>& work) {
  work.noisy_product(gang, job.a, job.y, job.e, job.out);
  work.inv_of_product(gang, job.t_hat);
  work.read_noise(gang, job.e, 1, work.term);
  work.add_message(gang, job.m, kHalfQ, work.term);
  for (int c = 0; c < N; ++c) {
    U16 v = F::scale<1>(F::times<Transform<N>::kScale>(work.sum[c]) + work.term[c]);
    work.sum[c] = F::compress<kCompressedBits>(v);
  }
  work.encode(gang, job.out, packed_bytes(N), kCompressedBits, work.sum);
}

template <int N>
void product(const NttDecryptProduct& job, const Gang& gang, Work<N>& work) {
  constexpr int kUndoScaling = Transform<N>::kScale * F::kR % kQ;
  work.decode(gang, job.s_hat, 0, kFieldBits, work.s_hat);
  work.inv_of_product(gang, job.c);
  work.decode(gang, job.c, packed_bytes(N), kCompressedBits, work.term);
  for (int bit = 0; bit < kMessageBits; ++bit) {
    U16 distance{};
    for (int c = bit; c < N; c += kMessageBits) {
      U16 y = F::scale<1>(F::times<kUndoScaling>(work.sum[c]) - F::decompress<kCompressedBits>(work.term[c]));
      U16 offset = y - splat(kHalfQ), negative = negative_mask(offset);
      distance += (offset ^ negative) - negative;
    }
    work.sum[bit] = (distance - splat(threshold(N))) >> 15;
  }
  work.encode(gang, job.m, 0, 1, work.sum, kMessageBits);
}

template <int N, class Job>
void run_length(const Job& job, Range rows) {
  Scratch<Work<N>> work(1);
  for_each_gang(rows, [&](const Gang& gang) { product(job, gang, *work); });
}

template <class Job>
void run_any_length(const Mod12289<Job>& job, Range rows) {
  (job.n == 512 ? run_length<512, Job> : run_length<1024, Job>)(job, rows);
}

}  // namespace

template <>
void run(const Mod12289<NttKeyProduct>& job, Range rows) {
  run_any_length(job, rows);
}

template <>
void run(const Mod12289<NttEncryptProduct>& job, Range rows) {
  run_any_length(job, rows);
}

template <>
void run(const Mod12289<NttDecryptProduct>& job, Range rows) {
  run_any_length(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
