// A polynomial mod q = 8380417 whose coefficients fill 32-bit lanes in their natural order, and its arithmetic.
//
// Layout   Every layer of a transform combines the polynomial's two halves, and then interleaves them. That rotates the
//          8 bits of an index, which brings the next layer's bit to the top, and after 8 layers brings each bit home.
// Secrets  The coefficients. No branch or address depends on them.
#pragma once

#include "core/dsa/rounding.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::poly32 {

using namespace dsa;

constexpr int kWidth = kLanes<I32>, kVectors = kN / kWidth;

struct Poly {
  I32 at[kVectors];

  TORCHKEM_INLINE int32_t* values() { return reinterpret_cast<int32_t*>(at); }
  TORCHKEM_INLINE const int32_t* values() const { return reinterpret_cast<const int32_t*>(at); }
};

TORCHKEM_INLINE U32 vector_at(const int32_t* values, int i) { return load<U32>(values + i * kWidth); }

TORCHKEM_INLINE I32 lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I32>(kNumbers);
}

TORCHKEM_INLINE int32_t or_of_lanes(I32 x) {
  int32_t all = 0;
  for (int i = 0; i < kWidth; ++i) all |= x[i];
  return all;
}

// Signed 64-bit products, of the even lanes and of the odd ones.
struct Wide {
  U64 even, odd;

  static TORCHKEM_INLINE Wide product(U32 a, U32 b) {
    return {of_low_halves((U64)a, (U64)b), of_low_halves((U64)a >> 32, (U64)b >> 32)};
  }

  TORCHKEM_INLINE void operator+=(Wide other) { even += other.even, odd += other.odd; }

  TORCHKEM_INLINE U32 high() const {
    return shuffle((U32)even, (U32)odd, [](int i) { return i % 2 * kWidth + (i | 1); });
  }

  // x / 2^32 mod q (Montgomery), at most q/2 + |x| / 2^32 in size.
  TORCHKEM_INLINE I32 reduced() const {
    auto cleared = [](U64 x) { return x - of_low_halves(of_low_halves(x, U64{} + kInverseOfQ), U64{} + kQ); };
    return (I32)Wide{cleared(even), cleared(odd)}.high();
  }

 private:
  static TORCHKEM_INLINE U64 of_low_halves(U64 a, U64 b) {
#ifdef __AVX2__
    U64 wide;  // Clang's intrinsic can become three multiplies
    asm("vpmuldq %2, %1, %0" : "=v"(wide) : "v"(a), "v"(b));
    return wide;
#else
    auto one = [&](int i) { return static_cast<uint64_t>(int64_t{((I32)a)[i]} * ((I32)b)[i]); };
    return U64{one(0), one(2)};
#endif
  }
};

// GCC would otherwise multiply by q in four instructions, and add a product's two terms apart wherever it is used.
TORCHKEM_INLINE U32 hidden(U32 x) {
#ifdef __AVX2__
  asm("" : "+v"(x));
#endif
  return x;
}

// A value congruent to x * w, in (-q/4, 5q/4), for a centred w: Shoup's method.
TORCHKEM_INLINE U32 multiply(U32 x, U32 w, U32 fraction) {
  return hidden(x * w - Wide::product(x, fraction).high() * hidden(U32{} + kQ));
}

template <int W>
TORCHKEM_INLINE I32 times(I32 x) {
  constexpr uint32_t kCentre = centre_of(W, kQ), kFraction = fraction_of(W, kQ);
  return (I32)multiply((U32)x, U32{} + kCentre, U32{} + kFraction);
}

// NTT (Algorithm 41), of values below 2^25 in size. Each layer adds 5q/4 to that.
void forward(Poly& x);

// NTT^-1 (Algorithm 42) of the sum of `count` products a[i] * b[i], in (-q/4, 5q/4). At most eight are added, each of a
// value in [0, q) and one that `forward` gave.
void inverse_of_products(const int32_t* const* a, const Poly* b, int count, Poly& out);

// The same for the line of a matrix, and for one product.
template <int Count>
TORCHKEM_INLINE void inverse_of_line(const int32_t* line, const Poly (&b)[Count], Poly& out) {
  const int32_t* a[Count];
  for (int j = 0; j < Count; ++j) a[j] = line + j * kN;
  inverse_of_products(a, b, Count, out);
}

TORCHKEM_INLINE void inverse_of_product(const int32_t* a, const Poly& b, Poly& out) {
  inverse_of_products(&a, &b, 1, out);
}

// In [0, q).
TORCHKEM_INLINE void write_residues(const Poly& x, int32_t* out) {
  for (int i = 0; i < kVectors; ++i) store(out + i * kWidth, residue(times<1>(x.at[i])));
}

// Little-endian fields, eight to every Bits bytes. No other byte is touched.
template <int Bits>
void unpack(const uint8_t* __restrict bytes, Poly& __restrict out) {
  constexpr int kWindow = Bits < 4 ? Bits : 4;
  for (int group = 0; group < kN / 8; ++group, bytes += Bits) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      int at = least(Bits * i >> 3, Bits - kWindow);
      uint32_t window = Bits < 4 ? load<uint16_t>(bytes) | bytes[2] << 16 : load<uint32_t>(bytes + at);
      out.values()[8 * group + i] = window >> (Bits * i - 8 * at) & ((1 << Bits) - 1);
    }
  }
}

template <int Bits>
void pack(const Poly& __restrict x, uint8_t* __restrict bytes) {
  for (int group = 0; group < kN / 8; ++group, bytes += Bits) {
    uint64_t words[3] = {};
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      uint64_t field = static_cast<uint32_t>(x.values()[8 * group + i]);
      int word = Bits * i >> 6, bit = Bits * i & 63;
      words[word] |= field << bit;
      if (bit + Bits > 64) words[word + 1] |= field >> (64 - bit);
    }
    TORCHKEM_UNROLL
    for (int at = 0; at < Bits; at += 8) std::memcpy(bytes + at, &words[at >> 3], least(8, Bits - at));
  }
}

// BitUnpack (Algorithm 19), whose fields are `top` less each value.
template <int Bits>
TORCHKEM_INLINE void unpack_below(int top, const uint8_t* bytes, Poly& out) {
  unpack<Bits>(bytes, out);
  for (I32& x : out.at) x = top - x;
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::poly32
