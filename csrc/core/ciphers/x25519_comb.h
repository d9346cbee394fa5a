// X25519 of a fixed point, as a comb over a twisted Edwards curve -x^2 + y^2 = 1 + d x^2 y^2 (RFC 7748, 4.1).
//
// Every u is on the curve or on its twist, and negating u turns the twist into the curve with -A for A. For either
// sign, d = (2 - A) / (2 + A) is not a square, so the formulas below hold for all points, those of low order too.
//
// Bounds   As in x25519.h.
// Secrets  The scalar and the result. Every entry of the table is read, and masks choose among them.
#pragma once

#include "core/ciphers/x25519.h"
#include "core/common/bytes.h"

namespace torchkem::x25519 {

// A point as it is added. Nothing else depends on d.
template <class Field>
struct Addend {
  Field y_plus_x, y_minus_x, twice_dxy;
};

// (x, y) = (X / Z, Y / Z), with T = XY / Z. The formulas are those of Hisil, Wong, Carter and Dawson.
template <class Field>
struct Point {
  Field X = Field::of(0), Y = Field::of(1), Z = Field::of(1), T = Field::of(0);

  TORCHKEM_INLINE Point operator+(const Addend<Field>& other) const {
    Field B = (Y + X) * other.y_plus_x, A = (Y - X) * other.y_minus_x, C = T * other.twice_dxy;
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
// Numbers are encoded, so a comb is the same bytes on every device.
struct Comb {
  static constexpr int kBlocks = 4, kTeeth = 3, kChoices = 1 << kTeeth, kColumns = 21, kLowestBit = 3;

  // The same word of a block's eight addends, which a GPU reads in two loads.
  struct alignas(16) Choices {
    uint32_t of[kChoices];
  };

  uint32_t point[kWords];  // as it was given
  uint32_t sign[kWords];   // -1 on the twist, and otherwise 1
  Choices sums[kBlocks][3][kWords];

  template <class Field>
  TORCHKEM_INLINE void fill(const uint8_t* bytes) {
    for (int i = 0; i < kWords; ++i) point[i] = word_at(bytes + 4 * i);
    const Field one = Field::of(1), two = Field::of(2), given = read<Field>(point), plain_A = Field::of(kA);

    // The power (p - 1) / 2 tells whether v^2 is a square. It is 0 for u = 0, which is on both curves.
    Field symbol = power(((given + plain_A) * given + one) * given, 4, 0b0110);
    Field s = (one - symbol) * symbol + one, u = s * given, A = s * plain_A;
    (s * one).encode(sign);

    // Atkin's square root, with the power (p - 5) / 8. u is not -1, which is on the twist in either case.
    Field d = (two - A) * inverse(two + A), y = (u - one) * inverse(u + one), yy = y.squared();
    Field xx = (yy - one) * inverse(d * yy + one), b = power(xx + xx, 2, 0b01);
    Field x = xx * b * ((xx + xx) * b.squared() - one);

    Point<Field> multiple = {x, y, one, x * y};
    TORCHKEM_KEEP_LOOP
    for (int block = 0, doublings = 0; block < kBlocks; ++block) {
      write(block, 0, Addend<Field>{one, one, Field::of(0)});
      TORCHKEM_KEEP_LOOP
      for (int tooth = 0; tooth < kTeeth; ++tooth) {
        TORCHKEM_KEEP_LOOP
        for (; doublings < bit(block, tooth, 0); ++doublings) multiple = multiple.doubled();
        TORCHKEM_KEEP_LOOP
        for (int i = 0; i < 1 << tooth; ++i) {
          auto [X, Y, Z, T] = multiple + addend<Field>(block, [&](const Choices& word) { return word.of[i]; });
          Field scale = inverse(Z);
          write(block, i | 1 << tooth, Addend<Field>{(Y + X) * scale, (Y - X) * scale, (T + T) * scale * d});
        }
      }
    }
  }

  // What ladder() gives for the point.
  template <class Field, class MaskOf>
  TORCHKEM_INLINE Field multiply(MaskOf mask_of) const {
    Point<Field> sum;
    TORCHKEM_KEEP_LOOP
    for (int column = kColumns - 1; column >= 0; --column) {
      sum = sum.doubled();
      TORCHKEM_KEEP_LOOP
      for (int block = 0; block < kBlocks; ++block) {
        sum = sum + choose<Field>(block, [&](int tooth) { return mask_of(bit(block, tooth, column)); });
      }
    }
    return (sum.Z + sum.Y) * read<Field>(sign) * inverse(sum.Z - sum.Y);
  }

 private:
  static TORCHKEM_INLINE constexpr int bit(int block, int tooth, int column) {
    return kLowestBit + (block * kTeeth + tooth) * kColumns + column;
  }

  template <class Field>
  static TORCHKEM_INLINE Field read(const uint32_t* words) {
    return Field::decode([&](int i) { return typename Field::Word{} + words[i]; });
  }

  template <class Field>
  TORCHKEM_INLINE void write(int block, int index, const Addend<Field>& value) {
    uint32_t words[3][kWords];
    value.y_plus_x.encode(words[0]), value.y_minus_x.encode(words[1]), value.twice_dxy.encode(words[2]);
    TORCHKEM_UNROLL
    for (int i = 0; i < 3 * kWords; ++i) sums[block][i / kWords][i % kWords].of[index] = words[i / kWords][i % kWords];
  }

  template <class Field, class Pick>
  TORCHKEM_INLINE Addend<Field> addend(int block, Pick pick) const {
    auto part = [&](int part) {
      return Field::decode([&](int i) -> typename Field::Word { return pick(sums[block][part][i]); });
    };
    return {part(0), part(1), part(2)};
  }

  template <class Field, class MaskOf>
  TORCHKEM_INLINE Addend<Field> choose(int block, MaskOf mask_of) const {
    using Word = typename Field::Word;
    const Word teeth[kTeeth] = {mask_of(0), mask_of(1), mask_of(2)};
    Word matches[kChoices];
    TORCHKEM_UNROLL
    for (int i = 0; i < kChoices; ++i) {
      matches[i] = ~Word{};
      TORCHKEM_UNROLL
      for (int tooth = 0; tooth < kTeeth; ++tooth) matches[i] &= i >> tooth & 1 ? teeth[tooth] : ~teeth[tooth];
    }
    return addend<Field>(block, [&](Choices choices) {
      Word chosen{};
      TORCHKEM_UNROLL
      for (int i = 0; i < kChoices; ++i) chosen |= matches[i] & choices.of[i];
      return chosen;
    });
  }
};

}  // namespace torchkem::x25519
