// Samplers that read SHAKE: a thread runs the sponge of one stream into shared memory, and its warp then writes
// all 32 out with coalesced stores.
#include "core/ntt/jobs.h"
#include "core/ntt/mod12289.h"
#include "core/ntt/mod3329.h"
#include "core/ntt/mod8380417.h"
#include "cuda/ntt/uniform.cuh"

namespace torchkem::cuda {
namespace {

// Where stream number `index` of a job starts.
template <int K, int N>
struct UniformStream {
  const uint8_t* rho;
  StreamTail tail;

  __device__ __forceinline__ UniformStream(const SampleUniform& job, uint32_t index) {
    uint32_t poly = index / ShakeStreams<N>::kPerPoly, entry = poly % (K * K);
    rho = job.rho[poly / (K * K)];
    tail = ShakeStreams<N>::uniform_tail(entry % K, entry / K, index % ShakeStreams<N>::kPerPoly);
  }
};

// Secrets  None.
template <int K, int N>
__global__ void __launch_bounds__(kUniformBlock) sample_uniform_vartime(SampleUniform job, int64_t streams) {
  constexpr int kLength = Candidates<N>::kLength, kPieces = kLength / 8;
  __shared__ Candidates<N> all[kUniformBlock];
  UniformStream<K, N> stream(job, min(thread_index(), streams - 1));
  all[threadIdx.x].fill_vartime(stream.rho, stream.tail, job.bound);

  __syncwarp();
  int64_t first = thread_index() - lane();
  int count = min(streams - first, int64_t{kWarp}), piece = lane() % kPieces;
  for (int i = lane() / kPieces; i < count; i += kWarp / kPieces) {
    store(job.out.data + (first + i) * kLength, piece, load<uint4>(all[threadIdx.x - lane() + i].kept, piece));
  }
}

// Layout   A warp per stream, for a batch so small that only the time of one sponge counts.
// Secrets  None.
template <int K, int N>
__global__ void __launch_bounds__(kBlock) sample_uniform_by_warp_vartime(SampleUniform job, int64_t streams) {
  if (warp_index() >= streams) return;
  UniformStream<K, N> stream(job, warp_index());
  WarpKeccak state;
  state.start_shake(keccak::kShake128Rate, stream.rho, stream.tail.value, stream.tail.bytes);
  Candidates<N>::fill_by_warp_vartime(state, job.out.data + warp_index() * Candidates<N>::kLength, 0, job.bound);
}

// Layout   Whole polynomials of 32-bit values would leave shared memory for too few threads. So the warp writes out
//          what each block gives, in whole 32-byte sectors, and the rest moves to the front of its thread's row.
// Secrets  None.
__global__ void __launch_bounds__(kBlock) sample_wide_uniform_vartime(SampleMatrix<int32_t> job, int64_t streams) {
  constexpr int kN = mod8380417::kN, kPerBlock = keccak::kShake128Rate / 3, kSector = 8;
  __shared__ alignas(16) int32_t kept[kBlock][kPerBlock + kSector + 4];  // four more spread the rows over the banks
  uint32_t stream = min(thread_index(), streams - 1), row = job.by_entries(stream);
  uint32_t entry = stream - row * job.k * job.columns, line = job.by_columns(entry);
  StreamTail tail = ShakeStreams<kN>::uniform_tail(entry - line * job.columns, line, 0);
  uint64_t state[25];
  start_shake<keccak::kShake128Rate>(state, job.rho[row], tail.value, tail.bytes);

  int32_t* mine = kept[threadIdx.x];
  int written = thread_index() < streams ? 0 : kN, filled = 0;
  int half = lane() / 16, piece = lane() % 16;
  int32_t* out = job.out.data + (thread_index() - lane() + half) * kN + 4 * piece;
#pragma unroll 1
  while (__any_sync(kAllLanes, written < kN)) {
    keccak::permute(state);
    int32_t* next = mine + filled;
    TORCHKEM_UNROLL
    for (int i = 0; i < kPerBlock; ++i) {
      int value = *next = candidate<24>(state, i) & mod8380417::kCandidateMask;
      if (value < job.bound) ++next;
    }
    filled = next - mine;
    int whole = filled & -kSector, ready = min(whole, kN - written);
    __syncwarp();
    TORCHKEM_UNROLL
    for (int i = 0; i < kWarp; i += 2) {
      int part = __shfl_sync(kAllLanes, written << 8 | ready, i + half);
      uint4 four = load<uint4>(kept[threadIdx.x - lane() + half + i], piece);
      if (4 * piece < (part & 255)) store(out + i * kN + (part >> 8), 0, four);
    }
    __syncwarp();
    for (int i = 0; i < 2; ++i) store(mine, i, load<uint4>(mine + whole, i));
    written += ready, filled -= whole;
  }
}

// Sixteen coefficients from Eta words.
template <int Eta>
__device__ __forceinline__ uint4 cbd16(const uint32_t* words) {
  if (Eta == mod12289::kEta) {
    auto four = [&](int i) {
      uint2 bits = load<uint2>(words, i);
      return __byte_perm(mod12289::cbd2(bits.x), mod12289::cbd2(bits.y), 0x6420);
    };
    return {four(0), four(1), four(2), four(3)};
  }
  if (Eta == 3) {
    uint32_t a = words[0], b = words[1], c = words[2];
    return {mod3329::cbd4<3>(a), mod3329::cbd4<3>(__funnelshift_r(a, b, 24)),
            mod3329::cbd4<3>(__funnelshift_r(b, c, 16)), mod3329::cbd4<3>(c >> 8)};
  }
  // With eta = 2, each nibble becomes its coefficient plus 2, and then picks that coefficient from two registers.
  auto biased = [](uint32_t bits) {
    uint32_t counts = bits - (bits >> 1 & 0x55555555);
    return (counts & 0x33333333) + 0x22222222 - (counts >> 2 & 0x33333333);
  };
  auto pick = [](uint32_t nibbles) { return __byte_perm(0x0100fffe, 0x00000002, nibbles); };
  uint2 bits = load<uint2>(words);
  uint32_t low = biased(bits.x), high = biased(bits.y);
  return {pick(low), pick(low >> 16), pick(high), pick(high >> 16)};
}

// With the first and last rounds outside the loop, the compiler drops the work on zeros and on words that are not read.
__device__ __forceinline__ void permute_with_bare_ends(uint64_t (&state)[25]) {
  const uint64_t* constants = keccak::kDeviceConstants.of;
  uint64_t other[25];
  keccak::round(state, other, constants[0]);
#pragma unroll 1
  for (int i = 1; i < keccak::kRounds - 1; i += 2) {
    keccak::round(other, state, constants[i]);
    keccak::round(state, other, constants[i + 1]);
  }
  keccak::round(other, state, constants[keccak::kRounds - 1]);
}

// Bounds   out lies in [-Eta, Eta].
// Secrets  The seed and the output. Branches and addresses depend only on the thread's position.
template <int Eta, int N>
__global__ void __launch_bounds__(kBlock) sample_cbd(SampleCbd job, int64_t streams) {
  using Streams = ShakeStreams<N>;
  constexpr int kLength = Streams::kLength, kPieces = kLength / 16;
  constexpr int kWords = kLength * Eta / 32, kRateWords = keccak::kShake256Rate / 8;
  __shared__ uint64_t squeezed[kBlock][kWords + 1];  // an odd stride avoids bank conflicts
  uint32_t stream = min(thread_index(), streams - 1), poly = stream / Streams::kPerPoly, row = job.by_count(poly);
  StreamTail tail = Streams::noise_tail(job.first + poly - row * job.count, stream % Streams::kPerPoly);
  uint64_t state[25];
  start_shake<keccak::kShake256Rate>(state, job.seed[row], tail.value, tail.bytes);

#pragma unroll 1
  for (int done = 0; done < kWords; done += kRateWords) {
    kWords <= kRateWords ? permute_with_bare_ends(state) : keccak::permute(state);
    TORCHKEM_UNROLL
    for (int i = 0; i < kRateWords; ++i) {
      if (done + i < kWords) squeezed[threadIdx.x][done + i] = state[i];
    }
  }

  __syncwarp();
  int64_t first = thread_index() - lane();
  int count = min(streams - first, int64_t{kWarp}), piece = lane() % kPieces;
  int8_t* out = job.out.data + (first + lane() / kPieces) * kLength;
  const auto* mine = squeezed + (threadIdx.x - lane() + lane() / kPieces);
  TORCHKEM_UNROLL
  for (int i = 0; i < kWarp; i += kWarp / kPieces) {
    uint4 values = cbd16<Eta>(reinterpret_cast<const uint32_t*>(mine[i]) + Eta * piece);
    if (i < count - lane() / kPieces) store(out + i * kLength, piece, values);
  }
}

template <int K, int N>
void run_uniform(const SampleUniform& job, int64_t rows, Stream stream) {
  int64_t streams = rows * K * K * ShakeStreams<N>::kPerPoly;
  if (streams <= WarpKeccak::kMostAtOnce)
    return launch_beside_others(sample_uniform_by_warp_vartime<K, N>, job, streams, stream);
  launch(sample_uniform_vartime<K, N>, streams, kUniformBlock, stream, job, streams);
}

template <int Eta, int N>
void run_cbd(const SampleCbd& job, int64_t rows, Stream stream) {
  int64_t streams = rows * job.count * ShakeStreams<N>::kPerPoly;
  launch(sample_cbd<Eta, N>, streams, kBlock, stream, job, streams);
}

}  // namespace

template <>
void run(const SampleUniform& job, int64_t rows, Stream stream) {
  using mod3329::kN;
  (job.k == 2 ? run_uniform<2, kN> : job.k == 3 ? run_uniform<3, kN> : run_uniform<4, kN>)(job, rows, stream);
}

template <>
void run(const Mod12289<SampleUniform>& job, int64_t rows, Stream stream) {
  (job.n == 512 ? run_uniform<1, 512> : run_uniform<1, 1024>)(job, rows, stream);
}

template <>
void run(const SampleMatrix<int32_t>& job, int64_t rows, Stream stream) {
  int64_t streams = rows * job.k * job.columns;
  launch(sample_wide_uniform_vartime, streams, kBlock, stream, job, streams);
}

template <>
void run(const SampleCbd& job, int64_t rows, Stream stream) {
  (job.eta == 2 ? run_cbd<2, mod3329::kN> : run_cbd<3, mod3329::kN>)(job, rows, stream);
}

template <>
void run(const Mod12289<SampleCbd>& job, int64_t rows, Stream stream) {
  (job.n == 512 ? run_cbd<mod12289::kEta, 512> : run_cbd<mod12289::kEta, 1024>)(job, rows, stream);
}

}  // namespace torchkem::cuda
