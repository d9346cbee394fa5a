// The transforms of keys, and the products of key generation and verification, a row at a time.
#include "core/dsa/hints.h"
#include "cpu/dsa/poly.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace poly32;

// Secrets  The fields and the output. Branches and addresses depend only on sizes.
template <int Bits>
void transform_fields(const TransformFields& job, Range rows) {
  Scratch<Poly> polys(2);
  Poly &x = polys[0], &second = polys[1];
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    int32_t* out = job.out[row];
    for (int i = 0; i < job.polys; ++i, out += kN) {
      unpack<Bits>(job.in[row] + i * poly_bytes(Bits), x);
      for (I32& value : x.at) value = job.base + job.step * value;
      if (job.paired && ++i < job.polys) {
        unpack<Bits>(job.in[row] + i * poly_bytes(Bits), second);
        for (int v = 0; v < kVectors; ++v) x.at[v] += (job.base + job.step * second.at[v]) * (1 << job.kPairShift);
      }
      forward(x);
      write_residues(x, out);
    }
  }
}

// Secrets  s1, s2 and t0. Branches and addresses depend only on sizes.
template <class Set>
void key_product(const DsaKeyProduct& job, Range rows) {
  struct Work {
    Poly s1_hat[Set::l], t1, t0;
  };
  Scratch<Work> work(1);
  auto& [s1_hat, t1, t0] = work[0];
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    auto read_secret = [&](int i, Poly& out) {
      unpack_below<Set::kSmallBits>(Set::eta, job.secrets[row] + i * Set::kSmallBytes, out);
    };
    for (int j = 0; j < Set::l; ++j) read_secret(j, s1_hat[j]), forward(s1_hat[j]);
    std::memcpy(job.public_key[row], job.rho[row], kRhoBytes);
    for (int i = 0; i < Set::k; ++i) {
      inverse_of_line(job.a[row] + i * Set::l * kN, s1_hat, t1);
      read_secret(Set::l + i, t0);
      for (int v = 0; v < kVectors; ++v) {
        Parts<I32> t = power2round(residue(t1.at[v] + t0.at[v]));
        t1.at[v] = t.high, t0.at[v] = t.low;
      }
      pack<kT1Bits>(t1, job.public_key[row] + kRhoBytes + i * poly_bytes(kT1Bits));
      pack<kDroppedBits>(t0, job.t0[row] + i * poly_bytes(kDroppedBits));
    }
  }
}

// Secrets  None.
template <class Set>
void recover_vartime(const DsaRecover& job, int64_t row) {
  uint8_t encoded[Set::omega + Set::k];
  std::memcpy(encoded, job.signature[row] + Set::kHintsAt, sizeof encoded);
  asm volatile("" : : "r"(encoded) : "memory");  // or the compiler might read the signature again
  int hints[Set::k * kHintWords] = {};
  bool malformed = false;
  for (int at = 0; at < Set::omega + Set::k; ++at) {
    Hint hint = read_hint_vartime<Set>(encoded, at);
    malformed |= hint.malformed;
    if (hint.bit >= 0) hints[hint.bit >> 5] |= 1u << (hint.bit & 31);
  }

  Poly factors[Set::l + 1], w;  // NTT(z), and c_hat
  I32 too_large{};
  for (int j = 0; j < Set::l; ++j) {
    unpack_below<Set::kMaskBits>(Set::gamma1, job.signature[row] + Set::kDigestBytes + j * Set::kMaskBytes, factors[j]);
    for (I32 z : factors[j].at) too_large |= reaches(z, Set::gamma1 - Set::beta);
    forward(factors[j]);
  }
  for (int v = 0; v < kVectors; ++v) factors[Set::l].at[v] = (I32)vector_at(job.c_hat[row], v);
  *job.well_formed[row] = !malformed && or_of_lanes(too_large) >= 0;

  for (int i = 0; i < Set::k; ++i) {
    const int32_t* line[Set::l + 1];
    for (int j = 0; j < Set::l; ++j) line[j] = job.a[row] + (i * Set::l + j) * kN;
    line[Set::l] = job.t1_hat[row] + i * kN;
    inverse_of_products(line, factors, Set::l + 1, w);
    for (int v = 0, bit = i * kN; v < kVectors; ++v, bit += kWidth) {
      I32 hint = -((I32{} + (hints[bit >> 5] >> (bit & 31))) >> lane_numbers() & 1);
      w.at[v] = use_hint<Set>(residue(w.at[v]), hint);
    }
    pack<Set::kHighBits>(w, job.w1[row] + i * Set::kHighBytes);
  }
}

}  // namespace

template <>
void run(const TransformFields& job, Range rows) {
  if (job.bits < 10) return (job.bits == 3 ? transform_fields<3> : transform_fields<4>)(job, rows);
  (job.bits == 10 ? transform_fields<10> : transform_fields<13>)(job, rows);
}

template <>
void run(const DsaKeyProduct& job, Range rows) {
  with_set(job.k, [&]<class Set>(Set) { key_product<Set>(job, rows); });
}

template <>
void run(const DsaRecover& job, Range rows) {
  with_set(job.k, [&]<class Set>(Set) {
    for (int64_t row = rows.begin; row < rows.end; ++row) recover_vartime<Set>(job, row);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
