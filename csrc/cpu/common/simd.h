// Vectors of this level's width. Operators come from the compiler's vector extensions; the rest is here.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/common/jobs.h"
#include "cpu/common/run.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace torchkem::cpu::TORCHKEM_LEVEL {

#if defined(__AVX512BW__)
constexpr int kVectorBytes = 64;
#define TORCHKEM_X86(name, a, b) (U16) _mm512_##name((__m512i)(a), (__m512i)(b))
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#define TORCHKEM_X86(name, a, b) (U16) _mm256_##name((__m256i)(a), (__m256i)(b))
#else
constexpr int kVectorBytes = 16;
#endif

// Arithmetic is unsigned, so that it wraps. The signed types are for shifts and comparisons.
using U16 = uint16_t __attribute__((vector_size(kVectorBytes)));
using I16 = int16_t __attribute__((vector_size(kVectorBytes)));
using U32 = uint32_t __attribute__((vector_size(kVectorBytes)));
using I32 = int32_t __attribute__((vector_size(kVectorBytes)));
using U64 = uint64_t __attribute__((vector_size(kVectorBytes)));

// 16 bytes, on every level.
using Pair = uint64_t __attribute__((vector_size(16)));
using Quad = uint32_t __attribute__((vector_size(16)));

template <class Vector>
constexpr int kLanes = sizeof(Vector) / sizeof(Vector{}[0]);

template <class T>
TORCHKEM_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
TORCHKEM_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
TORCHKEM_INLINE T least(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TORCHKEM_INLINE T most(T a, T b) {
  return a < b ? b : a;
}

TORCHKEM_INLINE U16 splat(int value) { return U16{} + static_cast<uint16_t>(value); }
TORCHKEM_INLINE U16 shift_signed(U16 x, int by) { return (U16)((I16)x >> by); }
TORCHKEM_INLINE U16 negative_mask(U16 x) { return shift_signed(x, 15); }
TORCHKEM_INLINE U16 low_byte_signed(U16 x) { return shift_signed(x << 8, 8); }

// The high halves of products.
#ifdef TORCHKEM_X86
TORCHKEM_INLINE U16 high_signed(U16 a, U16 b) { return TORCHKEM_X86(mulhi_epi16, a, b); }
TORCHKEM_INLINE U16 high_unsigned(U16 a, U16 b) { return TORCHKEM_X86(mulhi_epu16, a, b); }
#else
template <class Narrow, class Wide>
TORCHKEM_INLINE U16 high_product(U16 a, U16 b) {
  Narrow x[8], y[8];
  store(x, a);
  store(y, b);
#pragma GCC unroll 1  // unrolled first, it may stay scalar
  for (int i = 0; i < 8; ++i) x[i] = Wide{x[i]} * y[i] >> 16;
  return load<U16>(x);
}
TORCHKEM_INLINE U16 high_signed(U16 a, U16 b) { return high_product<int16_t, int32_t>(a, b); }
TORCHKEM_INLINE U16 high_unsigned(U16 a, U16 b) { return high_product<uint16_t, uint32_t>(a, b); }
#endif

// In each lane, the dot product of two signed halves.
TORCHKEM_INLINE U32 dot_pairs(U16 a, U16 b) {
#ifdef TORCHKEM_X86
  return (U32)TORCHKEM_X86(madd_epi16, a, b);
#else
  U32 low = (U32)(a * b), high = (U32)high_signed(a, b);
  return (low & 0xffff) + (low >> 16) + (high << 16) + (high & 0xffff0000);
#endif
}

// Working memory, too large for the stack. It starts as zeros and is wiped when it goes.
template <class T>
class Scratch {
 public:
  explicit Scratch(int count) : data_(new T[count]()), bytes_(count * sizeof(T)) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    std::memset(static_cast<void*>(data_), 0, bytes_);
    asm volatile("" : : "r"(data_) : "memory");  // the compiler would drop a store to dying memory
    delete[] data_;
  }
  operator T*() const { return data_; }

 private:
  T* data_;
  size_t bytes_;
};

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
