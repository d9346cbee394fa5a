// Ops on CTRU-Prime's ring, other than products.
#include "bindings/common/call.h"
#include "core/ctru_prime/jobs.h"

namespace torchkem::bindings::ctru_prime_ops {
namespace {

static_assert(kMaxPrimeQ < MixedRadix::kRadixLimit && kMaxPrimeTerms <= 1 << (MixedRadix::kMaxLevels - 1));

int degree(int64_t n, int least = 2) { return within(n, least, kMaxPrimeTerms - 1, "n"); }

int odd_modulus(int64_t q, int least) {
  STD_TORCH_CHECK(within(q, least, kMaxPrimeQ, "q") % 2 == 1, "torchkem: q must be odd, got ", q);
  return q;
}

MixedRadix mixed_radix(int64_t n, int64_t q) { return MixedRadix::of(degree(n), within(q, 2, kMaxPrimeQ, "q")); }

Tensor invert_prime(const Tensor& a, int64_t n, int64_t q) {
  Call call({a});
  int width = padded(degree(n));
  return call.run(InvertPrime::of(call.aligned<int16_t>(a, width), call.output<int16_t>(width), n, odd_modulus(q, 3)));
}

Tensor encode_e8(const Tensor& a, const Tensor& m, int64_t n, int64_t q, int64_t bits) {
  Call call({a, m});
  int count = degree(n, 16), size = within(bits, 2, kMaxE8Bits, "bits"), modulus = odd_modulus(q, 1 << size);
  return call.run(EncodeE8{.a = call.aligned<int16_t>(a, padded(count)),
                           .m = call.input(m, count / 16),
                           .out = call.output<int16_t>(padded(count)),
                           .n = count,
                           .q = modulus,
                           .bits = size,
                           .by_q = Divider::by(modulus)});
}

Tensor decode_e8(const Tensor& v, int64_t n, int64_t bits) {
  Call call({v});
  int count = degree(n, 16);
  return call.run(DecodeE8{.v = call.aligned<int16_t>(v, padded(count)),
                           .out = call.output(count / 16),
                           .bits = within(bits, 2, kMaxE8Bits, "bits")});
}

Tensor pack_mixed_radix(const Tensor& a, int64_t n, int64_t q) {
  Call call({a});
  MixedRadix code = mixed_radix(n, q);
  return call.run(
      PackMixedRadix{.a = call.aligned<int16_t>(a, padded(n)), .out = call.output(code.bytes), .code = code});
}

Tensor unpack_mixed_radix(const Tensor& data, int64_t n, int64_t q) {
  Call call({data});
  MixedRadix code = mixed_radix(n, q);
  return call.run(
      UnpackMixedRadix{.in = call.input(data, code.bytes), .out = call.output<int16_t>(padded(n)), .code = code});
}

void define(Library& library) {
  TORCHKEM_OP(invert_prime);
  TORCHKEM_OP(encode_e8);
  TORCHKEM_OP(decode_e8);
  TORCHKEM_OP(pack_mixed_radix);
  TORCHKEM_OP(unpack_mixed_radix);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::ctru_prime_ops
