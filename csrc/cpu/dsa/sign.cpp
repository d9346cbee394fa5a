// The signing loop.
//
// Layout   A round makes one attempt for each of as many rows as there are sponges in a vector. The rows that are left
//          move to the front, and new ones follow them.
// Secrets  Everything but A, each attempt's c, and which test ended it. The attempts are wiped, also from the stack.
#include "core/bytes/jobs.h"
#include "core/common/stack.h"
#include "core/dsa/hints.h"
#include "cpu/dsa/sample.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace poly32;

constexpr int kSlots = Sponges::kCount;

template <class Byte, int Width>
Rows<Byte> rows_of(uint8_t (*array)[Width]) {
  return {.data = array[0], .stride = Width, .width = Width};
}

// out[i] = SHAKE256(in[i]).
template <int In, int Out>
void shake(uint8_t (*in)[In], uint8_t (*out)[Out], int count) {
  run(Sponge{{{rows_of<const uint8_t>(in)}, 1, In}, rows_of<uint8_t>(out), kRate, keccak::kShakeSuffix}, {0, count});
}

// Whether no lane is negative.
bool passes(I32 faults) {
  int32_t failed = or_of_lanes(faults) >> 31;
  declassify(failed, "which test ends an attempt to sign");
  return !failed;
}

template <class Set>
class Signer {
 public:
  [[gnu::noinline]] void sign(const DsaSign& job, Range rows) {
    for (int live = 0;;) {
      for (; live < kSlots && rows.begin < rows.end; ++live) attempts_[live] = {rows.begin++, 0};
      if (live == 0) return;

      expand_masks(job, live);
      for (int slot = 0; slot < live; ++slot) commit(job, slot);
      shake(commitments_, digests_, live);
      declassify(digests_, "the challenge of an attempt to sign");
      sample_challenges_vartime(rows_of<const uint8_t>(digests_), 0, live, Set::tau, c_hat_);

      int left = 0;
      for (int slot = 0; slot < live; ++slot) {
        auto [row, number] = attempts_[slot];
        *job.done[row] = low_parts_pass(job, slot) && response_passes(job, slot) && hints_pass(job, slot);
        if (*job.done[row]) {
          encode(slot, job.signature[row]);
        } else if (number + 1 < job.kMostAttempts) {
          attempts_[left++] = {row, number + 1};
        } else {
          std::memset(job.signature[row], 0, Set::kSignatureBytes);
        }
      }
      live = left;
    }
  }

 private:
  using Low = LowPart<Set, I32>;

  // ExpandMask (Algorithm 34), still encoded.
  void expand_masks(const DsaSign& job, int live) {
    for (int slot = 0; slot < live; ++slot) {
      for (int j = 0; j < Set::l; ++j) {
        std::memcpy(seeds_[slot * Set::l + j], job.seed[attempts_[slot].row], kSeedBytes);
        store<uint16_t>(seeds_[slot * Set::l + j] + kSeedBytes, attempts_[slot].number * Set::l + j);
      }
    }
    shake(seeds_, masks_, live * Set::l);
  }

  // w = NTT^-1(A * NTT(y)). Its high part follows mu, and its low part is kept.
  void commit(const DsaSign& job, int slot) {
    int64_t row = attempts_[slot].row;
    for (int j = 0; j < Set::l; ++j) {
      unpack_below<Set::kMaskBits>(Set::gamma1, masks_[slot * Set::l + j], z_[j]);
      forward(z_[j]);
    }
    std::memcpy(commitments_[slot], job.mu[row], kMuBytes);
    for (int i = 0; i < Set::k; ++i) {
      inverse_of_line(job.a[row] + i * Set::l * kN, z_, product_);
      for (int v = 0; v < kVectors; ++v) {
        Parts<I32> w = decompose<Set>(residue(product_.at[v]));
        product_.at[v] = w.high, low_[slot][i][v] = Low::of(w);
      }
      pack<Set::kHighBits>(product_, commitments_[slot] + kMuBytes + i * Set::kHighBytes);
    }
  }

  void multiply_by_c(const WidePolys& transforms, int slot, int index) {
    inverse_of_product(transforms[attempts_[slot].row] + index * kN, c_hat_[slot], product_);
    for (I32& value : product_.at) value = centred(value);
  }

  // r0 = LowBits(w - c * s2).
  bool low_parts_pass(const DsaSign& job, int slot) {
    I32 faults{};
    for (int i = 0; i < Set::k; ++i) {
      if ((i & 1) == 0) multiply_by_c(job.s2_hat, slot, i >> 1);
      for (int v = 0; v < kVectors; ++v) {
        low_[slot][i][v] = low_[slot][i][v].plus(-unpair(product_.at[v], i & 1));
        faults |= low_[slot][i][v].is_too_large();
      }
    }
    return passes(faults);
  }

  // z = y + c * s1, as the fields gamma1 - z.
  bool response_passes(const DsaSign& job, int slot) {
    I32 faults{};
    for (int j = 0; j < Set::l; ++j) {
      if ((j & 1) == 0) multiply_by_c(job.s1_hat, slot, j >> 1);
      unpack<Set::kMaskBits>(masks_[slot * Set::l + j], z_[j]);
      for (int v = 0; v < kVectors; ++v) {
        z_[j].at[v] -= unpair(product_.at[v], j & 1);
        faults |= reaches(Set::gamma1 - z_[j].at[v], Set::gamma1 - Set::beta);
      }
    }
    return passes(faults);
  }

  // h = MakeHint(-c * t0, w - c * s2 + c * t0).
  bool hints_pass(const DsaSign& job, int slot) {
    I32 faults{};
    int count = 0;
    for (int i = 0; i < Set::k; ++i) {
      multiply_by_c(job.t0_hat, slot, i);
      for (int word = 0, v = 0; word < kHintWords; ++word) {
        U32 bits{};
        for (int bit = 0; bit < 32; bit += kWidth, ++v) {
          faults |= reaches(product_.at[v], Set::gamma2);
          bits |= (U32)(low_[slot][i][v].plus(product_.at[v]).needs_hint() >> 31) & (U32{} + 1)
                                                                                        << lane_numbers() << bit;
        }
        count += ones(hints_[i * kHintWords + word] = or_of_lanes((I32)bits));
      }
    }
    return passes(faults | (Set::omega - count));
  }

  // sigEncode (Algorithm 26).
  void encode(int slot, uint8_t* signature) const {
    std::memcpy(signature, digests_[slot], Set::kDigestBytes);
    for (int j = 0; j < Set::l; ++j) pack<Set::kMaskBits>(z_[j], signature + Set::kDigestBytes + j * Set::kMaskBytes);
    for (int first = 0; first < Set::omega + Set::k; first += kWidth) {
      I32 bytes = hint_byte<Set>(hints_, first + lane_numbers());
      for (int i = 0; i < least(kWidth, Set::omega + Set::k - first); ++i)
        signature[Set::kHintsAt + first + i] = bytes[i];
    }
  }

  struct {
    int64_t row;
    int number;
  } attempts_[kSlots];
  uint8_t seeds_[kSlots * Set::l][kSeedBytes + 2], masks_[kSlots * Set::l][Set::kMaskBytes];
  uint8_t commitments_[kSlots][kMuBytes + Set::k * Set::kHighBytes], digests_[kSlots][Set::kDigestBytes];
  Low low_[kSlots][Set::k][kVectors];
  Poly c_hat_[kSlots];

  // Of the attempt at hand.
  Poly z_[Set::l], product_;
  int hints_[Set::k * kHintWords];
};

}  // namespace

template <>
void run(const DsaSign& job, Range rows) {
  with_set(job.k, [&]<class Set>(Set) { Scratch<Signer<Set>>(1)[0].sign(job, rows); });
  clear_stack();
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
