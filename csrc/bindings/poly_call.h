#pragma once

#include "bindings/call.h"

namespace torchkem::bindings {

// A call on polynomials of n coefficients, in padded rows.
class PolyCall : public Call {
 public:
  const int n;

  PolyCall(const std::vector<Tensor>& operands, int64_t n) : Call(operands), n(within(n, 8, kMaxCoefficients, "n")) {}

  Polys poly(const Tensor& tensor) { return aligned<int16_t>(tensor, padded(n)); }
  Rows<int16_t> output_poly() { return output<int16_t>(padded(n)); }
};

inline int power_of_two(int64_t q, int64_t largest) {
  int modulus = within(q, 2, largest, "q");
  STD_TORCH_CHECK((modulus & (modulus - 1)) == 0, "torchkem: q must be a power of two, got ", q);
  return modulus;
}

}  // namespace torchkem::bindings
