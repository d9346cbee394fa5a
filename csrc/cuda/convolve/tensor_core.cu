// The "tensor_core" engine: convolution as int8 matrix products, with any operand in any row.
//
// Layout   A warp per row. Output 64T + 8g + c, for tile T and g, c < 8, is the sum over t of
//            a[8g + t - 56] * B[64T + c + 56 - t],   with a zero outside 0 ... n-1:
//          an 8-row Hankel matrix of a times an 8-column Toeplitz matrix of B. Both are sliding windows over shared
//          memory, so no matrix is built. Each MMA covers 32 values of t, with the low bytes of a in its rows 0-7
//          and the high bytes in rows 8-15. Lane l ends up with outputs 64T + 2l and 64T + 2l + 1.
//          Registers hold one span of tiles at a time, for as many lines of a matrix as share the windows of B.
//          When rows are few and have several spans, a row takes a block, and each span one of its warps.
// Exact    Limbs are bytes, so a sum has at most 4 * 2048 terms below 2^15. A wide b takes two passes, high limb first.
// Secrets  a, b and out. Branches and addresses depend only on sizes and the thread's position.
#include "cuda/convolve/tensor_core.cuh"

namespace torchkem::cuda {
namespace {

using mma::Plan, mma::Stage;

constexpr int kRowsPerWarp = 8;          // in a large batch, so that fetching one row overlaps multiplying another
constexpr int64_t kWarpsToFill = 16384;  // several times what a card holds at once
constexpr int64_t kFewRows = 512;        // up to here, spans side by side gain more than staging each row again costs

// The kernel for a frequent use is the general kernel, compiled with what is then known. All but `any` have a matrix
// of Lines by Depth. `unpadded` is int16 by int8 into int32, mod a power of two, as the public call gets them.
enum class Use { any, single, unpadded, ntru, saber };

// A kernel for N coefficients or, unless it is a scheme's, fewer. With Small, it takes only a small b.
template <Use For, int N, bool Small = false, int Lines = 1, int Depth = 1>
struct Variant {
  static constexpr bool kOfScheme = For == Use::ntru || For == Use::saber;
  static constexpr bool kFillsSpan = kOfScheme && N % 64 == 0;
  static constexpr int kUnrolledPasses = For == Use::saber ? 2 * Depth : 1;
  static constexpr int kRingConstant = For == Use::ntru ? 1 : -1;
  static constexpr int kSpans = N < 1024 ? 1 : ceil_div(N, 512), kTiles = ceil_div(N, 64) / kSpans, kLines = Lines;
  static constexpr int kBlocks = kTiles * Lines > 12 ? 3 : 4;  // to a multiprocessor, so that the sums fit registers

  static bool suits(const Plan& job) {
    if (job.n > N || (Small && !job.small)) return false;
    if (job.spans > ceil_div(job.n, 512)) return false;  // shorter spans gain only if there are no more of them
    if (For != Use::any && (job.height != Lines || job.depth != Depth)) return false;
    if (For == Use::unpadded) {
      return job.a.size == 2 && job.b.size == 1 && !job.b_aligned && job.out.int32 && job.q.power_of_two &&
             !job.ring.linear;
    }
    auto is_padded = [](const IntegerPolys& polys) { return polys.size == 2 && polys.pitch == padded(N); };
    return !kOfScheme ||
           (job.n == N && job.q.power_of_two && job.closed && job.ring.constant == kRingConstant && is_padded(job.a) &&
            is_padded(job.b) && job.a_aligned && job.b_aligned && !job.out.int32 && (job.b.q.value <= 256) == Small);
  }

  // Tells the compiler what `suits` has found.
  static __device__ __forceinline__ Plan known(Plan job) {
    if (Small) job.b.q = Modulus::of(256), job.b.sign = 0;
    if (kSpans == 1) job.split = false;
    if (kOfScheme || For == Use::unpadded) {
      job.q.power_of_two = job.a.q.power_of_two = job.b.q.power_of_two = true;
      job.ring.linear = job.a.sign = job.b.sign = 0;
      job.a.size = 2, job.b.size = kOfScheme ? 2 : 1;
      job.a_aligned = job.b_aligned = kOfScheme;
      job.out.int32 = !kOfScheme;
    }
    if (For != Use::any) job.height = Lines, job.depth = Depth;
    if (kOfScheme) {
      job.n = N;
      job.b.rows.width = 2 * padded(N) * Depth;
      job.a.rows.width = job.b.rows.width * Lines;
      if (Lines == 1) job.column_bytes = 2 * padded(N);
      if (!Small) job.b.q.value = 1 << 16;  // only the number of limbs follows from it
      job.closed = true;
      job.ring.constant = kRingConstant;
      job.b.pitch = job.out.pitch = padded(N);
    }
    return job;
  }
};

// The two outputs of a lane in each tile, in [0, q), from their sums over the low and the high bytes of a.
template <int Tiles>
__device__ __forceinline__ void join(const Plan& job, const Modulus& q, const uint32_t (&sums)[Tiles][4],
                                     uint32_t (&outputs)[Tiles][2]) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 2 * Tiles; ++i) {
    uint32_t low = sums[i / 2][i % 2], high = sums[i / 2][i % 2 + 2];
    // Each 2^14 in `high` counts as 2^22 mod q, which keeps the total within 1.5 * 2^30 of 0.
    uint32_t excess = q.power_of_two ? 0 : (static_cast<int32_t>(high) >> 14) * job.fold;
    outputs[i / 2][i % 2] = q.reduce_signed(low + 256 * high - excess);
  }
}

// The start of a row, which is on its way into the cache unless it is the one in use.
__device__ __forceinline__ const uint8_t* prefetched(const Bytes& rows, int row, const uint8_t* in_use) {
  constexpr int kCacheLine = 128;
  const uint8_t* start = rows[row];
#pragma unroll 1
  for (int done = 0; done < rows.width; done += kCacheLine * kWarp) {
    if (int at = done + kCacheLine * lane(); start != in_use && at < rows.width) prefetch_l2(start + at);
  }
  return start;
}

// What was summed so far gains a factor of 256, as the sums over a's high bytes have.
template <int Tiles>
__device__ __forceinline__ void shift_up(const Plan& job, const Modulus& q, uint32_t (&sums)[Tiles][4]) {
  uint32_t outputs[Tiles][2];
  join(job, q, sums, outputs);
  TORCHKEM_UNROLL
  for (int i = 0; i < 4 * Tiles; ++i) sums[i / 4][i % 4] = i % 4 < 2 ? 0 : outputs[i / 4][i % 2];
}

// Writes a span of a polynomial, from coefficient `first` on.
template <int Tiles>
__device__ __forceinline__ void write_span(const Plan& job, uint8_t* out, int first, const uint32_t (&sums)[Tiles][4]) {
  uint32_t outputs[Tiles][2];
  job.q.specialised([&](const Modulus& q) { join(job, q, sums, outputs); });
  put_pairs(job, out, first + 2 * lane(), 64, outputs);
  // This lane has just written its two places in the last tile.
  if (int last = job.out.pitch - 64 + 2 * lane(); job.out.pitch > job.n && first + 64 * Tiles >= job.n) {
    if (last >= job.n) store<uint16_t>(out, last, 0);
    if (last + 1 >= job.n) store<uint16_t>(out, last + 1, 0);
  }
}

template <class V>
__global__ void __launch_bounds__(kBlock, V::kBlocks) convolve_tensor_core(Plan plan, int rows) {
  constexpr int kTiles = V::kTiles, kLines = V::kLines;
  constexpr bool kAhead = V::kOfScheme;  // each pass then loads the next one's operands before it multiplies
  static_assert(V::kSpans <= kWarps && kRowsPerWarp <= kWarp);
  const Plan job = V::known(plan);
  using WarpStage = Stage<kTiles, V::kSpans, kLines, V::kFillsSpan>;
  __shared__ WarpStage stages[kWarps];
  const int warp = uniform_warp_in_block();
  WarpStage& stage = stages[warp];
  const int first_row = job.split ? blockIdx.x : (blockIdx.x * kWarps + warp) * job.rows_per_warp;
  const int first_span = job.split ? warp : 0, end_span = min(job.split ? warp + 1 : V::kSpans, stage.spans(job));
  int row = first_row, end = min(row + job.rows_per_warp, rows);
  if (row >= end) return;
  // Every warp asking for one shared row would queue at its lines.
  auto first_of = [&](const Bytes& all) { return prefetched(all, row, all.stride == 0 ? all.data : nullptr); };
  const uint8_t *a_row = first_of(job.a.rows), *b_row = first_of(job.b.rows);
  const uint8_t* staged_a = nullptr;                             // it stays there while the next product shares it
  const bool one_pass = job.depth == 1 && byte_limbs(job) == 1;  // then every span uses the same B
  auto is_new = [&](const uint8_t* entry) { return job.depth > 1 || entry != staged_a; };
  using SpanOfA = typename WarpStage::SpanOfA;
  using SpanOfB = typename WarpStage::SpanOfB;
  SpanOfA next_a = kAhead ? SpanOfA(job, a_row) : SpanOfA();
  SpanOfB next_b = kAhead ? SpanOfB(job, b_row) : SpanOfB();
  stage.clear();

  for (; row < end; ++row) {
    const uint8_t *a = a_row, *b = b_row;
    if (row + 1 < end) a_row = prefetched(job.a.rows, row + 1, a), b_row = prefetched(job.b.rows, row + 1, b);

    // The result's parts, each of which the registers hold: kLines lines of one span.
#pragma unroll 1
    for (int first = 0; first < job.height; first += kLines) {
#pragma unroll 1
      for (int span = first_span; span < end_span; ++span) {
        uint32_t sums[kLines][kTiles][4] = {};
        // A pass for each column, within each limb.
        int limb = byte_limbs(job) - 1, column = 0;
#pragma unroll V::kUnrolledPasses
        for (int passes = byte_limbs(job) * job.depth; passes > 0; --passes) {
          const uint8_t* entry = a + (first * job.line_bytes + column * job.column_bytes);
          const uint8_t* poly = b + column * job.b.pitch * job.b.size;
          __syncwarp();
          if (is_new(entry)) stage.fill_a(job, staged_a = entry, kAhead ? next_a : SpanOfA(job, entry));
          if (span == first_span || !one_pass) stage.fill_b(job, poly, limb, kAhead ? next_b : SpanOfB(job, poly));
          __syncwarp();

          if (++column == job.depth) column = 0, --limb;
          if (kAhead) {
            entry = (passes > 1 ? a : a_row) + column * job.column_bytes;
            if (is_new(entry)) next_a = SpanOfA(job, entry);
            next_b = SpanOfB(job, (passes > 1 ? b : b_row) + column * job.b.pitch * job.b.size);
          }

#pragma unroll 1
          for (int from = 0; from < stage.spans(job); ++from) stage.accumulate(job, from, span - from, sums);
          if (column > 0 || limb < 0) continue;
          job.q.specialised([&](const Modulus& q) {
            TORCHKEM_UNROLL
            for (auto& line : sums) shift_up(job, q, line);
          });
        }

        TORCHKEM_UNROLL
        for (int line = 0; line < kLines; ++line) {
          write_span(job, job.out.poly(row, first + line), span * WarpStage::kSpan, sums[line]);
        }
      }
    }
  }

  // A lane corrects each of the rows.
  if (!job.ring.linear) return;
  job.split ? __syncthreads() : __syncwarp();
  if (first_span > 0 || first_row + lane() >= end) return;
#pragma unroll 1
  for (int line = 0; line < job.height; ++line) correct_constant_term(job, first_row + lane(), line);
}

bool in_aligned_octets(const IntegerPolys& polys) {
  return ((reinterpret_cast<uintptr_t>(polys.rows.data) | polys.rows.stride) & 15) == 0 && polys.pitch % 8 == 0;
}

// Launches this kernel, if it can do the job.
template <class V>
bool try_kernel(const Convolve& job, int64_t rows, Stream stream) {
  int spans = ceil_div(job.n, 64 * V::kTiles), poly_bytes = job.a.pitch * job.a.size;
  int rows_per_warp = rows >= kRowsPerWarp * kWarpsToFill ? kRowsPerWarp : ceil_div(rows, kWarpsToFill);
  Plan plan{job,
            spans,
            job.entry(1, 0) * poly_bytes,
            job.entry(0, 1) * poly_bytes,
            !job.ring.linear && job.n > spans * 64 * V::kTiles - 32,
            (1 << 22) - job.q.reduce(1 << 22),
            rows_per_warp,
            spans > 1 && rows <= kFewRows,
            in_aligned_octets(job.a),
            in_aligned_octets(job.b)};
  if (!V::suits(plan)) return false;
  launch(convolve_tensor_core<V>, ceil_div(rows, rows_per_warp) * (plan.split ? kBlock : kWarp), kBlock, stream, plan,
         static_cast<int>(rows));
  return true;
}

template <class... Variants>
bool try_kernels(const Convolve& job, int64_t rows, Stream stream) {
  return (try_kernel<Variants>(job, rows, stream) || ...);
}

template <int Rank>
bool try_saber(const Convolve& job, int64_t rows, Stream stream) {
  return try_kernels<Variant<Use::saber, 256, true, Rank, Rank>, Variant<Use::saber, 256, true, 1, Rank>,
                     Variant<Use::saber, 256, false, 1, Rank>>(job, rows, stream);
}

}  // namespace

template <>
void run(const Convolve& job, int64_t rows, Stream stream) {
  constexpr Use any = Use::any, single = Use::single, unpadded = Use::unpadded, ntru = Use::ntru;
  if (try_saber<2>(job, rows, stream) || try_saber<3>(job, rows, stream) || try_saber<4>(job, rows, stream)) return;
  try_kernels<Variant<ntru, 509, true>, Variant<ntru, 677, true>, Variant<ntru, 701, true>,
              Variant<ntru, 821, true>,                                                        //
              Variant<ntru, 509>, Variant<ntru, 677>, Variant<ntru, 701>, Variant<ntru, 821>,  //
              Variant<any, 256>, Variant<unpadded, 512, true>, Variant<single, 512, true>, Variant<any, 512>,
              Variant<any, 704>, Variant<any, 832>, Variant<any, 1792>, Variant<any, kMaxConvolution>>(job, rows,
                                                                                                       stream);
}

}  // namespace torchkem::cuda
