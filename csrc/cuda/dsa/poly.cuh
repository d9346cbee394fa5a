// Polynomials mod q = 8380417 in registers. Each half of a warp is a team that holds one; see cuda/ntt/transform.cuh.
//
// Secrets  The coefficients. Branches and addresses depend only on the thread's position.
#pragma once

#include "core/dsa/rounding.h"
#include "cuda/common/ptx.cuh"
#include "cuda/ntt/transform.cuh"

namespace torchkem::cuda::poly32 {

using namespace dsa;

using Team = ntt::Team<Transform, 16, 16>;
using F = Team::F;
using Part = Team::Part;

constexpr int kValues = 16, kQuads = kValues / 4;

__device__ __forceinline__ int half() { return lane() / Team::kThreads; }
__device__ __forceinline__ int team_in_block() { return threadIdx.x / Team::kThreads; }

// Of a ballot, this team's lanes.
__device__ __forceinline__ uint32_t team_ballot(bool vote) {
  return __byte_perm(__ballot_sync(kAllLanes, vote), 0, half() ? 0x4432 : 0x4410);
}

// A comb of little-endian fields at any address. It reads the aligned words that they lie in.
__device__ __forceinline__ void read_fields(const Team& team, const uint8_t* poly, int bits, Part& x) {
  int offset = reinterpret_cast<uintptr_t>(poly) % 4;
  TORCHKEM_UNROLL
  for (int j = 0; j < kValues; ++j) {
    // Two rounds of the team take whole words, and so does one if the fields are even.
    int odd = j & bits & 1, bit = 8 * offset + bits * (team.t + Team::kThreads * odd);
    const uint8_t* at = poly - offset + 4 * (bit >> 5) + 2 * bits * (j - odd);
    uint32_t next = (bit & 31) + bits > 32 ? load<uint32_t>(at, 1) : 0;
    x[j] = __funnelshift_r(load<uint32_t>(at), next, bit) & ((1 << bits) - 1);
  }
}

// BitUnpack (Algorithm 19), whose fields are `top` less each value.
__device__ __forceinline__ void read_below(const Team& team, int top, const uint8_t* poly, int bits, Part& x) {
  read_fields(team, poly, bits, x);
  for (int& value : x) value = top - value;
}

template <int Bits>
__device__ __forceinline__ void write_fields(const Team& team, Part& comb, uint8_t* poly, bool wanted = true) {
  team.comb_to_run(comb);
  team.encode<Bits>(comb, poly, wanted);
}

// A transform in memory is in its natural order. So that accesses coalesce, a thread takes every 16th quad of it.
__device__ __forceinline__ int4 quad(const Team& team, const int32_t* poly, int m) {
  return load<int4>(poly, team.t + Team::kThreads * m);
}

// The same quad of the runs in a tile.
__device__ __forceinline__ int4& quad(const Team& team, Team::Tile& tile, int m) {
  return reinterpret_cast<int4*>(tile.at[team.t / 4 + 4 * m])[team.t % 4];
}

// Leaves NTT(a comb) in the team's tile. Each layer adds 5q/4 to the size of the values.
__device__ __forceinline__ void transform(const Team& team, Part& x) {
  team.forward(x);
  team.write_run(x);
}

// Stores it instead, in [0, q).
__device__ __forceinline__ void transform_to(const Team& team, Part& x, int32_t* out) {
  constexpr F::Factor kOne = F::factor(1);
  team.forward(x);
  for (int& value : x) value = residue(F::multiply(value, kOne));
  team.write_run(x);
  __syncwarp();
  TORCHKEM_UNROLL
  for (int m = 0; m < kQuads; ++m) store(out, team.t + Team::kThreads * m, quad(team, team.tile(), m));
}

// A quad of sums of up to eight products, each of a value in [0, q) and one that `transform` gave: below 2^53 in size.
struct Sums {
  int64_t of[4] = {};

  __device__ __forceinline__ void add(int4 a, int4 b) {
    of[0] = mad_wide(a.x, b.x, of[0]), of[1] = mad_wide(a.y, b.y, of[1]);
    of[2] = mad_wide(a.z, b.z, of[2]), of[3] = mad_wide(a.w, b.w, of[3]);
  }

  // Each over 2^32, mod q (Montgomery), and below q in size.
  __device__ __forceinline__ int4 reduced() const {
    auto one = [](int64_t x) {
      return static_cast<int>(mad_wide(static_cast<uint32_t>(x) * kInverseOfQ, -kQ, x) >> 32);
    };
    return {one(of[0]), one(of[1]), one(of[2]), one(of[3])};
  }
};

// The comb of NTT^-1(reduced sums), in (-q/4, 5q/4).
__device__ __forceinline__ void inverse(const Team& team, const int4 (&sums)[kQuads], Part& x) {
  constexpr F::Factor kScale = F::factor(kMontgomeryScale);
  __syncwarp();
  TORCHKEM_UNROLL
  for (int m = 0; m < kQuads; ++m) quad(team, team.tile(), m) = sums[m];
  __syncwarp();
  team.read_run(team.tile(), x);
  team.inverse_unscaled(x);
  for (int& value : x) value = F::multiply(value, kScale);
}

// NTT^-1(A * NTT(v) + any other products), by a block of k warps for two rows at once, one in each half of every warp.
// Warp j calls read(comb) for v[j], and warp i is left with a comb of polynomial i of the result. The other products
// come from more(sums, m), for each quad m.
template <class Set, class Read, class More>
__device__ __forceinline__ void matrix_product(const Team& team, Team::Tile* tiles, const int32_t* a, Part& x,
                                               Read read, More more) {
  const int32_t* line = a + warp_in_block() * Set::l * kN;
  for (int at = 32 * team.t; at < Set::l * kN; at += 32 * Team::kThreads) prefetch_l2(line + at);
  if (warp_in_block() < Set::l) read(x), transform(team, x);
  __syncthreads();
  int4 reduced[kQuads];
  TORCHKEM_UNROLL
  for (int m = 0; m < kQuads; ++m) {
    Sums sums;
    TORCHKEM_UNROLL
    for (int j = 0; j < Set::l; ++j) sums.add(quad(team, line + j * kN, m), quad(team, tiles[2 * j + half()], m));
    more(sums, m);
    reduced[m] = sums.reduced();
  }
  __syncthreads();
  inverse(team, reduced, x);
}

template <class Set, class Read>
__device__ __forceinline__ void matrix_product(const Team& team, Team::Tile* tiles, const int32_t* a, Part& x,
                                               Read read) {
  matrix_product<Set>(team, tiles, a, x, read, [](Sums&, int) {});
}

// How many such blocks share a multiprocessor, which leaves each thread 80 registers.
template <class Set>
constexpr int kResidentBlocks = 24 / Set::k;

}  // namespace torchkem::cuda::poly32
