// The sampler that cuts SHAKE into bit fields.
#include "cuda/fields.cuh"
#include "cuda/shake.cuh"

namespace torchkem::cuda {
namespace {

// How the octets of fields fall into blocks of SHAKE.
struct Octets {
  int per_block;  // the most that end in one
  Divider by_per_block, by_bits;
};

// Layout   A thread per row. After each block, the warp writes out the octets that end in it, for all 32 rows.
//          A Plain job skips nothing and has no padding.
// Secrets  The seed and the output. Branches and addresses depend only on sizes and the thread's position.
template <bool Binomial, int Rate, bool Plain>
__global__ void __launch_bounds__(kBlock) sample_fields(SampleFields job, Octets octets, int64_t rows) {
  constexpr int kWords = Rate / 8;
  __shared__ uint64_t streams[kBlock][kWords + 4];  // two words of the last block, this one, and an odd stride
  uint64_t state[25], *mine = streams[threadIdx.x];
  start_shake<Rate>(state, job.seed[min(thread_index(), rows - 1)], 0, 0);
  int64_t first_row = thread_index() - lane();
  if (first_row >= rows) return;
  int tasks = min(rows - first_row, int64_t{kWarp}) * octets.per_block, total = job.out.width / 8, half = job.bits / 2;
  int16_t* out = job.out[first_row];

  // Ones in the low half less ones in the high half, is ones in the low half and zeros in the high, less `half`.
  auto binomial = [&, high_halves = (((1u << half) - 1) << half) * 0x10001](uint32_t& pair) {
    pair ^= high_halves;
    pair = __vsub2(__popc(pair & 0xffff) + (__popc(pair >> 16) << 16), half * 0x10001);
  };

  for (int done = 0, start = Plain ? 0 : -job.skip; done < total; start += Rate) {
    mine[0] = state[kWords - 2], mine[1] = state[kWords - 1];
    keccak::permute(state);
    TORCHKEM_UNROLL
    for (int i = 0; i < kWords; ++i) mine[2 + i] = state[i];
    __syncwarp();

    int ready = min(static_cast<int>(octets.by_bits(Plain ? start + Rate : max(start + Rate, 0))), total);
#pragma unroll 1
    for (int task = lane(); task < tasks; task += kWarp) {
      int row = octets.by_per_block(task), octet = done + task - row * octets.per_block;
      if (octet >= ready) continue;
      const uint64_t* stream = streams[threadIdx.x - lane() + row];
      uint4 fields = unpack_octet(job.bits, [&, first = 8 * (16 + octet * job.bits - start)](int bit) {
        bit += first;
        return __funnelshift_r(load<uint32_t>(stream, bit >> 5), load<uint32_t>(stream, (bit >> 5) + 1), bit);
      });
      if (Binomial) binomial(fields.x), binomial(fields.y), binomial(fields.z), binomial(fields.w);
      store(out, row * total + octet, Plain ? fields : first_values(fields, job.count - 8 * octet));
    }
    done = ready;
    __syncwarp();
  }
}

template <int Rate, bool Plain>
void launch_sampler(const SampleFields& job, int64_t rows, Stream stream) {
  int per_block = ceil_div(Rate, job.bits);
  launch(job.binomial ? sample_fields<true, Rate, Plain> : sample_fields<false, Rate, Plain>, rows, kBlock, stream, job,
         Octets{per_block, Divider::by(per_block), Divider::by(job.bits)}, rows);
}

}  // namespace

template <>
void run(const SampleFields& job, int64_t rows, Stream stream) {
  using keccak::kShake128Rate, keccak::kShake256Rate;
  if (job.rate == kShake256Rate) return launch_sampler<kShake256Rate, false>(job, rows, stream);
  bool plain = job.skip == 0 && job.count == job.out.width;
  (plain ? launch_sampler<kShake128Rate, true> : launch_sampler<kShake128Rate, false>)(job, rows, stream);
}

}  // namespace torchkem::cuda
