// The samplers of secrets and of challenges. A thread runs the sponge of one stream into shared memory.
#include "cuda/bytes/shake.cuh"
#include "cuda/dsa/challenge.cuh"

namespace torchkem::cuda {
namespace {

using namespace poly32;

// Layout   The warp then encodes its 32 polynomials, a word to a thread.
// Secrets  The seed and the output. See SmallPoly.
template <class Set>
__global__ void __launch_bounds__(kBlock) sample_secrets(SampleSecrets job, int64_t streams) {
  constexpr uint32_t kPolys = Set::l + Set::k, kWords = Set::kSmallBytes / 4;
  __shared__ alignas(4) SmallPoly<Set> polys[kBlock];
  uint32_t stream = min(thread_index(), streams - 1);
  uint64_t state[25];
  start_shake<kRate, kSeedBytes>(state, job.seed[stream / kPolys], stream % kPolys, 2);
#pragma unroll 1
  for (int filled = 0; filled < kN;) {
    keccak::permute(state);
    TORCHKEM_UNROLL
    for (int i = 0; i < 2 * kRateWords; ++i) filled = polys[threadIdx.x].take(state[i / 2] >> i % 2 * 32, filled);
  }

  __syncwarp();
  int64_t first = thread_index() - lane();
  for (uint32_t i = lane(); i < kWords * kWarp && first + i / kWords < streams; i += kWarp) {
    store(job.out.data + first * Set::kSmallBytes, i, polys[threadIdx.x - lane() + i / kWords].packed(i % kWords));
  }
}

// Layout   The warp's two teams then transform its 32 polynomials.
// Secrets  None.
__global__ void __launch_bounds__(kBlock) sample_challenge_vartime(SampleChallenge job, int64_t rows) {
  __shared__ Challenge challenges[kBlock];
  __shared__ Team::Tile tiles[Team::kPerBlock];
  const uint8_t* digest = job.digest[min(thread_index(), rows - 1)];
  uint64_t state[25] = {};
  TORCHKEM_UNROLL
  for (int i = 0; i <= 8; ++i) {
    state[i] = 8 * i < job.digest.width    ? load<uint64_t>(digest, i)
               : 8 * i == job.digest.width ? keccak::kShakeSuffix
                                           : 0;
  }
  state[kRateWords - 1] = keccak::kLastPadBit;
  challenges[threadIdx.x].sample_vartime(state, job.tau);

  __syncwarp();
  Team team(tiles);
  int64_t first = thread_index() - lane();
#pragma unroll 1
  for (int i = 0; i < kWarp && first + i < rows; i += 2) {
    challenges[threadIdx.x - lane() + i + half()].transform_to(team, job.out[min(first + i + half(), rows - 1)]);
  }
}

}  // namespace

template <>
void run(const SampleSecrets& job, int64_t rows, Stream stream) {
  with_set(job.k, [&]<class Set>(Set) {
    int64_t streams = rows * (Set::l + Set::k);
    launch(sample_secrets<Set>, streams, kBlock, stream, job, streams);
  });
}

template <>
void run(const SampleChallenge& job, int64_t rows, Stream stream) {
  launch(sample_challenge_vartime, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
