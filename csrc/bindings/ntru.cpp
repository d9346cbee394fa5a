// Ops on NTRU's ring, other than products.
#include "bindings/common/call.h"
#include "core/ntru/jobs.h"

namespace torchkem::bindings::ntru_ops {
namespace {

// A call on polynomials of n coefficients, in padded rows.
class PolyCall : public Call {
 public:
  const int n;

  PolyCall(const std::vector<Tensor>& operands, int64_t n) : Call(operands), n(within(n, 8, kMaxCoefficients, "n")) {}

  Polys poly(const Tensor& tensor) { return aligned<int16_t>(tensor, padded(n)); }
  Rows<int16_t> output_poly() { return output<int16_t>(padded(n)); }
};

int power_of_two(int64_t q, int64_t largest) {
  int modulus = within(q, 2, largest, "q");
  STD_TORCH_CHECK((modulus & (modulus - 1)) == 0, "torchkem: q must be a power of two, got ", q);
  return modulus;
}

int trit_bytes(int n) { return ceil_div(n - 1, 5); }
int field_bytes(int n, int bits) { return ceil_div((n - 1) * bits, 8); }

Tensor sample_ternary(const Tensor& coins, int64_t n, bool correlated) {
  PolyCall call({coins}, n);
  return call.run(SampleTernary{
      .coins = call.input(coins, call.n - 1), .out = call.output_poly(), .n = call.n, .correlated = correlated});
}

Tensor sample_fixed_weight(const Tensor& coins, int64_t n, int64_t weight) {
  PolyCall call({coins}, n);
  return call.run(SampleFixedWeight{.coins = call.input(coins, field_bytes(call.n, 30)),
                                    .out = call.output_poly(),
                                    .n = call.n,
                                    .weight = within(weight, 0, call.n - 1, "weight")},
                  3);
}

Tensor pack_trits(const Tensor& a, int64_t n) {
  PolyCall call({a}, n);
  return call.run(PackTrits{.a = call.poly(a), .out = call.output(trit_bytes(call.n)), .n = call.n});
}

Tensor unpack_trits(const Tensor& data, int64_t n) {
  PolyCall call({data}, n);
  return call.run(UnpackTrits{.in = call.input(data, trit_bytes(call.n)), .out = call.output_poly(), .n = call.n});
}

Tensor reduce_phi(const Tensor& a, int64_t n, int64_t q, bool mod3) {
  PolyCall call({a}, n);
  return call.run(ReducePhi{
      .a = call.poly(a), .out = call.output_poly(), .n = call.n, .q = power_of_two(q, 1 << 15), .mod3 = mod3});
}

Tensor lift(const Tensor& m, int64_t n) {
  PolyCall call({m}, n);
  return call.run(Lift{.m = call.poly(m), .out = call.output_poly(), .n = call.n});
}

Tensor invert(const Tensor& a, int64_t n, int64_t p) {
  PolyCall call({a}, n);
  return call.run(Invert{.a = call.poly(a), .out = call.output_poly(), .n = call.n, .p = within(p, 2, 3, "p")}, 50);
}

Tensor select_if_well_formed(const Tensor& r, const Tensor& m, const Tensor& c, const Tensor& if_valid,
                             const Tensor& otherwise, int64_t n, int64_t weight, int64_t spare_bits) {
  PolyCall call({r, m, c, if_valid, otherwise}, n);
  int size = width_of(if_valid);
  return call.run(SelectIfWellFormed{.r = call.poly(r),
                                     .m = call.poly(m),
                                     .c = call.input(c, within(width_of(c), 1, kMaxWidth, "c's length")),
                                     .if_valid = call.input(if_valid, size),
                                     .otherwise = call.input(otherwise, size),
                                     .out = call.output(size),
                                     .n = call.n,
                                     .weight = within(weight, 0, call.n - 1, "weight"),
                                     .spare_bits = within(spare_bits, 0, 7, "spare_bits")});
}

void define(Library& library) {
  TORCHKEM_OP(sample_ternary);
  TORCHKEM_OP(sample_fixed_weight);
  TORCHKEM_OP(pack_trits);
  TORCHKEM_OP(unpack_trits);
  TORCHKEM_OP(reduce_phi);
  TORCHKEM_OP(lift);
  TORCHKEM_OP(invert);
  TORCHKEM_OP(select_if_well_formed);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::ntru_ops
