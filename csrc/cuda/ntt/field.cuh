#pragma once

#include "core/ntt/constants.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda::ntt {

// Arithmetic mod a prime below 2^14.
template <int Q>
struct Field {
  // The constant w as the fraction w / q, rounded to 32 bits.
  using Factor = uint32_t;
  static TORCHKEM_INLINE constexpr Factor factor(int w) { return fraction_of(w, Q); }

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

// The part that a transform needs, for a larger prime that lies just below a power of two.
template <int Q>
  requires(Q > 1 << 14)
struct Field<Q> {
  // The centred constant w in the low word, and the fraction w / q, rounded to 32 bits, in the high one.
  using Factor = uint64_t;
  static TORCHKEM_INLINE constexpr Factor factor(int w) {
    return uint64_t{fraction_of(w, Q)} << 32 | static_cast<uint32_t>(centre_of(w, Q));
  }

  static constexpr int kRoom = INT32_MAX / Q, kBits = log2_of(Q);

  // A value congruent to x * w, in (-q/4, 5q/4): Shoup's method.
  static __device__ __forceinline__ int multiply(int x, Factor w) {
    uint32_t quotient = __mulhi(x, static_cast<int>(w >> 32));
    return x * static_cast<uint32_t>(w) - quotient * Q;
  }

  // A value congruent to x, within (2^kBits - q) * 2^(31 - kBits) of [0, 2^kBits).
  static __device__ __forceinline__ int reduce(int x) {
    return (x & ((1 << kBits) - 1)) + (x >> kBits) * ((1 << kBits) - Q);
  }
};

}  // namespace torchkem::cuda::ntt
