// What the engines for convolution share.
#pragma once

#include "core/convolve/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

// Tensor cores and DP2A take B a signed byte at a time: this many limbs, which add up to B mod q.
__device__ __forceinline__ int byte_limbs(const Convolve& job) { return job.b.q.value <= 256 ? 1 : 2; }

// Replaces values of B, of any sign, with values whose low byte is their limb.
template <int Count>
__device__ __forceinline__ void take_limb(const Convolve& job, int limb, int (&values)[Count]) {
  if (job.small) return;
  // 128 is added for each limb, and then taken from each.
  int bias = byte_limbs(job) == 1 ? 0x80 : 0x8080;
  job.q.specialised([&](const Modulus& q) {
    for (int& value : values) value = q.reduce_signed(value + bias) >> 8 * limb ^ 0x80;
  });
}

__device__ __forceinline__ uint32_t low_bytes(int first, int second, int third, int fourth) {
  return __byte_perm(__byte_perm(first, second, 0x40), __byte_perm(third, fourth, 0x40), 0x5410);
}

// values[i] = coefficient first + i * step of a polynomial, in [0, q), or 0 from n on. All the loads are in flight
// before the first is used.
template <int Count>
__device__ __forceinline__ void read_residues(const IntegerPolys& polys, const uint8_t* poly, int n, int first,
                                              int step, int (&values)[Count]) {
  with_unsigned(polys.size, [&](auto zero) {
    const auto* from = reinterpret_cast<const decltype(zero)*>(poly) + first;
    decltype(zero) raw[Count];
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) raw[i] = i * step < n - first ? from[i * step] : 0;
    polys.q.specialised([&](const Modulus& q) {
      TORCHKEM_UNROLL
      for (int i = 0; i < Count; ++i) values[i] = polys.residue_of(raw[i], q);
    });
  });
}

// Writes values[i] as the two coefficients from first + i * step on, as far as the polynomial and its padding go.
// `first` and `step` are even.
template <int Count>
__device__ __forceinline__ void put_pairs(const Convolve& job, uint8_t* poly, int first, int step,
                                          const uint32_t (&values)[Count][2]) {
  int room = job.out.pitch - first;
  auto for_each_pair = [&](int size, auto put) {
    uint8_t* to = poly + size * first;
    TORCHKEM_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i * step < room) put(to + size * i * step, values[i][0], values[i][1], i * step + 1 < room);
    }
  };
  if (!job.out.int32) {
    for_each_pair(2,
                  [](uint8_t* to, uint32_t even, uint32_t odd, bool) { store(to, 0, __byte_perm(even, odd, 0x5410)); });
  } else if (reinterpret_cast<uintptr_t>(poly) % 8 == 0) {
    for_each_pair(4, [](uint8_t* to, uint32_t even, uint32_t odd, bool both) {
      if (both) store(to, 0, uint2{even, odd});
      if (!both) store(to, 0, even);
    });
  } else {
    for_each_pair(4, [](uint8_t* to, uint32_t even, uint32_t odd, bool both) {
      store(to, 0, even);
      if (both) store(to, 1, odd);
    });
  }
}

// In x^n - x - 1, the last step of every engine that extends b: one thread's, once the polynomial is written.
//
// The extension moves each x^(n+k) to both x^k and x^(k+1), for k = -1 as well. So c[0] has gained the product's
// coefficient of x^(n-1), which is c[n-1] less that of x^(2n-2).
__device__ __forceinline__ void correct_constant_term(const Convolve& job, int64_t row, int line) {
  int last = job.n - 1;
  uint8_t* c = job.out.poly(row, line);
  uint32_t sum = job.q.reduce_signed(job.out.get(c, 0) - job.out.get(c, last));
#pragma unroll 1
  for (int column = 0; column < job.depth; ++column) {
    uint32_t a = job.a.residue(job.a.poly(row, job.entry(line, column)), last);
    uint32_t b = job.q.reduce_signed(job.b_value(job.b.residue(job.b.poly(row, column), last)));
    sum = job.q.reduce(sum + a * b);
  }
  job.out.put(c, 0, sum);
}

}  // namespace torchkem::cuda
