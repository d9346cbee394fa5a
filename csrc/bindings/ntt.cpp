// The stages of ML-KEM and NewHope.
#include "bindings/common/call.h"
#include "core/ntt/jobs.h"
#include "core/ntt/mod12289.h"
#include "core/ntt/mod3329.h"

namespace torchkem::bindings {
namespace {

// A call in the ring with n coefficients: that of FIPS 203 for n = 256, and otherwise one of NewHope's.
class NttCall : public Call {
 public:
  const int n;
  const bool fips = n == mod3329::kN;
  const int poly_bytes = fips ? mod3329::poly_bytes(12) : mod12289::packed_bytes(n);

  NttCall(const std::vector<Tensor>& operands, int64_t n)
      : Call(operands), n(within(n, 256, 1024, "n")), on_cuda_(operands[0].is_cuda()) {
    STD_TORCH_CHECK((n & (n - 1)) == 0, "torchkem: n must be 256, 512 or 1024, got ", n);
  }

  int rank(int64_t k) const { return fips ? within(k, 2, 4, "k") : within(k, 1, 1, "k"); }
  int ciphertext_bytes(int k) const { return fips ? mod3329::ciphertext_bytes(k) : mod12289::ciphertext_bytes(n); }

  template <class Job>
  Tensor run(const Job& job, int length = 3) {
    return fips ? Call::run(job, length) : Call::run(Mod12289<Job>{job, n}, length);
  }

  template <class Job>
  Tensor multiply(const Job& job, bool tensor_core) {
    STD_TORCH_CHECK(fips || !tensor_core, "torchkem: tensor cores serve only n = 256");
    return tensor_core && on_cuda_ ? run_on_cuda(OnTensorCores<Job>{job}, 2) : run(job);
  }

 private:
  bool on_cuda_;
};

Tensor sample_uniform(const Tensor& rho, int64_t k, int64_t bound, int64_t n) {
  NttCall call({rho}, n);
  int rank = call.rank(k);
  return call.run(
      SampleUniform{.rho = call.aligned(rho, 32),
                    .out = call.output<int16_t>(rank * rank * n),
                    .k = rank,
                    .bound = call.fips ? within(bound, 256, 4096, "bound") : within(bound, 4096, 65535, "bound"),
                    .by_k = Divider::by(rank)},
      8);
}

Tensor sample_cbd(const Tensor& seed, int64_t eta, int64_t first, int64_t count, int64_t n) {
  NttCall call({seed}, n);
  int polys = within(count, 1, 16, "count");
  return call.run(SampleCbd{.seed = call.aligned(seed, 32),
                            .out = call.output<int8_t>(polys * n),
                            .eta = call.fips ? within(eta, 2, 3, "eta") : within(eta, 8, 8, "eta"),
                            .first = within(first, 0, 256 - polys, "first"),
                            .count = polys,
                            .by_count = Divider::by(polys)});
}

Tensor fields_below(const Tensor& fields, int64_t bound) {
  NttCall call({fields}, mod3329::kN);
  int k = call.rank(width_of(fields) / call.poly_bytes);
  return call.Call::run(FieldsBelow{.fields = call.aligned(fields, k * call.poly_bytes),
                                    .out = call.output<bool>(1),
                                    .bound = within(bound, 1, 4096, "bound")});
}

// `a` is the matrix or its seed. On tensor cores, one that serves a single row is then never stored.
template <class Job>
Tensor run_product(NttCall& call, const Tensor& a, Job job, bool tensor_core) {
  bool is_seed = call.fips && a.scalar_type() == ScalarType::Byte;
  if (is_seed && tensor_core && a.is_cuda() && a.size(0) == call.rows()) {
    return call.run_on_cuda(OnTensorCores<Job>{job, call.aligned(a, 32)}, 10);
  }
  Tensor matrix = is_seed ? sample_uniform(a, job.k, mod3329::kQ, call.n) : a;
  job.a = call.aligned<int16_t>(matrix, job.k * job.k * call.n);
  return call.multiply(job, tensor_core);
}

std::tuple<Tensor, Tensor> ntt_key_product(const Tensor& a, const Tensor& s, const Tensor& e, int64_t n,
                                           bool tensor_core, const std::optional<Tensor>& tail) {
  NttCall call({a, s, e, tail.value_or(s)}, n);
  STD_TORCH_CHECK(call.fips || !tail, "torchkem: only n = 256 takes a tail");
  int k = call.rank(width_of(s) / n);
  NttKeyProduct job{.s = call.aligned<int8_t>(s, k * n),
                    .e = call.aligned<int8_t>(e, k * n),
                    .tail = tail ? call.input(*tail, 32) : Bytes{},
                    .t_hat = call.output(k * call.poly_bytes + (tail ? 32 : 0)),
                    .s_hat = call.output(k * call.poly_bytes),
                    .k = k};
  run_product(call, a, job, tensor_core);
  return {call.result(0), call.result(1)};
}

Tensor ntt_encrypt_product(const Tensor& a, const Tensor& t_hat, const Tensor& y, const Tensor& e, const Tensor& m,
                           int64_t n, bool tensor_core) {
  NttCall call({a, t_hat, y, e, m}, n);
  int k = call.rank(width_of(y) / n);
  return run_product(call, a,
                     NttEncryptProduct{.t_hat = call.aligned(t_hat, k * call.poly_bytes),
                                       .y = call.aligned<int8_t>(y, k * n),
                                       .e = call.aligned<int8_t>(e, (k + 1) * n),
                                       .m = call.aligned(m, 32),
                                       .out = call.output(call.ciphertext_bytes(k)),
                                       .k = k},
                     tensor_core);
}

Tensor ntt_decrypt_product(const Tensor& s_hat, const Tensor& c, int64_t n, bool tensor_core) {
  NttCall call({s_hat, c}, n);
  int k = call.rank(width_of(s_hat) / call.poly_bytes);
  return call.multiply(NttDecryptProduct{.s_hat = call.aligned(s_hat, k * call.poly_bytes),
                                         .c = call.aligned(c, call.ciphertext_bytes(k)),
                                         .m = call.output(32),
                                         .k = k},
                       tensor_core);
}

void define(Library& library) {
  TORCHKEM_OP(sample_uniform);
  TORCHKEM_OP(sample_cbd);
  TORCHKEM_OP(fields_below);
  TORCHKEM_OP(ntt_key_product);
  TORCHKEM_OP(ntt_encrypt_product);
  TORCHKEM_OP(ntt_decrypt_product);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings
