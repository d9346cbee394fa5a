#pragma once

#include "cuda/common/warp.cuh"

namespace torchkem::cuda::ntt {

// Arithmetic mod a prime below 2^14. A larger one specialises the first part, which is all that a transform needs.
template <int Q>
struct Field {
  // The constant w as the fraction w / q, rounded to 32 bits.
  using Factor = uint32_t;
  static TORCHKEM_INLINE constexpr Factor factor(int w) { return ((static_cast<uint64_t>(w) << 32) + Q / 2) / Q; }

  static constexpr int kRoom = (int64_t{1} << 32) / Q / Q;
  static constexpr Factor kOne = factor(1);

  // x * w mod q in [0, q), for x up to kRoom * q in size. The wrapping product is the fractional part of x * w / q,
  // off by at most |x| / 2^33. That is under half a step of 1/q, so adding half a step and truncating is exact.
  static __device__ __forceinline__ int multiply(int x, Factor w) { return from_fraction(x * w); }
  static __device__ __forceinline__ int from_fraction(uint32_t fraction) { return __umulhi(fraction + kOne / 2, Q); }

  // A value congruent to x, in (-q/4, 5q/4).
  static __device__ __forceinline__ int reduce(int x) { return x - Q * __mulhi(x, kOne); }

  // x mod q, in [0, q), for x up to kRoom * q in size.
  static __device__ __forceinline__ int residue(int x) { return multiply(x, kOne); }

  // round(2^D * x / q) mod 2^D, for x in [0, q).
  template <int D>
  static __device__ __forceinline__ int compress(int x) {
    constexpr uint32_t kReciprocal = (int64_t{1} << 33) / Q + 1;
    return __umulhi((x << D) + Q / 2, kReciprocal) >> 1 & ((1 << D) - 1);
  }

  template <int D>
  static __device__ __forceinline__ int decompress(int y) {
    return (y * Q + (1 << (D - 1))) >> D;
  }
};

}  // namespace torchkem::cuda::ntt
