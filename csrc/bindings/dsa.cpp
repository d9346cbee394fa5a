// The stages of ML-DSA.
#include "bindings/common/call.h"
#include "core/dsa/jobs.h"

namespace torchkem::bindings::dsa_ops {
namespace {

using namespace dsa;

// Returns f(the set).
template <class F>
auto in_set(int64_t k, F f) {
  STD_TORCH_CHECK(k == 4 || k == 6 || k == 8, "torchkem: k must be 4, 6 or 8, got ", k);
  return with_set(k, f);
}

WidePolys polys(Call& call, const Tensor& tensor, int count) { return call.aligned<int32_t>(tensor, count * kN); }

Tensor sample_secrets(const Tensor& seed, int64_t k) {
  Call call({seed});
  return in_set(k, [&]<class Set>(Set) {
    return call.run(
        SampleSecrets{call.aligned(seed, kSeedBytes), call.output((Set::l + Set::k) * Set::kSmallBytes), Set::k}, 5);
  });
}

Tensor sample_challenge(const Tensor& digest, int64_t tau) {
  Call call({digest});
  return call.run(SampleChallenge{call.aligned(digest, multiple_of(16, width_of(digest), 64, "a digest's length")),
                                  call.output<int32_t>(kN), within(tau, 1, kN, "tau")},
                  5);
}

Tensor transform_fields(const Tensor& fields, int64_t bits, int64_t base, int64_t step, bool paired) {
  Call call({fields});
  STD_TORCH_CHECK(bits == 3 || bits == 4 || bits == 10 || bits == 13, "torchkem: no such fields, of ", bits, " bits");
  int count = within(width_of(fields) / poly_bytes(bits), 1, 8, "the number of polynomials");
  int outputs = paired ? ceil_div(count, 2) : count, most = paired ? 1 << 11 : 1 << 23;
  return call.run(TransformFields{.in = call.aligned(fields, count * poly_bytes(bits)),
                                  .out = call.output<int32_t>(outputs * kN),
                                  .bits = static_cast<int>(bits),
                                  .polys = count,
                                  .base = within(base, -most, most, "base"),
                                  .step = within(step, -most >> bits, most >> bits, "step"),
                                  .paired = paired,
                                  .by_outputs = Divider::by(outputs)},
                  2);
}

std::tuple<Tensor, Tensor> dsa_key_product(const Tensor& a, const Tensor& secrets, const Tensor& rho, int64_t k) {
  Call call({a, secrets, rho});
  in_set(k, [&]<class Set>(Set) {
    call.launch(DsaKeyProduct{.a = polys(call, a, Set::k * Set::l),
                              .secrets = call.aligned(secrets, (Set::l + Set::k) * Set::kSmallBytes),
                              .rho = call.aligned(rho, kRhoBytes),
                              .public_key = call.output(kRhoBytes + Set::k * poly_bytes(kT1Bits)),
                              .t0 = call.output(Set::k * poly_bytes(kDroppedBits)),
                              .k = Set::k},
                3);
  });
  return {call.result(0), call.result(1)};
}

std::tuple<Tensor, Tensor> dsa_sign_loop(const Tensor& a, const Tensor& s1_hat, const Tensor& s2_hat,
                                         const Tensor& t0_hat, const Tensor& mu, const Tensor& seed, int64_t k) {
  Call call({a, s1_hat, s2_hat, t0_hat, mu, seed});
  STD_TORCH_CHECK(call.rows() == 0 || seed.size(0) == call.rows(), "torchkem: each signature needs a seed of its own");
  in_set(k, [&]<class Set>(Set) {
    // Any number of blocks is right, so a replay may have more rows. This many fill a GPU of 170 multiprocessors.
    int64_t blocks = a.is_cuda() ? std::min<int64_t>(call.rows(), 4096 / Set::k) : 0;
    int64_t bytes = DsaSign::kCounterBytes + blocks * DsaSign::kSlotsPerBlock * sizeof(DsaSign::Slot<Set>);
    call.launch(DsaSign{.a = polys(call, a, Set::k * Set::l),
                        .s1_hat = polys(call, s1_hat, ceil_div(Set::l, 2)),
                        .s2_hat = polys(call, s2_hat, Set::k / 2),
                        .t0_hat = polys(call, t0_hat, Set::k),
                        .mu = call.aligned(mu, kMuBytes),
                        .seed = call.aligned(seed, kSeedBytes),
                        .signature = call.output(Set::kSignatureBytes),
                        .done = call.output<bool>(1),
                        .k = Set::k,
                        .workspace = call.workspace(bytes)},
                40);
  });
  return {call.result(0), call.result(1)};
}

std::tuple<Tensor, Tensor> dsa_recover(const Tensor& a, const Tensor& t1_hat, const Tensor& c_hat,
                                       const Tensor& signature, int64_t k) {
  Call call({a, t1_hat, c_hat, signature});
  in_set(k, [&]<class Set>(Set) {
    call.launch(DsaRecover{.a = polys(call, a, Set::k * Set::l),
                           .t1_hat = polys(call, t1_hat, Set::k),
                           .c_hat = polys(call, c_hat, 1),
                           .signature = call.input(signature, Set::kSignatureBytes),
                           .w1 = call.output(Set::k * Set::kHighBytes),
                           .well_formed = call.output<bool>(1),
                           .k = Set::k},
                3);
  });
  return {call.result(0), call.result(1)};
}

void define(Library& library) {
  TORCHKEM_OP(sample_secrets);
  TORCHKEM_OP(sample_challenge);
  TORCHKEM_OP(transform_fields);
  TORCHKEM_OP(dsa_key_product);
  TORCHKEM_OP(dsa_sign_loop);
  TORCHKEM_OP(dsa_recover);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::dsa_ops
