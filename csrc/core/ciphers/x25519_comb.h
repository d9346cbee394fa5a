// X25519 of the base point, as a comb over the twisted Edwards curve -x^2 + y^2 = 1 + d x^2 y^2 (RFC 7748, 4.1).
//
// Bounds   In units of a tight value (see x25519.h), a product's left factor is at most 4 and its right one at most 3.
// Secrets  The scalar and the result. Every entry of the table is read, and masks choose among them.
#pragma once

#include "core/ciphers/x25519.h"

namespace torchkem::x25519 {

// A point as it is added: y + x, y - x and 2dxy.
template <class Limbs>
struct Addend {
  Element<Limbs> parts[3];
};

// (x, y) = (X / Z, Y / Z), with T = XY / Z. The formulas of Hisil, Wong, Carter and Dawson hold for all points.
template <class Limbs>
struct Point {
  using Field = Element<Limbs>;
  using Narrow = typename Limbs::Narrow;
  Field X = {}, Y = {Narrow{} + 1}, Z = {Narrow{} + 1}, T = {};

  TORCHKEM_INLINE Point operator+(const Addend<Limbs>& other) const {
    Field B = (Y + X) * other.parts[0], A = (Y - X) * other.parts[1], C = T * other.parts[2];
    return complete(B - A, Z + Z - C, Z + Z + C, B + A);
  }

  TORCHKEM_INLINE Point doubled() const {
    Field A = X.squared(), B = Y.squared(), C = (Z + Z) * Z;
    return complete((X + X) * Y, C + A - B, B - A, A + B);
  }

 private:
  static TORCHKEM_INLINE Point complete(const Field& E, const Field& F, const Field& G, const Field& H) {
    return {F * E, G * H, F * G, E * H};
  }
};

// The 252 bits that clamping keeps are 12 runs of 21. A column has one bit of each run, and three make an index.
struct Comb {
  static constexpr int kBlocks = 4, kTeeth = 3, kColumns = 21, kLowestBit = 3;
  Addend<ScalarLimbs> sums[kBlocks][1 << kTeeth];

  static TORCHKEM_INLINE constexpr int bit(int block, int tooth, int column) {
    return kLowestBit + (block * kTeeth + tooth) * kColumns + column;
  }

  static Comb of_base_point() {
    constexpr uint64_t kX[4] = {0xc9562d608f25d51a, 0x692cc7609525a7b2, 0xc0a4e231fdd6dc5c, 0x216936d3cd6e53fe};
    Scalar x = decode(reinterpret_cast<const uint8_t*>(kX)), y = Scalar{4} * Scalar{5}.inverse();
    Scalar twice_d = (Scalar{} - Scalar{2 * 121665}) * Scalar{121666}.inverse();
    auto addend = [&](const Point<ScalarLimbs>& p) {
      Scalar scale = p.Z.inverse();
      return Addend<ScalarLimbs>{{(p.Y + p.X) * scale, (p.Y - p.X) * scale, p.T * scale * twice_d}};
    };

    Comb comb;
    Point<ScalarLimbs> power = {x, y, {1}, x * y};
    for (int block = 0, doublings = 0; block < kBlocks; ++block) {
      Point<ScalarLimbs> sums[1 << kTeeth];
      for (int tooth = 0; tooth < kTeeth; ++tooth) {
        for (; doublings < bit(block, tooth, 0); ++doublings) power = power.doubled();
        for (int i = 0; i < 1 << tooth; ++i) sums[i | 1 << tooth] = sums[i] + addend(power);
      }
      for (int i = 0; i < 1 << kTeeth; ++i) comb.sums[block][i] = addend(sums[i]);
    }
    return comb;
  }

  // What multiply() gives for u = 9.
  template <class Limbs, class MaskOf>
  TORCHKEM_INLINE Element<Limbs> multiply(MaskOf mask_of) const {
    Point<Limbs> sum;
    TORCHKEM_KEEP_LOOP
    for (int column = kColumns - 1; column >= 0; --column) {
      sum = sum.doubled();
      TORCHKEM_KEEP_LOOP
      for (int block = 0; block < kBlocks; ++block) {
        sum = sum + choose<Limbs>(block, [&](int tooth) { return mask_of(bit(block, tooth, column)); });
      }
    }
    return (sum.Z + sum.Y) * (sum.Z - sum.Y).inverse();
  }

 private:
  template <class Limbs, class MaskOf>
  TORCHKEM_INLINE Addend<Limbs> choose(int block, MaskOf mask_of) const {
    using Narrow = typename Limbs::Narrow;
    const Narrow teeth[kTeeth] = {mask_of(0), mask_of(1), mask_of(2)};
    Addend<Limbs> chosen = {};
    TORCHKEM_UNROLL
    for (int index = 0; index < 1 << kTeeth; ++index) {
      Narrow matches = ~Narrow{};
      TORCHKEM_UNROLL
      for (int tooth = 0; tooth < kTeeth; ++tooth) matches &= index >> tooth & 1 ? teeth[tooth] : ~teeth[tooth];
      TORCHKEM_UNROLL
      for (int i = 0; i < 30; ++i) {
        chosen.parts[i / 10].limb[i % 10] |= matches & sums[block][index].parts[i / 10].limb[i % 10];
      }
    }
    return chosen;
  }
};

}  // namespace torchkem::x25519
