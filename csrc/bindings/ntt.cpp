// The stages of ML-KEM and NewHope, and ML-DSA's matrix.
#include "bindings/common/call.h"
#include "core/ntt/jobs.h"
#include "core/ntt/mod12289.h"
#include "core/ntt/mod3329.h"
#include "core/ntt/mod8380417.h"

namespace torchkem::bindings::ntt_ops {
namespace {

// A call in Z_q[x]/(x^n + 1), which is the ring of FIPS 203 or one of NewHope's.
class NttCall : public Call {
 public:
  const int n;
  const bool fips;
  const int poly_bytes = fips ? mod3329::poly_bytes(12) : mod12289::packed_bytes(n);

  NttCall(const std::vector<Tensor>& operands, int64_t n, int64_t q)
      : Call(operands), n(within(n, 256, 1024, "n")), fips(q == mod3329::kQ), on_cuda_(operands[0].is_cuda()) {
    STD_TORCH_CHECK(fips ? n == mod3329::kN : q == mod12289::kQ && (n == 512 || n == 1024),
                    "torchkem: this op has no ring with n = ", n, " and q = ", q);
  }

  int rank(int64_t k) const { return fips ? within(k, 2, 4, "k") : within(k, 1, 1, "k"); }
  int ciphertext_bytes(int k) const { return fips ? mod3329::ciphertext_bytes(k) : mod12289::ciphertext_bytes(n); }

  template <class Job>
  Tensor run(const Job& job, int length = 3) {
    return fips ? Call::run(job, length) : Call::run(Mod12289<Job>{job, n}, length);
  }

  template <class Job>
  Tensor multiply(const Job& job, bool tensor_core) {
    STD_TORCH_CHECK(fips || !tensor_core, "torchkem: tensor cores serve only q = 3329");
    return tensor_core && on_cuda_ ? run_on_cuda(OnTensorCores<Job>{job}, 2) : run(job);
  }

 private:
  bool on_cuda_;
};

template <class Value>
SampleMatrix<Value> matrix_job(Call& call, const Tensor& rho, int k, int columns, int n, int bound) {
  return {.rho = call.aligned(rho, 32),
          .out = call.output<Value>(k * columns * n),
          .k = k,
          .columns = columns,
          .bound = bound,
          .by_columns = Divider::by(columns),
          .by_entries = Divider::by(k * columns)};
}

Tensor sample_uniform(const Tensor& rho, int64_t k, int64_t bound, int64_t n, int64_t q,
                      std::optional<int64_t> columns) {
  if (q == mod8380417::kQ && n == mod8380417::kN) {
    Call call({rho});
    return call.run(matrix_job<int32_t>(call, rho, within(k, 1, 8, "k"), within(columns.value_or(k), 1, 8, "columns"),
                                        n, within(bound, 1 << 19, mod8380417::kCandidateMask, "bound")),
                    8);
  }
  NttCall call({rho}, n, q);
  int limit = call.fips ? within(bound, 256, 4096, "bound") : within(bound, 4096, 65535, "bound");
  return call.run(matrix_job<int16_t>(call, rho, call.rank(k), within(columns.value_or(k), k, k, "columns"), n, limit),
                  8);
}

Tensor sample_cbd(const Tensor& seed, int64_t eta, int64_t first, int64_t count, int64_t n, int64_t q) {
  NttCall call({seed}, n, q);
  int polys = within(count, 1, 16, "count");
  return call.run(SampleCbd{.seed = call.aligned(seed, 32),
                            .out = call.output<int8_t>(polys * n),
                            .eta = call.fips ? within(eta, 2, 3, "eta") : within(eta, 8, 8, "eta"),
                            .first = within(first, 0, 256 - polys, "first"),
                            .count = polys,
                            .by_count = Divider::by(polys)});
}

Tensor fields_below(const Tensor& fields, int64_t bound) {
  NttCall call({fields}, mod3329::kN, mod3329::kQ);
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
  Tensor matrix = is_seed ? sample_uniform(a, job.k, mod3329::kQ, call.n, mod3329::kQ, job.k) : a;
  job.a = call.aligned<int16_t>(matrix, job.k * job.k * call.n);
  return call.multiply(job, tensor_core);
}

std::tuple<Tensor, Tensor> ntt_key_product(const Tensor& a, const Tensor& s, const Tensor& e, int64_t n, int64_t q,
                                           bool tensor_core, const std::optional<Tensor>& tail) {
  NttCall call({a, s, e, tail.value_or(s)}, n, q);
  STD_TORCH_CHECK(call.fips || !tail, "torchkem: only q = 3329 takes a tail");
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
                           int64_t n, int64_t q, bool tensor_core) {
  NttCall call({a, t_hat, y, e, m}, n, q);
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

Tensor ntt_decrypt_product(const Tensor& s_hat, const Tensor& c, int64_t n, int64_t q, bool tensor_core) {
  NttCall call({s_hat, c}, n, q);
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

}  // namespace torchkem::bindings::ntt_ops
