// The signing loop, in one kernel, since a graph cannot ask the host whether rows remain.
//
// Layout   A block of k warps makes up to 32 attempts in each round (schedule.cuh), a stage at a time. A sponge takes a
//          thread, and a transform a team. Each test runs on the attempts that passed the one before. While one warp
//          hashes the commitments, the multiprocessor's other blocks keep it busy.
// Secrets  Everything but A, each attempt's c, and which test ended it. A test looks at every coefficient. The attempts
//          lie in the workspace, which the block wipes.
#include <algorithm>

#include "core/dsa/hints.h"
#include "cuda/bytes/shake.cuh"
#include "cuda/common/move.cuh"
#include "cuda/dsa/challenge.cuh"
#include "cuda/dsa/schedule.cuh"

namespace torchkem::cuda {
namespace {

using namespace poly32;

enum Test { kLowParts, kResponse, kHints, kTests };

template <class Set>
struct Shared {
  Team::Tile tiles[2 * Set::k];
  Challenge challenges[kWarp];
  int hints[kWarp][Set::k * kHintWords];
  int faults[kTests][kWarp];  // of the last, the hints too
};

template <class Set>
struct Round {
  using Slot = DsaSign::Slot<Set>;
  using Low = LowPart<Set, int>;

  const DsaSign& job;
  Shared<Set>& shared;
  Slot* slots;
  const Schedule& schedule;
  const Team team{shared.tiles};

  // ExpandMask (Algorithm 34), still encoded.
  __device__ __forceinline__ void expand_masks() const {
    constexpr int kWords = Set::kMaskBytes / 8;
    int j = warp_in_block();
    if (j >= Set::l || lane() >= schedule.used) return;
    uint64_t state[25];
    start_shake<kRate, kSeedBytes>(state, job.seed[schedule.row], schedule.attempt * Set::l + j, 2);
#pragma unroll 1
    for (int done = 0; done < kWords; done += kRateWords) {
      keccak::permute(state);
      TORCHKEM_UNROLL
      for (int i = 0; i < kRateWords; ++i) {
        if (i < kWords % kRateWords || done + kRateWords <= kWords) store(slots[lane()].z[j], done + i, state[i]);
      }
    }
  }

  // w = NTT^-1(A * NTT(y)), as its encoded high part and its low part. A thread keeps its comb of that in quads.
  __device__ __forceinline__ void commit(int slot) const {
    int i = warp_in_block();
    Part w, low;
    matrix_product<Set>(team, shared.tiles, job.a[schedule.row_of(slot)], w,
                        [&](Part& y) { read_below(team, Set::gamma1, slots[slot].z[i], Set::kMaskBits, y); });
    TORCHKEM_UNROLL
    for (int j = 0; j < kValues; ++j) {
      Parts<int> parts = decompose<Set>(residue(w[j]));
      w[j] = parts.high, low[j] = Low::of(parts).doubled;
    }
    write_quads(low, slots[slot].low[i]);
    write_fields<Set::kHighBits>(team, w, slots[slot].w1[i]);
  }

  // c~ = H(mu || w1), and c = SampleInBall(c~).
  __device__ __forceinline__ void challenge() const {
    constexpr int kMuWords = kMuBytes / 8, kWords = Set::k * Set::kHighBytes / 8, kDigestWords = Set::kDigestBytes / 8;
    constexpr int kLast = (kMuWords + kWords) % kRateWords;  // the words in the last block
    if (lane() >= schedule.used) return;
    Slot& slot = slots[lane()];
    uint64_t state[25];
    TORCHKEM_UNROLL
    for (int i = 0; i < 25; ++i) state[i] = i < kMuWords ? load<uint64_t>(job.mu[schedule.row], i) : 0;
#pragma unroll 1
    for (int first = -kMuWords; first <= kWords; first += kRateWords) {
      bool is_last = first == kWords - kLast;
      TORCHKEM_UNROLL
      for (int i = 0; i < kRateWords; ++i) {
        if ((i >= kMuWords || first >= 0) && (i < kLast || !is_last)) state[i] ^= load<uint64_t>(slot.w1, first + i);
      }
      if (is_last) state[kLast] ^= keccak::kShakeSuffix, state[kRateWords - 1] ^= keccak::kLastPadBit;
      keccak::permute(state);
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < kDigestWords; ++i) store(slot.digest, i, state[i]);
    start_shake<kRate, Set::kDigestBytes>(state, slot.digest, 0, 0);
    shared.challenges[lane()].sample_vartime(state, Set::tau);
  }

  // Multiplies c by each of Polys transforms, for the slots whose lanes vote. f(slot, index, product, is_real) gives a
  // thread's faults. A team with nothing left to do repeats another's product, and must then change nothing.
  template <int Polys, class Check>
  __device__ __forceinline__ int test(Test which, bool vote, const WidePolys& transforms, Check f) const {
    Slots alive(vote);
#pragma unroll 1
    for (uint32_t item = team_in_block(); item - half() < Polys * alive.count; item += 2 * Set::k) {
      int slot = alive[item / Polys], index = item % Polys;
      const int32_t* transform = transforms[schedule.row_of(slot)] + index * kN;
      int4 reduced[kQuads];
      TORCHKEM_UNROLL
      for (int m = 0; m < kQuads; ++m) {
        Sums sums;
        sums.add(quad(team, transform, m), quad(team, slots[slot].c_hat, m));
        reduced[m] = sums.reduced();
      }
      Part product;
      inverse(team, reduced, product);
      for (int& value : product) value = centred(value);
      bool is_real = item < Polys * alive.count;
      uint32_t both =
          __reduce_add_sync(kAllLanes, static_cast<uint32_t>(f(slot, index, product, is_real)) << 16 * half());
      if (team.t == 0 && is_real) atomicAdd(&shared.faults[which][slot], both >> 16 * half() & 0xffff);
    }
    __syncthreads();
    return shared.faults[which][lane()];
  }

  // r0 = LowBits(w - c * s2).
  __device__ __forceinline__ bool low_parts_pass(bool vote) const {
    auto check = [&](int slot, int pair, const Part& cs2, bool is_real) {
      int faults = 0;
      TORCHKEM_UNROLL
      for (int which = 0; which < 2 && is_real; ++which) {
        Part low;
        read_quads(slots[slot].low[2 * pair + which], low);
        TORCHKEM_UNROLL
        for (int j = 0; j < kValues; ++j) {
          Low r0 = Low{low[j]}.plus(-unpair(cs2[j], which));
          faults |= r0.is_too_large(), low[j] = r0.doubled;
        }
        write_quads(low, slots[slot].low[2 * pair + which]);
      }
      return -(faults >> 31);
    };
    return test<Set::k / 2>(kLowParts, vote, job.s2_hat, check) == 0 && vote;
  }

  // z = y + c * s1, whose encoding replaces that of y.
  __device__ __forceinline__ bool response_passes(bool vote) const {
    auto check = [&](int slot, int pair, const Part& cs1, bool is_real) {
      int faults = 0;
#pragma unroll 1
      for (int which = 0; which < 2; ++which) {
        bool exists = is_real && 2 * pair + which < Set::l;
        uint8_t* encoded = slots[slot].z[0] + (2 * pair + which) * Set::kMaskBytes;
        Part fields = {};
        if (exists) {
          read_fields(team, encoded, Set::kMaskBits, fields);
          TORCHKEM_UNROLL
          for (int j = 0; j < kValues; ++j) {
            fields[j] -= unpair(cs1[j], which);
            faults |= reaches(Set::gamma1 - fields[j], Set::gamma1 - Set::beta);
          }
        }
        write_fields<Set::kMaskBits>(team, fields, encoded, exists);
      }
      return -(faults >> 31);
    };
    return test<ceil_div(Set::l, 2)>(kResponse, vote, job.s1_hat, check) == 0 && vote;
  }

  // h = MakeHint(-c * t0, w - c * s2 + c * t0). A c * t0 that is too large counts as too many hints.
  __device__ __forceinline__ bool hints_pass(bool vote) const {
    auto check = [&](int slot, int i, const Part& ct0, bool is_real) {
      Part low;
      read_quads(slots[slot].low[i], low);
      int faults = 0, word = 0;  // each of the first eight threads gathers one
      TORCHKEM_UNROLL
      for (int j = 0; j < kValues; ++j) {
        faults |= reaches(ct0[j], Set::gamma2);
        uint32_t bits = team_ballot(Low{low[j]}.plus(ct0[j]).needs_hint() < 0);
        word |= team.t == j / 2 ? bits << j % 2 * Team::kThreads : 0;
      }
      if (team.t < kHintWords && is_real) shared.hints[slot][i * kHintWords + team.t] = word;
      return ones(word) + (faults >> 31 & (Set::omega + 1));
    };
    return test<Set::k>(kHints, vote, job.t0_hat, check) <= Set::omega && vote;
  }

  // sigEncode (Algorithm 26), by a warp.
  __device__ __forceinline__ void encode(int slot) const {
    uint8_t* signature = job.signature[schedule.row_of(slot)];
    for (int at = lane(); at < Set::kDigestBytes; at += kWarp) signature[at] = slots[slot].digest[at];
    move(signature + Set::kDigestBytes, slots[slot].z[0], Set::l * Set::kMaskBytes);
#pragma unroll 1
    for (int at = lane(); at < Set::omega + Set::k; at += kWarp)
      signature[Set::kHintsAt + at] = hint_byte<Set>(shared.hints[slot], at);
  }

  __device__ __forceinline__ void read_quads(const int32_t* poly, Part& x) const {
    TORCHKEM_UNROLL
    for (int m = 0; m < kQuads; ++m) {
      int4 four = quad(team, poly, m);
      x[4 * m] = four.x, x[4 * m + 1] = four.y, x[4 * m + 2] = four.z, x[4 * m + 3] = four.w;
    }
  }

  __device__ __forceinline__ void write_quads(const Part& x, int32_t* poly) const {
    TORCHKEM_UNROLL
    for (int m = 0; m < kQuads; ++m)
      store(poly, team.t + Team::kThreads * m, int4{x[4 * m], x[4 * m + 1], x[4 * m + 2], x[4 * m + 3]});
  }
};

template <class Set>
__global__ void __launch_bounds__(Set::k* kWarp, kResidentBlocks<Set>)
    dsa_sign_loop(const __grid_constant__ DsaSign job, int rows, int quota) {
  __shared__ Shared<Set> shared;
  auto* slots = reinterpret_cast<DsaSign::Slot<Set>*>(job.workspace.data + job.kCounterBytes) + blockIdx.x * kWarp;
  Schedule schedule;
  const Round<Set> round{job, shared, slots, schedule};
  int most_used = 0;

  for (uint32_t number = 0; schedule.start_round(reinterpret_cast<int*>(job.workspace.data), rows, quota); ++number) {
    int used = schedule.used;
    most_used = max(most_used, used);
    if (warp_in_block() < kTests) shared.faults[warp_in_block()][lane()] = 0;
    round.expand_masks();
    __syncthreads();
#pragma unroll 1
    for (int slot = 0; slot < used; slot += 2) round.commit(min(slot + half(), used - 1));
    __syncthreads();
    if (warp_in_block() == number % Set::k) round.challenge();  // in turns, since warps belong to schedulers
    __syncthreads();
#pragma unroll 1
    for (int team = team_in_block(); team - half() < used; team += 2 * Set::k) {
      int slot = min(team, used - 1);
      shared.challenges[slot].transform_to(round.team, slots[slot].c_hat);
    }
    __syncthreads();

    auto [wins, gives_up] =
        schedule.end_round(round.hints_pass(round.response_passes(round.low_parts_pass(lane() < used))));
    if (warp_in_block() == 0 && (wins || gives_up)) *job.done[schedule.row] = wins;
    Slots winners(wins), losers(gives_up);
#pragma unroll 1
    for (int i = warp_in_block(); i < winners.count; i += Set::k) round.encode(winners[i]);
#pragma unroll 1
    for (int i = warp_in_block(); i < losers.count; i += Set::k)
      clear(job.signature[schedule.row_of(losers[i])], Set::kSignatureBytes);
  }
  for (int i = threadIdx.x; i < most_used * sizeof *slots / 16; i += Set::k * kWarp) store(slots, i, uint4{});
  for (int i = threadIdx.x; i < sizeof shared / 4; i += Set::k * kWarp) reinterpret_cast<volatile int*>(&shared)[i] = 0;
}

}  // namespace

template <>
void run(const DsaSign& job, int64_t rows, Stream stream) {
  int device, multiprocessors;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  check(cudaMemsetAsync(job.workspace.data, 0, sizeof(int), stream));
  with_set(job.k, [&]<class Set>(Set) {
    int room = (job.workspace.width - job.kCounterBytes) / (kWarp * sizeof(DsaSign::Slot<Set>));
    int most = std::min(room, multiprocessors * kResidentBlocks<Set>);
    int quota = std::min<int64_t>(kWarp, ceil_div(rows, most)), blocks = std::min<int64_t>(most, ceil_div(rows, quota));
    launch(dsa_sign_loop<Set>, blocks * Set::k * kWarp, Set::k * kWarp, stream, job, static_cast<int>(rows), quota);
  });
}

}  // namespace torchkem::cuda
