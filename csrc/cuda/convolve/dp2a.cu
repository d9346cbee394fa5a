// The "dp2a" engine: each instruction multiplies two 16-bit coefficients of a by two bytes of B, and adds them.
//
// Layout   A team of ceil(n / 16) threads per polynomial of the result, and as many teams as fit in a block. A thread
//          sums 16 consecutive coefficients. B is in shared memory in descending order, so that the bytes that meet a
//          pair of a are adjacent; the thread holds its window twice, one copy shifted by a byte.
// Exact    Sums wrap at 2^32, which suits a power of two. Any other q reduces them after 128 terms, each below 2^23.
//          A wide b takes two passes, high limb first.
// Secrets  a, b and out. Branches and addresses depend only on sizes and the thread's position.
#include "cuda/common/ptx.cuh"
#include "cuda/convolve/engines.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kRun = 16;  // coefficients per thread, and terms per step
constexpr int kStepsPerReduction = 128 / kRun;
static_assert(kBlock * kRun >= kMaxConvolution);

struct Teams {
  int size, per_block;
  Divider by_size, by_height;
};

// One thread's part in its team.
struct Member {
  uint16_t* a;    // 16 * size coefficients, with zeros from n on
  uint8_t* down;  // down[i] = B[16 * size - 1 - i]
  int index, size;

  __device__ __forceinline__ void fill_a(const Convolve& job, const uint8_t* poly) const {
    int values[kRun];
    read_residues(job.a, poly, job.n, kRun * index, 1, values);
    put_run(values);
  }

  __device__ __forceinline__ void fill_b(const Convolve& job, const uint8_t* poly, int limb) const {
    int first = kRun * index, plain[kRun], wrapped[kRun];
    read_residues(job.b, poly, job.n, first, 1, plain);
    int before = job.ring.linear ? job.b.residue(poly, (first ? first : job.n) - 1) : 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < kRun; ++i) wrapped[i] = job.ring.wrap(plain[i], i ? plain[i - 1] : before);
    if (job.ring.linear && first == 0) plain[0] = wrapped[0];
    take_limb(job, limb, plain);
    take_limb(job, limb, wrapped);

    auto word = [&](int top) { return low_bytes(plain[top], plain[top - 1], plain[top - 2], plain[top - 3]); };
    store(down, size - 1 - index, uint4{word(15), word(11), word(7), word(3)});
    uint8_t* to = down + kRun * size - 1 + job.n - first;
    TORCHKEM_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (i < job.n - first) to[-i] = wrapped[i];
    }
  }

  // Makes these values this thread's run of a.
  template <class T>
  __device__ __forceinline__ void put_run(const T (&values)[kRun]) const {
    TORCHKEM_UNROLL
    for (int half = 0; half < kRun; half += 8) {
      make_octet(half, [&](int i) { return values[i]; }).write(a + kRun * index, half, kRun);
    }
  }

  // Adds the terms of a[16 * step ... 16 * step + 15].
  __device__ __forceinline__ void accumulate(int step, uint32_t (&sums)[kRun]) const {
    uint32_t pairs[8], window[9] = {}, shifted[8];
    load_words<8>(a + kRun * step, pairs);
    load_words<8>(down + kRun * (size - 1 - index + step), window);
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) shifted[i] = __funnelshift_r(window[i], window[i + 1], 8);
    TORCHKEM_UNROLL
    for (int pair = 0; pair < 8; ++pair) {
      TORCHKEM_UNROLL
      for (int k = 0; k < kRun; ++k) {
        int byte = kRun - 1 - k + 2 * pair;
        uint32_t word = byte % 2 ? shifted[byte / 4] : window[byte / 4];
        sums[k] = byte & 2 ? dp2a_high_u16_s8(pairs[pair], word, sums[k]) : dp2a_low_u16_s8(pairs[pair], word, sums[k]);
      }
    }
  }
};

__global__ void __launch_bounds__(kBlock, 6) convolve_dp2a(ConvolveDp2a job, Teams teams, int64_t polys) {
  __shared__ alignas(16) uint16_t all_a[kBlock * kRun];
  __shared__ alignas(16) uint8_t all_down[2 * kBlock * kRun];
  int team = teams.by_size(threadIdx.x), first = team * teams.size;
  int64_t poly = int64_t{blockIdx.x} * teams.per_block + team;
  bool active = team < teams.per_block && poly < polys;
  uint32_t row = teams.by_height(poly);
  int line = poly - row * job.height;
  Member member{all_a + kRun * first, all_down + 2 * kRun * first, static_cast<int>(threadIdx.x) - first, teams.size};

  uint32_t sums[kRun] = {};
  for (int limb = byte_limbs(job) - 1; limb >= 0; --limb) {
    for (uint32_t& sum : sums) sum <<= 8;
    for (int column = 0; column < job.depth; ++column) {
      if (active) {
        member.fill_a(job, job.a.poly(row, job.entry(line, column)));
        member.fill_b(job, job.b.poly(row, column), limb);
      }
      __syncthreads();
      for (int done = 0; active && done < teams.size;) {
        int end = job.q.power_of_two ? teams.size : min(done + kStepsPerReduction, teams.size);
#pragma unroll 2
        for (; done < end; ++done) member.accumulate(done, sums);
        job.q.specialised([&](const Modulus& q) {
          for (uint32_t& sum : sums) sum = q.reduce_signed(sum);
        });
      }
      __syncthreads();
    }
  }

  // The results pass through shared memory, so that the stores are adjacent too.
  if (active) member.put_run(sums);
  __syncthreads();
  uint8_t* out = job.out.poly(row, line);
#pragma unroll 1  // counting the rounds would take a division
  for (int k = 2 * member.index; active && k < job.out.pitch; k += 2 * teams.size) {
    put_pairs<1>(job, out, k, 0, {{k < job.n ? member.a[k] : 0u, k + 1 < job.n ? member.a[k + 1] : 0u}});
  }
  if (!job.ring.linear) return;
  __syncthreads();
  if (active && member.index == 0) correct_constant_term(job, row, line);
}

}  // namespace

template <>
void run(const ConvolveDp2a& job, int64_t rows, Stream stream) {
  int size = ceil_div(job.n, kRun), per_block = kBlock / size, block = ceil_div(size * per_block, kWarp) * kWarp;
  int64_t polys = rows * job.height;
  launch(convolve_dp2a, ceil_div(polys, per_block) * block, block, stream, job,
         Teams{size, per_block, Divider::by(size), Divider::by(job.height)}, polys);
}

}  // namespace torchkem::cuda
