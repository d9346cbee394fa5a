// One wrapper per PTX instruction that has no intrinsic.
#pragma once

#include <cstdint>

namespace torchkem::cuda {

// c += a * b, for a 16x32 tile of uint8 and a 32x8 tile of int8. Sums wrap. With g = lane / 4 and r = lane % 4:
//   a.x, a.z  row g, columns 4r ... 4r+3 and 16+4r ... 16+4r+3; a.y, a.w the same of row g + 8
//   b.x, b.y  column g, in the rows with those numbers
//   c[0], c[1]  row g, columns 2r and 2r+1; c[2], c[3] the same of row g + 8
__device__ __forceinline__ void mma_u8_s8(uint32_t (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The same with the signed tile on the left, and with both signed.
__device__ __forceinline__ void mma_s8_u8(uint32_t (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ __forceinline__ void mma_s8_s8(uint32_t (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Of an 8x8 tile of 16-bit values, in which a lane has columns 2r and 2r+1 of row g.
__device__ __forceinline__ uint32_t transpose_8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// sum + the dot product of the two uint16 in `wide` with the low two, or the high two, of the four int8 in `small`.
__device__ __forceinline__ uint32_t dp2a_low_u16_s8(uint32_t wide, uint32_t small, uint32_t sum) {
  asm("dp2a.lo.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(wide), "r"(small));
  return sum;
}

__device__ __forceinline__ uint32_t dp2a_high_u16_s8(uint32_t wide, uint32_t small, uint32_t sum) {
  asm("dp2a.hi.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(wide), "r"(small));
  return sum;
}

// Starts to bring the memory at a global address into the L2 cache.
__device__ __forceinline__ void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace torchkem::cuda
