// The transforms of FIPS 203 on tensor cores, and its byte encodings. A warp holds a polynomial, and lane l its "run":
// coefficients 8l ... 8l+7.
//
// Layout   The even and the odd coefficients are transformed alike. Either's 128 values are 8 lines of 16. With
//          a = 2 * BitRev3(i) + 1 and b = 16 * BitRev4(k), place k of line i in the result is the sum of
//          x[j][u] * zeta^((a + b)(16j + u)). That is a matrix zeta^(16aj) across the lines, a twist of each value by
//          zeta^(au), and a matrix zeta^(bu) along the lines. The matrices are int8, with a sum for each byte of their
//          entries. Values go in as their two bytes, and the high byte meets 256 times the entry.
// Bounds   Values that go in are below 2q, so Sums::low is below 16 * 282 * 128 in size, and Sums::high a 16th of that.
// Secrets  All values. Branches and addresses depend only on the thread's position.
#pragma once

#include "core/ntt/mod3329.h"
#include "cuda/common/ptx.cuh"
#include "cuda/ntt/encoding.cuh"
#include "cuda/ntt/field.cuh"

namespace torchkem::cuda::mod3329 {

using namespace torchkem::mod3329;
using F = ntt::Field<kQ>;
using Run = int[8];

// With g = lane / 4 and r = lane % 4, an MMA leaves a lane columns 2r and 2r + 1. Two of them give it places
// 4r ... 4r+3 of a line, if column g of number h stands for this place.
constexpr int place(int g, int h) { return g / 2 * 4 + 2 * h + g % 2; }

// Factors for the low and the high sums of a lane's four places.
struct alignas(16) Twist {
  F::Factor low[4], high[4];

  constexpr void set(int i, int w) { low[i] = F::factor(w), high[i] = F::factor(256 * w % kQ); }
};

// A lane's constants for one direction. Each word has one byte of the entries that two values' bytes meet.
struct alignas(16) Constants {
  uint32_t along[2][2][2];  // by that byte, the half of the inputs, and the MMA
  Twist twist;
  uint32_t across[2], unused[2];
};

// A value for each lane, in pieces that a warp loads from consecutive addresses.
template <class T>
struct ByLane {
  struct Pieces {
    uint4 of[sizeof(T) / 16];
  };
  uint4 pieces[sizeof(T) / 16][kWarp] = {};

  constexpr void set(int lane, const T& value) {
    for (int i = 0; i < sizeof(T) / 16; ++i) pieces[i][lane] = __builtin_bit_cast(Pieces, value).of[i];
  }

  __device__ __forceinline__ T mine() const {
    T value;
    TORCHKEM_UNROLL
    for (int i = 0; i < sizeof(T) / 16; ++i) store(&value, i, pieces[i][lane()]);
    return value;
  }
};

struct Tables {
  ByLane<Constants> forward, inverse;
  ByLane<Twist> gamma;  // pair i of a transform is a residue mod x^2 - gamma[i]

  constexpr Tables() {
    auto zeta = [](int exponent) { return power_mod(17, exponent & 255, kQ); };
    auto a = [](int line) { return 2 * reverse_bits(line, 3) + 1; };
    auto b = [](int place) { return 16 * reverse_bits(place, 4); };
    for (int lane = 0; lane < kWarp; ++lane) {
      int g = lane / 4, r = lane % 4;
      Constants to = {}, back = {};
      Twist gammas = {};
      for (int i = 0; i < 4; ++i) {
        int mine = 4 * r + i, e = i % 2, half = i / 2;
        to.twist.set(i, zeta(a(g) * mine));
        back.twist.set(i, zeta(-a(2 * r + e) * place(g, half)) * Transform::kScale % kQ);
        gammas.set(i, zeta(a(g) + b(mine)));
        for (int byte = 0; byte < 2; ++byte) {
          for (int h = 0; h < 2; ++h) {
            to.along[byte][half][h] |= entry(zeta(b(place(g, h)) * mine), byte, e);
            back.along[byte][half][h] |= entry(zeta(-b(mine) * place(g, h)), byte, e);
          }
          to.across[byte] |= entry(zeta(16 * a(g) * (2 * r + e)), byte, e);
          back.across[byte] |= entry(zeta(-16 * a(2 * r + e) * g), byte, e);
        }
      }
      forward.set(lane, to), inverse.set(lane, back), gamma.set(lane, gammas);
    }
  }

  // One signed byte of w and of 256w, both centred, in half e of a word.
  static constexpr uint32_t entry(int w, int byte, int e) {
    auto limb = [&](int x) { return ((x + kQ / 2) % kQ - kQ / 2 + 128 * byte) >> 8 * byte & 0xff; };
    return static_cast<uint32_t>(limb(w) | limb(256 * w) << 8) << 16 * e;
  }
};

static __device__ constexpr Tables kTables;

// A run as 16-bit values: of[parity][h] holds places 2h and 2h + 1.
struct Packed {
  uint32_t of[2][2];

  // From the low halves of words, or their high halves.
  __device__ __forceinline__ explicit Packed(const Run& x, bool high = false) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      of[i % 2][i / 2] = __byte_perm(x[i / 2 * 4 + i % 2], x[i / 2 * 4 + i % 2 + 2], high ? 0x7632 : 0x5410);
    }
  }

  // From eight int8, each with a high byte of zero.
  __device__ __forceinline__ explicit Packed(uint2 bytes) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) of[i % 2][i / 2] = __byte_perm(i / 2 ? bytes.y : bytes.x, 0, 0x4240 + i % 2 * 0x101);
  }
};

// Value i of a run is low[i] + 256 * high[i], mod q.
struct Sums {
  Run low = {}, high = {};

  __device__ __forceinline__ int value(int i) const { return low[i] + 256 * high[i]; }

  // The fractional part of value i times a constant, over q. It is off by less than a quarter of 1 / q.
  __device__ __forceinline__ uint32_t fraction(int i, F::Factor w, F::Factor w_256) const {
    return low[i] * w + high[i] * w_256;
  }

  // That product, in [0, q).
  __device__ __forceinline__ int times(int i, F::Factor w, F::Factor w_256) const {
    return F::from_fraction(fraction(i, w, w_256));
  }

  __device__ __forceinline__ int residue(int i) const {
    constexpr F::Factor k256 = F::factor(256);
    return times(i, F::kOne, k256);
  }

  __device__ __forceinline__ Packed twisted(const Twist& twist) const {
    Run x;
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      // 16 bits of the fraction are enough, and spare the multiplier a high product.
      x[i] = ((fraction(i, twist.low[i / 2], twist.high[i / 2]) + F::kOne / 2 + 0x8000) >> 16) * kQ;
    }
    return Packed(x, true);
  }

  // The matrix along the lines, in four calls of f(sums, byte, number). `Transposed` ones each give one parity.
  template <bool Transposed, class Mma>
  static __device__ __forceinline__ Sums along(Mma f) {
    Sums sums;
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      uint32_t c[4] = {}, number = i % 2;
      f(c, i / 2, number);
      TORCHKEM_UNROLL
      for (int j = 0; j < 4; ++j)
        (i / 2 ? sums.high : sums.low)[Transposed ? 2 * j + number : 4 * number + j % 2 * 2 + j / 2] = c[j];
    }
    return sums;
  }

  // Adds the matrix across the lines, on values that lie transposed: a lane has lines 2r and 2r + 1 of place(g, h).
  // Rows 0-7 of an MMA hold the entries' low bytes, and rows 8-15 their high ones.
  template <class Byte>
  __device__ __forceinline__ void add_across(const Constants& constants, const Packed& x) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      int at = i / 2 * 4 + i % 2, c[4] = {low[at], low[at + 2], high[at], high[at + 2]};
      half_mma_s8<Byte>(c, {constants.across[0], constants.across[1]}, x.of[i % 2][i / 2]);
      low[at] = c[0], low[at + 2] = c[1], high[at] = c[2], high[at + 2] = c[3];
    }
  }
};

// NTT (Algorithm 9). `Byte` is the type of the values' bytes.
template <class Byte>
__device__ __forceinline__ Sums forward(const Constants& constants, Packed x) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) x.of[i % 2][i / 2] = transpose_8x8(x.of[i % 2][i / 2]);
  Sums first;
  first.add_across<Byte>(constants, x);
  x = first.twisted(constants.twist);
  return Sums::along<false>([&](uint32_t (&c)[4], int byte, int h) {
    auto& matrix = constants.along[byte];
    mma_u8_s8(c, {x.of[0][0], x.of[1][0], x.of[0][1], x.of[1][1]}, {matrix[0][h], matrix[1][h]});
  });
}

// Adds NTT^-1 (Algorithm 10) of x to `sums`.
__device__ __forceinline__ void add_inverse(const Constants& constants, const Packed& x, Sums& sums) {
  Sums first = Sums::along<true>([&](uint32_t (&c)[4], int byte, int parity) {
    auto& matrix = constants.along[byte];
    mma_s8_u8(c, {matrix[0][0], matrix[0][1], matrix[1][0], matrix[1][1]}, {x.of[parity][0], x.of[parity][1]});
  });
  sums.add_across<uint8_t>(constants, first.twisted(constants.twist));
}

// This lane's run of ByteDecode_D (Algorithm 6). For D = 11 it reads four bytes past the polynomial.
template <int D>
__device__ __forceinline__ void decode(const uint8_t* poly, Run& x) {
  constexpr int kWords = ceil_div(D + (D % 2 ? 3 : D % 4), 4);
  uint32_t words[kWords + 1] = {};
  TORCHKEM_UNROLL
  for (int i = 0; i < kWords; ++i) words[i] = load<uint32_t>(poly, D * lane() / 4 + i);
  TORCHKEM_UNROLL
  for (int i = 0; i < kWords && D % 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * D * lane());
  ntt::unpack<D>(words, x);
}

// A warp's shared memory, through which its stores become whole and coalesced.
struct alignas(16) Encoder {
  uint8_t bytes[poly_bytes(12)];

  // ByteEncode_D (Algorithm 5) of values in [0, 2^D).
  template <int D>
  __device__ __forceinline__ void write(const Run& x, uint8_t* poly) {
    using Unit = std::conditional_t<D % 4 == 0, uint32_t, std::conditional_t<D % 2 == 0, uint16_t, uint8_t>>;
    constexpr int kUnits = D / sizeof(Unit);
    uint32_t words[D / 4 + 1] = {};
    ntt::pack<D>(x, words);
    if (kUnits == 1) return store<Unit>(poly, lane(), words[0]);
    __syncwarp();
    TORCHKEM_UNROLL
    for (int i = 0; i < D; i += sizeof(Unit)) store<Unit>(bytes + D * lane() + i, 0, words[i / 4] >> i % 4 * 8);
    __syncwarp();
    if (lane() < 2 * D) store(poly, lane(), load<uint4>(bytes, lane()));
  }
};

}  // namespace torchkem::cuda::mod3329
