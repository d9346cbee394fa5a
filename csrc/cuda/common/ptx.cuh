// One wrapper per PTX instruction that has no intrinsic.
#pragma once

#include <cstdint>
#include <type_traits>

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

// The same with the signed tile on the left.
__device__ __forceinline__ void mma_s8_u8(uint32_t (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// c += a * b, for a 16x16 tile of int8 and a 16x8 tile of Bytes: the first half of the columns of a above.
template <class Byte>
__device__ __forceinline__ void half_mma_s8(int (&c)[4], uint2 a, uint32_t b) {
  if constexpr (std::is_signed_v<Byte>) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a.x), "r"(a.y), "r"(b));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a.x), "r"(a.y), "r"(b));
  }
}

// Byte number `index` of a word, with its sign, in one instruction.
__device__ __forceinline__ int signed_byte(uint32_t word, int index) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x8880 + 0x1111 * index));
  return word;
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

// sum + a * b. Where a factor is the same throughout a loop, nvcc would widen it first, and then multiply in 64 bits.
__device__ __forceinline__ int64_t mad_wide(int a, int b, int64_t sum) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(sum) : "r"(a), "r"(b));
  return sum;
}

// Starts to bring the memory at a global address into the L2 cache.
__device__ __forceinline__ void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace torchkem::cuda
