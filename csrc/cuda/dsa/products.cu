// The transforms of keys, and the products of key generation and verification. Teams past the last row repeat it.
#include "core/dsa/hints.h"
#include "cuda/dsa/poly.cuh"

namespace torchkem::cuda {
namespace {

using namespace poly32;

// Layout   A team for each polynomial of the result.
// Secrets  The fields and the output. Branches and addresses depend only on sizes and the thread's position.
template <int Bits>
__global__ void __launch_bounds__(kBlock) transform_fields(TransformFields job, int64_t outputs) {
  __shared__ Team::Tile tiles[Team::kPerBlock];
  Team team(tiles);
  uint32_t output = Team::row(outputs), row = job.by_outputs(output);
  int poly = (output - row * (job.out.width / kN)) << job.paired;
  Part x, second;
  read_fields(team, job.in[row] + poly * poly_bytes(Bits), Bits, x);
  for (int& value : x) value = job.base + job.step * value;
  if (job.paired && poly + 1 < job.polys) {
    read_fields(team, job.in[row] + (poly + 1) * poly_bytes(Bits), Bits, second);
    TORCHKEM_UNROLL
    for (int j = 0; j < kValues; ++j) x[j] += (job.base + job.step * second[j]) * (1 << job.kPairShift);
  }
  transform_to(team, x, job.out.data + int64_t{output} * kN);
}

__device__ __forceinline__ int64_t row_of_half(int64_t rows) { return min(int64_t{blockIdx.x} * 2 + half(), rows - 1); }

// Layout   As matrix_product's.
// Secrets  s1, s2 and t0. Branches and addresses depend only on the thread's position.
template <class Set>
__global__ void __launch_bounds__(Set::k* kWarp, kResidentBlocks<Set>)
    dsa_key_product(DsaKeyProduct job, int64_t rows) {
  __shared__ Team::Tile tiles[2 * Set::k];
  Team team(tiles);
  int64_t row = row_of_half(rows);
  int i = warp_in_block();
  auto read_secret = [&](int poly, Part& x) {
    read_below(team, Set::eta, job.secrets[row] + poly * Set::kSmallBytes, Set::kSmallBits, x);
  };
  Part t1, t0;
  matrix_product<Set>(team, tiles, job.a[row], t1, [&](Part& s1) { read_secret(i, s1); });
  read_secret(Set::l + i, t0);
  TORCHKEM_UNROLL
  for (int j = 0; j < kValues; ++j) t1[j] = residue(t1[j] + t0[j]);
  team.comb_to_run(t1);
  TORCHKEM_UNROLL
  for (int j = 0; j < kValues; ++j) {
    Parts<int> t = power2round(t1[j]);
    t1[j] = t.high, t0[j] = t.low;
  }
  team.encode<kT1Bits>(t1, job.public_key[row] + kRhoBytes + i * poly_bytes(kT1Bits));
  team.encode<kDroppedBits>(t0, job.t0[row] + i * poly_bytes(kDroppedBits));
  if (i == 0 && team.t < kRhoBytes / 16) store(job.public_key[row], team.t, load<uint4>(job.rho[row], team.t));
}

// Layout   As matrix_product's. The last warp also reads the hints, since in two of the sets it has no part of z.
// Secrets  None.
template <class Set>
__global__ void __launch_bounds__(Set::k* kWarp, kResidentBlocks<Set>)
    dsa_recover_vartime(DsaRecover job, int64_t rows) {
  __shared__ Team::Tile tiles[2 * Set::k];
  __shared__ uint8_t encoded[2][Set::omega + Set::k];
  __shared__ uint32_t hints[2][Set::k * kHintWords];
  __shared__ bool faulty[2][Set::k];
  Team team(tiles);
  int64_t row = row_of_half(rows);
  int i = warp_in_block(), faults = 0;
  const uint8_t* signature = job.signature[row];

  if (i == Set::k - 1) {
    for (int at = team.t; at < Set::omega + Set::k; at += Team::kThreads)
      encoded[half()][at] = signature[Set::kHintsAt + at];
    for (int at = team.t; at < Set::k * kHintWords; at += Team::kThreads) hints[half()][at] = 0;
    __syncwarp();
    for (int at = team.t; at < Set::omega + Set::k; at += Team::kThreads) {
      Hint hint = read_hint_vartime<Set>(encoded[half()], at);
      faults |= -hint.malformed;
      if (hint.bit >= 0) atomicOr(&hints[half()][hint.bit >> 5], 1u << (hint.bit & 31));
    }
  }

  Part w;
  auto read_z = [&](Part& z) {
    read_below(team, Set::gamma1, signature + Set::kDigestBytes + i * Set::kMaskBytes, Set::kMaskBits, z);
    for (int value : z) faults |= reaches(value, Set::gamma1 - Set::beta);
  };
  matrix_product<Set>(team, tiles, job.a[row], w, read_z, [&](Sums& sums, int m) {
    // Here, so that the product's last barrier comes between this and its reader.
    if (bool any = m == 0 && team_ballot(faults < 0); m == 0 && team.t == 0) faulty[half()][i] = any;
    sums.add(quad(team, job.t1_hat[row] + i * kN, m), quad(team, job.c_hat[row], m));
  });
  if (i == 0) {
    bool any = team_ballot(team.t < Set::k && faulty[half()][team.t]);
    if (team.t == 0) *job.well_formed[row] = !any;
  }

  team.comb_to_run(w);
  int mine = hints[half()][i * kHintWords + team.t / 2] >> team.t % 2 * kValues;
  TORCHKEM_UNROLL
  for (int j = 0; j < kValues; ++j) w[j] = use_hint<Set>(residue(w[j]), mine << (31 - j) >> 31);
  team.encode<Set::kHighBits>(w, job.w1[row] + i * Set::kHighBytes);
}

template <class Set, class Job>
void launch_block_per_pair(void (*kernel)(Job, int64_t), const Job& job, int64_t rows, Stream stream) {
  launch(kernel, ceil_div(rows, 2) * Set::k * kWarp, Set::k * kWarp, stream, job, rows);
}

}  // namespace

template <>
void run(const TransformFields& job, int64_t rows, Stream stream) {
  auto kernel = job.bits == 3    ? transform_fields<3>
                : job.bits == 4  ? transform_fields<4>
                : job.bits == 10 ? transform_fields<10>
                                 : transform_fields<13>;
  int64_t outputs = rows * (job.out.width / kN);
  launch(kernel, outputs * Team::kThreads, kBlock, stream, job, outputs);
}

template <>
void run(const DsaKeyProduct& job, int64_t rows, Stream stream) {
  with_set(job.k, [&]<class Set>(Set) { launch_block_per_pair<Set>(dsa_key_product<Set>, job, rows, stream); });
}

template <>
void run(const DsaRecover& job, int64_t rows, Stream stream) {
  with_set(job.k, [&]<class Set>(Set) { launch_block_per_pair<Set>(dsa_recover_vartime<Set>, job, rows, stream); });
}

}  // namespace torchkem::cuda
