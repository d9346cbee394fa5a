// The "tensor_core" engine: convolution as int8 matrix products, with any operand in any row.
//
// Layout   A warp per row. Output 64T + 8g + c, for tile T and g, c < 8, is the sum over t of
//            a[8g + t - 56] * B[64T + c + 56 - t],   with a zero outside 0 ... n-1:
//          an 8-row Hankel matrix of a times an 8-column Toeplitz matrix of B. Both are sliding windows over shared
//          memory, so no matrix is built. Each MMA covers 32 values of t, with the low bytes of a in its rows 0-7
//          and the high bytes in rows 8-15. Lane l ends up with outputs 64T + 2l and 64T + 2l + 1.
//          Registers hold one span of tiles at a time, for as many lines of a matrix as share the windows of B.
// Exact    Limbs are bytes, so a sum has at most 4 * 2048 terms below 2^15. A wide b takes two passes, high limb first.
// Secrets  a, b and out. Branches and addresses depend only on sizes and the thread's position.
#include "cuda/convolve.cuh"
#include "cuda/ptx.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kRowsPerWarp = 8;          // in a large batch, so that fetching one row overlaps multiplying another
constexpr int64_t kWarpsToFill = 16384;  // several times what a card holds at once

// What the host works out once, since every other instruction delays an MMA.
struct Plan : Convolve {
  int spans;
  int line_bytes, column_bytes;  // between polynomials of a
  // In x^n - 1 and x^n + 1, a can be extended below 0 as b is, and t then stops at n instead of n + 56. A closed
  // product does that, and saves two steps. Its n ends in the last step that remains.
  bool closed;
  uint32_t fold;  // the largest multiple of q up to 2^22
  int rows_per_warp;
};

// The kernel for a frequent use is the general kernel, compiled with what is then known.
enum class Use { any, single, ntru, saber };  // `single` and `ntru` have no matrix

// A kernel for N coefficients or, unless it is a scheme's, fewer. With Small, it takes only a small b.
template <Use For, int N, bool Small = false, int Lines = 1>
struct Variant {
  static constexpr bool kOfScheme = For == Use::ntru || For == Use::saber;
  static constexpr int kRingConstant = For == Use::ntru ? 1 : -1;
  static constexpr int kSpans = N <= kMaxCoefficients ? 1 : N / 512, kTiles = ceil_div(N, 64) / kSpans, kLines = Lines;
  static constexpr int kBlocks = kTiles * Lines > 12 ? 3 : 4;  // to a multiprocessor, so that the sums fit registers

  static bool suits(const Plan& job) {
    if (job.n > N || (Small && !job.small)) return false;
    if ((For == Use::single || For == Use::ntru) && job.height * job.depth > 1) return false;
    return !kOfScheme || (job.n == N && job.q.power_of_two && job.closed && job.ring.constant == kRingConstant &&
                          job.b.size == 2 && !job.out.int32 && job.height == Lines);
  }

  // Tells the compiler what `suits` has found.
  static __device__ __forceinline__ Plan known(Plan job) {
    if (Small) job.b.q = Modulus::of(256);
    if (For == Use::single || For == Use::ntru) job.height = job.depth = 1;
    if (For == Use::ntru) job.a.rows.width = job.b.rows.width = 2 * padded(N);
    if (kOfScheme) {
      job.n = N;
      job.q.power_of_two = job.b.q.power_of_two = job.closed = true;
      job.ring = {kRingConstant, 0};
      job.b.size = 2;
      job.b.pitch = job.out.pitch = padded(N);
      job.out.int32 = false;
      job.height = Lines;
    }
    return job;
  }
};

// Eight 16-bit values. Arithmetic on them wraps.
struct Pairs {
  uint4 of;

  // The low bits of an octet of Ts.
  template <class T>
  static __device__ __forceinline__ Pairs read(const uint8_t* poly, int octet) {
    auto part = [&](int i) { return load<uint4>(poly + 8 * sizeof(T) * octet, i); };
    auto pair = [](uint32_t low, uint32_t high) { return __byte_perm(low, high, 0x5410); };
    if constexpr (sizeof(T) == 1) {
      auto [x, y] = load<uint2>(poly, octet);
      return {
          {__byte_perm(x, 0, 0x4140), __byte_perm(x, 0, 0x4342), __byte_perm(y, 0, 0x4140), __byte_perm(y, 0, 0x4342)}};
    } else if constexpr (sizeof(T) == 2) {
      return {part(0)};
    } else if constexpr (sizeof(T) == 4) {
      uint4 u = part(0), v = part(1);
      return {{pair(u.x, u.y), pair(u.z, u.w), pair(v.x, v.y), pair(v.z, v.w)}};
    } else {
      uint4 u = part(0), v = part(1), w = part(2), z = part(3);
      return {{pair(u.x, u.z), pair(v.x, v.z), pair(w.x, w.z), pair(z.x, z.z)}};
    }
  }

  template <class F>
  __device__ __forceinline__ Pairs map(F f) const {
    return {{f(of.x), f(of.y), f(of.z), f(of.w)}};
  }

  // Each value plus the one before it.
  __device__ __forceinline__ Pairs with_neighbours(uint32_t before) const {
    auto sum = [](uint32_t last, uint32_t pair) { return __vadd2(pair, __funnelshift_r(last, pair, 16)); };
    return {{sum(before << 16, of.x), sum(of.x, of.y), sum(of.y, of.z), sum(of.z, of.w)}};
  }

  __device__ __forceinline__ uint2 bytes(int which) const {
    return {__byte_perm(of.x, of.y, 0x6420 + 0x1111 * which), __byte_perm(of.z, of.w, 0x6420 + 0x1111 * which)};
  }

  // The low limb is signed, so the high limb gains 1 wherever the low one is negative.
  __device__ __forceinline__ uint2 signed_limb(int limb) const {
    return limb == 0 ? bytes(0) : map([](uint32_t pair) { return __vadd2(pair, 0x00800080); }).bytes(1);
  }

  // 4 low bytes, their high bytes, and again: one lane's fragment of a.
  __device__ __forceinline__ uint4 fragment() const { return {bytes(0).x, bytes(1).x, bytes(0).y, bytes(1).y}; }
};

// A limb of eight coefficients of B, and of the eight that lie n places lower.
struct Limbs {
  uint2 plain, wrapped;

  static __device__ __forceinline__ Limbs of(const Plan& job, Pairs b, uint32_t before, int limb) {
    if (job.b.q.power_of_two) {
      uint2 plain = b.signed_limb(limb);
      if (job.ring.linear) return {plain, b.with_neighbours(before).signed_limb(limb)};
      if (job.ring.constant > 0) return {plain, plain};
      return {plain, b.map([](uint32_t pair) { return __vadd2(~pair, 0x00010001); }).signed_limb(limb)};
    }
    uint32_t pairs[4] = {b.of.x, b.of.y, b.of.z, b.of.w};
    int values[16];
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      values[i] = pairs[i / 2] >> i % 2 * 16 & 0xffff;
      values[8 + i] = job.ring.wrap(values[i], i ? values[i - 1] : before);
    }
    take_limb(job, limb, values);
    auto word = [&](int i) { return low_bytes(values[i], values[i + 1], values[i + 2], values[i + 3]); };
    return {{word(0), word(4)}, {word(8), word(12)}};
  }
};

// This lane's fragments of B.
struct Toeplitz {
  const uint32_t* words;
  uint32_t reversed;

  // B[0] is at bytes[origin].
  static __device__ __forceinline__ Toeplitz over(const uint8_t* bytes, int origin) {
    int bottom = origin + lane() / 4 - 8 * (lane() % 4) + 49;
    return {reinterpret_cast<const uint32_t*>(bytes) + (bottom >> 2), 0x0123u + 0x1111 * (bottom & 3)};
  }

  // For a step less twice the tile: eight bytes, in descending order.
  __device__ __forceinline__ uint2 operator[](int shift) const {
    const uint32_t* at = words - 8 * shift;
    return {__byte_perm(at[1], at[2], reversed), __byte_perm(at[0], at[1], reversed)};
  }
};

// A warp's shared memory: Lines polynomials of a and a limb of one of b, each of up to Spans spans of Tiles tiles.
template <int Tiles, int Spans, int Lines>
struct alignas(16) Stage {
  static constexpr int kSpan = 64 * Tiles, kOctets = 8 * Tiles, kPerLane = ceil_div(kOctets, kWarp);
  static constexpr int kLead = 7;  // octets before a[0]
  // Where B[0] and B[-n] are. Windows stray outside both parts, but only to meet zeros of a or to make padding.
  static constexpr int kPlain = 16, kWrapped = kPlain + Spans * kSpan;

  uint4 a[Lines][Spans * kOctets + 16];  // a fragment per octet
  uint8_t b[kWrapped + Spans * kSpan + 16];

  static __device__ __forceinline__ int spans(const Plan& job) { return Spans == 1 ? 1 : job.spans; }

  __device__ __forceinline__ void clear() {
    for (int i = lane(); i < sizeof a / sizeof(uint4); i += kWarp) store(a, i, uint4{});
  }

  __device__ __forceinline__ void fill_a(const Plan& job, const uint8_t* first_line) {
    int last = (job.n - 1) >> 3;
    // A lane's two coefficients of the lead, which in a closed product are those n places higher.
    int lead = 2 * min(lane(), 4 * kLead - 1);
    uint32_t tops[Lines] = {};
    if (job.closed) {
      TORCHKEM_UNROLL
      for (int line = 0; line < Lines; ++line) {
        const uint8_t* top = first_line + line * job.line_bytes + 2 * (job.n - 8 * kLead + lead);
        tops[line] = job.n % 2 ? load<uint16_t>(top) | load<uint16_t>(top, 1) << 16 : load<uint32_t>(top);
      }
    }

    for (int span = 0; span < spans(job); ++span) {
      auto octet = [&](int i) { return min(span * kOctets + i * kWarp + lane(), last); };  // lanes may repeat the last
      Pairs in[Lines * kPerLane];
      TORCHKEM_UNROLL
      for (int i = 0; i < Lines * kPerLane; ++i) {
        in[i] = Pairs::read<uint16_t>(first_line + i / kPerLane * job.line_bytes, octet(i % kPerLane));
      }
      TORCHKEM_UNROLL
      for (int i = 0; i < Lines * kPerLane; ++i) a[i / kPerLane][kLead + octet(i % kPerLane)] = in[i].fragment();
    }

    auto low_byte = [&](int line, int i) { return reinterpret_cast<uint8_t*>(a[line]) + i / 4 * 8 + i % 4; };
    if (job.closed) {
      TORCHKEM_UNROLL
      for (int line = 0; line < Lines; ++line) {
        uint32_t pair = job.ring.constant > 0 ? tops[line] : __vadd2(~tops[line], (job.q.value + 1) % 65536 * 0x10001);
        store<uint16_t>(low_byte(line, lead), 0, __byte_perm(pair, 0, 0x20));
        store<uint16_t>(low_byte(line, lead), 2, __byte_perm(pair, 0, 0x31));
      }
    } else {
      __syncwarp();
      // The padding in the last octet. Only Saber's closed products have more lines.
      if (int i = job.n + lane(); i < 8 * last + 8) low_byte(0, 8 * kLead + i)[0] = low_byte(0, 8 * kLead + i)[4] = 0;
    }
  }

  __device__ __forceinline__ void fill_b(const Plan& job, const uint8_t* poly, int limb) {
    int last = (job.n - 1) >> 3;
    for (int span = 0; span < spans(job); ++span) {
      auto octet = [&](int i) { return min(span * kOctets + i * kWarp + lane(), last); };
      Pairs in[kPerLane];
      uint32_t before[kPerLane] = {};
      with_unsigned(job.b.size, [&](auto zero) {
        TORCHKEM_UNROLL
        for (int i = 0; i < kPerLane; ++i) in[i] = Pairs::read<decltype(zero)>(poly, octet(i));
        if (!job.ring.linear) return;
        TORCHKEM_UNROLL
        for (int i = 0; i < kPerLane; ++i)
          before[i] = load<decltype(zero)>(poly, (octet(i) ? 8 * octet(i) : job.n) - 1);
      });
      TORCHKEM_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        Limbs limbs = Limbs::of(job, in[i], before[i], limb);
        store(b + kPlain, octet(i), limbs.plain);
        store(b + kWrapped, octet(i), limbs.wrapped);
      }
    }
    // The windows that straddle 0 read the plain part, so it gets B[-8 ... -1] too, and B[0] if the ring changes it.
    __syncwarp();
    if (lane() < 8 + job.ring.linear) b[kPlain - 8 + lane()] = b[kWrapped + (lane() < 8 ? job.n - 8 + lane() : 0)];
    // The lead of a closed product meets B from n on, which repeats as it does below 0.
    if (int i = job.n + lane(); job.closed && job.n < spans(job) * kSpan && i < spans(job) * kSpan)
      b[kPlain + i] = b[kWrapped + lane()];
  }

  // Adds to one span of the result the terms of one span of a, which is `distance` spans lower.
  __device__ __forceinline__ void accumulate(const Plan& job, int span, int distance,
                                             uint32_t (&sums)[Lines][Tiles][4]) const {
    constexpr int kSteps = 2 * Tiles + 2, kBack = 2 * (Tiles - 1);
    Toeplitz early = Toeplitz::over(b, distance * kSpan + (distance >= 0 ? kPlain : kWrapped + job.n));
    Toeplitz late = Toeplitz::over(b, distance * kSpan + (distance > 0 ? kPlain : kWrapped + job.n));
    bool is_last = span + 1 == spans(job);  // otherwise its last two steps are the next span's first

    // Which of this lane's eight values of t, in the step that ends the span, count.
    int count = job.closed && is_last ? job.n - (spans(job) * kSpan - 32) - 8 * (lane() % 4) : 8;
    auto kept = [](int bytes) { return __funnelshift_lc(~0u, 0, max(8 * bytes, 0)); };
    uint32_t first_four = kept(count), last_four = kept(count - 4);

    uint2 windows[kBack + kSteps];
    TORCHKEM_UNROLL
    for (int i = 0; i < kBack; ++i) windows[i] = early[i - kBack];

    TORCHKEM_UNROLL
    for (int line = 0; line < Lines; ++line) {
      const uint4* hankel = a[line] + span * kOctets + lane() / 4 + lane() % 4;
      TORCHKEM_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        if (step == 2 * Tiles && (job.closed || !is_last)) break;
        if (line == 0) windows[kBack + step] = step < 2 ? early[step] : late[step];
        uint4 fragment = hankel[4 * step];
        if (step == 2 * Tiles - 1) {
          fragment = {fragment.x & first_four, fragment.y & first_four, fragment.z & last_four, fragment.w & last_four};
        }
        TORCHKEM_UNROLL
        for (int tile = Tiles - 1; tile >= 0; --tile) {
          mma_u8_s8(sums[line][tile], fragment, windows[kBack + step - 2 * tile]);
        }
      }
    }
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

template <class V>
__global__ void __launch_bounds__(kBlock, V::kBlocks) convolve_tensor_core(Plan plan, int rows) {
  constexpr int kTiles = V::kTiles, kLines = V::kLines;
  const Plan job = V::known(plan);
  using WarpStage = Stage<kTiles, V::kSpans, kLines>;
  __shared__ WarpStage stages[kWarps];
  WarpStage& stage = stages[warp_in_block()];
  int row = (blockIdx.x * kWarps + warp_in_block()) * job.rows_per_warp, end = min(row + job.rows_per_warp, rows);
  if (row >= end) return;
  const uint8_t *a_row = prefetched(job.a.rows, row, nullptr), *b_row = prefetched(job.b.rows, row, nullptr);
  const uint8_t* staged_a = nullptr;                             // it stays there while the next product shares it
  const bool one_pass = job.depth == 1 && byte_limbs(job) == 1;  // then every span uses the same B
  stage.clear();

  for (; row < end; ++row) {
    const uint8_t *a = a_row, *b = b_row;
    if (row + 1 < end) a_row = prefetched(job.a.rows, row + 1, a), b_row = prefetched(job.b.rows, row + 1, b);

    // The result's parts, each of which the registers hold: kLines lines of one span.
#pragma unroll 1
    for (int first = 0; first < job.height; first += kLines) {
#pragma unroll 1
      for (int span = 0; span < stage.spans(job); ++span) {
        uint32_t sums[kLines][kTiles][4] = {};
        // A pass for each column, within each limb.
        for (int limb = byte_limbs(job) - 1, column = 0;;) {
          const uint8_t* entry = a + (first * job.line_bytes + column * job.column_bytes);
          __syncwarp();
          if (entry != staged_a) stage.fill_a(job, staged_a = entry);
          if (span == 0 || !one_pass) stage.fill_b(job, b + column * job.b.pitch * job.b.size, limb);
          __syncwarp();
#pragma unroll 1
          for (int from = 0; from < stage.spans(job); ++from) stage.accumulate(job, from, span - from, sums);

          if (++column < job.depth) continue;
          if (limb == 0) break;
          limb = column = 0;
          // What was summed so far gains a factor of 256, as the sums over a's high bytes have.
          job.q.specialised([&](const Modulus& q) {
            TORCHKEM_UNROLL
            for (int line = 0; line < kLines; ++line) {
              uint32_t outputs[kTiles][2];
              join(job, q, sums[line], outputs);
              TORCHKEM_UNROLL
              for (int i = 0; i < 4 * kTiles; ++i) sums[line][i / 4][i % 4] = i % 4 < 2 ? 0 : outputs[i / 4][i % 2];
            }
          });
        }

        TORCHKEM_UNROLL
        for (int line = 0; line < kLines; ++line) {
          uint32_t outputs[kTiles][2];
          job.q.specialised([&](const Modulus& q) { join(job, q, sums[line], outputs); });
          uint8_t* out = job.out.poly(row, first + line);
          put_pairs(job, out, span * WarpStage::kSpan + 2 * lane(), 64, outputs);
          // This lane has just written its two places in the last tile.
          if (int last = job.out.pitch - 64 + 2 * lane(); job.out.pitch > job.n && span + 1 == stage.spans(job)) {
            if (last >= job.n) store<uint16_t>(out, last, 0);
            if (last + 1 >= job.n) store<uint16_t>(out, last + 1, 0);
          }
        }
      }
    }
  }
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
            rows_per_warp};
  if (!V::suits(plan)) return false;
  launch(convolve_tensor_core<V>, ceil_div(rows, rows_per_warp) * kWarp, kBlock, stream, plan, static_cast<int>(rows));
  return true;
}

template <class... Variants>
void launch_first_that_suits(const Convolve& job, int64_t rows, Stream stream) {
  static_cast<void>((try_kernel<Variants>(job, rows, stream) || ...));
}

}  // namespace

template <>
void run(const Convolve& job, int64_t rows, Stream stream) {
  constexpr Use any = Use::any, single = Use::single, ntru = Use::ntru, saber = Use::saber;
  launch_first_that_suits<Variant<saber, 256, true>, Variant<saber, 256>,                                            //
                          Variant<saber, 256, true, 2>, Variant<saber, 256, true, 3>, Variant<saber, 256, true, 4>,  //
                          Variant<ntru, 509, true>, Variant<ntru, 677, true>, Variant<ntru, 701, true>,
                          Variant<ntru, 821, true>,                                                        //
                          Variant<ntru, 509>, Variant<ntru, 677>, Variant<ntru, 701>, Variant<ntru, 821>,  //
                          Variant<any, 256>, Variant<single, 512, true>, Variant<any, 512>, Variant<any, 704>,
                          Variant<any, 832>, Variant<any, kMaxConvolution>>(job, rows, stream);
  finish_ring(job, rows, stream);
}

}  // namespace torchkem::cuda
