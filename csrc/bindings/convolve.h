#pragma once

#include <type_traits>

#include "bindings/common/call.h"
#include "core/convolve/jobs.h"

namespace torchkem::bindings {

// An element of a tensor of this dtype.
template <ScalarType Dtype, class T>
struct Element {
  T value;
};

template <ScalarType Dtype, class T>
constexpr ScalarType kDtype<Element<Dtype, T>> = Dtype;

// A call on polynomials of n coefficients mod q, of any integer dtype.
class ConvolveCall : public Call {
 public:
  const int n;
  const Modulus q;

  ConvolveCall(const std::vector<Tensor>& operands, int64_t n, int64_t q)
      : Call(operands), n(within(n, 1, kMaxConvolution, "n")), q(Modulus::of(within(q, 2, 1 << 16, "q"))) {}

  // `count` polynomials to a row, padded or not, to be taken mod `modulus`.
  IntegerPolys polys(const Tensor& tensor, int count, const Modulus& modulus) {
    switch (tensor.scalar_type()) {
      case ScalarType::Byte:
        return typed<ScalarType::Byte, uint8_t>(tensor, count, modulus);
      case ScalarType::Char:
        return typed<ScalarType::Char, int8_t>(tensor, count, modulus);
      case ScalarType::UInt16:
        return typed<ScalarType::UInt16, uint16_t>(tensor, count, modulus);
      case ScalarType::Short:
        return typed<ScalarType::Short, int16_t>(tensor, count, modulus);
      case ScalarType::UInt32:
        return typed<ScalarType::UInt32, uint32_t>(tensor, count, modulus);
      case ScalarType::Int:
        return typed<ScalarType::Int, int32_t>(tensor, count, modulus);
      case ScalarType::UInt64:
        return typed<ScalarType::UInt64, uint64_t>(tensor, count, modulus);
      default:
        return typed<ScalarType::Long, int64_t>(tensor, count, modulus);
    }
  }

  // The same polynomials as the CPU's `Convolve` takes them.
  IntegerPolys narrow(const Tensor& tensor, const IntegerPolys& in, int count) {
    bool aligned = ((reinterpret_cast<uintptr_t>(in.rows.data) | in.rows.stride) & 15) == 0 && in.pitch == padded(n);
    if (aligned && in.size == 2 && in.q.power_of_two) return in;

    ConvolveCall pass({tensor}, n, in.q.value);
    Narrow job{pass.polys(tensor, count, in.q), pass.output<int16_t>(count * padded(n)), n, count};
    IntegerPolys out = polys(narrowed_.emplace_back(pass.run(job)), count, in.q);
    out.sign = 0;
    return out;
  }

  ProductPolys products(int count, bool int32) {
    if (!int32) return {as_bytes<uint8_t>(output<int16_t>(count * padded(n))), false, padded(n)};
    return {as_bytes<uint8_t>(output<int32_t>(count * n)), true, n};
  }

 private:
  template <ScalarType Dtype, class T>
  IntegerPolys typed(const Tensor& tensor, int count, const Modulus& modulus) {
    int pitch = width_of(tensor) == count * n ? n : padded(n);
    uint32_t range = 1;  // 2^bits mod q
    for (size_t i = 0; i < sizeof(T); ++i) range = modulus.reduce(range << 8);
    return {.rows = as_bytes<const uint8_t>(input<Element<Dtype, T>>(tensor, count * pitch)),
            .size = sizeof(T),
            .pitch = pitch,
            .q = modulus,
            .sign = std::is_signed_v<T> ? modulus.reduce(modulus.value - range) : 0};
  }

  template <class Byte, class T>
  static Rows<Byte> as_bytes(const Rows<T>& rows) {
    constexpr int kSize = sizeof(T);
    return {reinterpret_cast<Byte*>(rows.data), rows.stride * kSize, Mark::rows, rows.width * kSize, rows.group};
  }

  std::vector<Tensor> narrowed_;
};

}  // namespace torchkem::bindings
