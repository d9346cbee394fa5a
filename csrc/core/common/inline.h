#pragma once

// Shared code is always inlined. The CPU kernels are compiled once per SIMD level, and the linker could otherwise
// hand a copy compiled for AVX-512 to a caller that must run without it.
#ifdef __CUDACC__
#define TORCHKEM_INLINE __host__ __device__ __forceinline__
#else
#define TORCHKEM_INLINE inline __attribute__((always_inline))
#endif

// Full unrolling keeps small arrays in registers.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define TORCHKEM_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define TORCHKEM_UNROLL
#else
#define TORCHKEM_UNROLL _Pragma("GCC unroll 32")
#endif

// A long body would overflow a GPU's instruction cache.
#ifdef __CUDA_ARCH__
#define TORCHKEM_KEEP_LOOP _Pragma("unroll 1")
#else
#define TORCHKEM_KEEP_LOOP
#endif

namespace torchkem {

template <class T>
TORCHKEM_INLINE constexpr T ceil_div(T a, int b) {
  return (a + b - 1) / b;
}

}  // namespace torchkem
