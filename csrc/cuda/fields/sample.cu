// The sampler that cuts SHAKE into bit fields.
#include "core/fields/jobs.h"
#include "cuda/bytes/shake.cuh"
#include "cuda/bytes/warp_keccak.cuh"
#include "cuda/fields/octets.cuh"

namespace torchkem::cuda {
namespace {

// How the octets of fields fall into blocks of SHAKE.
struct Octets {
  int per_block;  // the most that end in one
  Divider by_per_block, by_bits;
};

// Like unpack_octet, with each field's ones in its low half less those in its high half. PerWord fields fit 32 bits.
template <int PerWord, class BitsAt>
__device__ __forceinline__ uint4 binomial_octet(int bits, BitsAt bits_at) {
  // That is the ones in the low half and the zeros in the high half, less the length of a half.
  const uint32_t half = bits / 2, whole = (1u << bits) - 1, high = whole >> half << half;
  auto count = [&](int i) {
    int shift = i % PerWord * bits;
    return __popc((bits_at(i * bits - shift) ^ high << shift) & whole << shift);
  };
  auto pair = [&](int i) { return __vsub2(count(2 * i) + (count(2 * i + 1) << 16), half * 0x10001); };
  return {pair(0), pair(1), pair(2), pair(3)};
}

// From a stream that holds two words of the last block, and then the block that begins at byte `start` of the fields.
template <bool Binomial, int PerWord>
__device__ __forceinline__ uint4 octet_of(const SampleFields& job, const uint64_t* stream, int octet, int start) {
  auto bits_at = [&, first = 8 * (16 + octet * job.bits - start)](int bit) {
    bit += first;
    return __funnelshift_r(load<uint32_t>(stream, bit >> 5), load<uint32_t>(stream, (bit >> 5) + 1), bit);
  };
  return Binomial ? binomial_octet<PerWord>(job.bits, bits_at) : unpack_octet(job.bits, bits_at);
}

// Layout   A thread per row. After each block, the warp writes out the octets that end in it, for all 32 rows.
//          Unless Bits is 0, the fields have so many bits, nothing is skipped, and there is no padding.
// Secrets  The seed and the output. Branches and addresses depend only on sizes and the thread's position.
template <bool Binomial, int Rate, int Bits>
__global__ void __launch_bounds__(kBlock) sample_fields(SampleFields job, Octets octets, int64_t rows) {
  constexpr int kWords = Rate / 8, kPerWord = Bits != 0 && Bits <= 8 ? 4 : 2;
  if constexpr (Bits != 0) job.bits = Bits, job.skip = 0, octets.per_block = ceil_div(Rate, Bits);
  __shared__ uint64_t streams[kBlock][kWords + 4];  // two words of the last block, this one, and an odd stride
  uint64_t state[25], *mine = streams[threadIdx.x];
  start_shake<Rate>(state, job.seed[min(thread_index(), rows - 1)], 0, 0);
  int64_t first_row = thread_index() - lane();
  if (first_row >= rows) return;
  int tasks = min(rows - first_row, int64_t{kWarp}) * octets.per_block, total = job.out.width / 8;
  int16_t* out = job.out[first_row];

  for (int done = 0, start = -job.skip; done < total; start += Rate) {
    mine[0] = state[kWords - 2], mine[1] = state[kWords - 1];
    keccak::permute(state);
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) mine[2 + i] = state[i];
    __syncwarp();

    int ready = min(static_cast<int>(octets.by_bits(max(start + Rate, 0))), total);
#pragma unroll 1
    for (int task = lane(); task < tasks; task += kWarp) {
      int row = octets.by_per_block(task), octet = done + task - row * octets.per_block;
      if (octet >= ready) continue;
      uint4 fields = octet_of<Binomial, kPerWord>(job, streams[threadIdx.x - lane() + row], octet, start);
      store(out, row * total + octet, Bits ? fields : first_values(fields, job.count - 8 * octet));
    }
    done = ready;
    __syncwarp();
  }
}

// Layout   A warp per row, for a batch so small that only the time of one sponge counts.
// Secrets  As above.
__global__ void __launch_bounds__(kBlock) sample_fields_by_warp(SampleFields job, Octets octets, int64_t rows) {
  __shared__ uint64_t streams[kWarps][2 + kWarp];
  int64_t row = warp_index();
  if (row >= rows) return;
  uint64_t* stream = streams[warp_in_block()];
  WarpKeccak state;
  state.start_shake(job.rate, job.seed[row], 0, 0);

  for (int done = 0, total = job.out.width / 8, start = -job.skip; done < total; start += job.rate) {
    if (unsigned place = lane() + 2 - job.rate / 8; place < 2) stream[place] = state.word;
    state.permute();
    stream[2 + lane()] = state.word;
    __syncwarp();
    int ready = min(static_cast<int>(octets.by_bits(max(start + job.rate, 0))), total);
    for (int octet = done + lane(); octet < ready; octet += kWarp) {
      uint4 fields =
          job.binomial ? octet_of<true, 2>(job, stream, octet, start) : octet_of<false, 2>(job, stream, octet, start);
      store(job.out[row], octet, first_values(fields, job.count - 8 * octet));
    }
    done = ready;
    __syncwarp();
  }
}

auto kernel_for(const SampleFields& job) {
  constexpr int k128 = keccak::kShake128Rate, k256 = keccak::kShake256Rate;
  if (job.rate == k256) return job.binomial ? sample_fields<true, k256, 0> : sample_fields<false, k256, 0>;
  if (job.skip == 0 && job.count == job.out.width) {  // Saber's matrix, and its three secrets
    if (!job.binomial && job.bits == 13) return sample_fields<false, k128, 13>;
    if (job.binomial && job.bits == 10) return sample_fields<true, k128, 10>;
    if (job.binomial && job.bits == 8) return sample_fields<true, k128, 8>;
    if (job.binomial && job.bits == 6) return sample_fields<true, k128, 6>;
  }
  return job.binomial ? sample_fields<true, k128, 0> : sample_fields<false, k128, 0>;
}

}  // namespace

template <>
void run(const SampleFields& job, int64_t rows, Stream stream) {
  int per_block = ceil_div(job.rate, job.bits);
  Octets octets{per_block, Divider::by(per_block), Divider::by(job.bits)};
  bool few = rows <= 2 * WarpKeccak::kMostAtOnce;  // the other way here is a whole thread
  launch(few ? sample_fields_by_warp : kernel_for(job), few ? rows * kWarp : rows, kBlock, stream, job, octets, rows);
}

}  // namespace torchkem::cuda
