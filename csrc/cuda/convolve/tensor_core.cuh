// The operands of tensor_core.cu in a warp's shared memory, and the MMAs that read them there.
#pragma once

#include "cuda/common/ptx.cuh"
#include "cuda/convolve/engines.cuh"

namespace torchkem::cuda::mma {

// What the host works out once, since every other instruction delays an MMA.
struct Plan : Convolve {
  int spans;
  int line_bytes, column_bytes;  // between polynomials of a
  // In x^n - 1 and x^n + 1, a can be extended below 0 as b is, and t then stops at n instead of n + 56. A closed
  // product does that, and saves two steps. Its n ends in the last step that remains.
  bool closed;
  uint32_t fold;  // the largest multiple of q up to 2^22
  int rows_per_warp;
  bool split;                 // a block takes one row, and each of its warps one span of the result
  bool a_aligned, b_aligned;  // for loads of whole octets
};

// Eight 16-bit values. Arithmetic on them wraps.
struct Pairs {
  uint4 of;

  // The octet of f(0), ..., f(7), each below 2^16.
  template <class F>
  static __device__ __forceinline__ Pairs make(F f) {
    auto pair = [&](int i) { return __byte_perm(f(i), f(i + 1), 0x5410); };
    return {{pair(0), pair(2), pair(4), pair(6)}};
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

// A polynomial of any integer type, at any address, read as unsigned 16-bit values that are the same mod q.
struct Source {
  const IntegerPolys& polys;
  const uint8_t* poly;
  int n;
  bool aligned;

  __device__ __forceinline__ bool as_stored() const { return polys.size == 2 && polys.q.power_of_two; }

  // In [0, q), unless q is a power of two.
  __device__ __forceinline__ uint32_t operator[](int i) const {
    return as_stored() ? load<uint16_t>(poly, i) : polys.residue(poly, i);
  }

  // to[i] = the octet with the number octet(i). Values from n on are arbitrary.
  template <int Count, class F>
  __device__ __forceinline__ void read(Pairs (&to)[Count], F octet) const {
    with_unsigned(polys.size, [&](auto zero) {
      auto each = [&](auto read_octet) {
        TORCHKEM_UNROLL
        for (int i = 0; i < Count; ++i) to[i] = read_octet(octet(i));
      };
      if constexpr (sizeof zero > 2) {
        polys.q.specialised([&](const Modulus& q) {
          each([&](int k) { return Pairs::make([&](int i) { return polys.residue_of(value(zero, k, i), q); }); });
        });
      } else {
        if (aligned) {
          each([&](int k) { return whole_octet(zero, k); });
        } else {
          each([&](int k) { return Pairs::make([&](int i) { return value(zero, k, i); }); });
        }
        if (polys.sign == 0) return;
        // A negative byte gains at most 2^16 - 256, and a negative int16 loses 2^16 mod q, so neither half wraps.
        uint32_t change = sizeof zero == 1 ? polys.sign : polys.sign - polys.q.value;
        TORCHKEM_UNROLL
        for (Pairs& x : to)
          x = x.map([&](uint32_t pair) { return pair + (pair >> (8 * sizeof zero - 1) & 0x10001) * change; });
      }
    });
  }

 private:
  template <class T>
  __device__ __forceinline__ T value(T zero, int octet, int i) const {
    return i < n - 8 * octet ? load<T>(poly + 8 * sizeof(T) * octet, i) : zero;
  }

  __device__ __forceinline__ Pairs whole_octet(uint16_t, int octet) const { return {load<uint4>(poly, octet)}; }

  __device__ __forceinline__ Pairs whole_octet(uint8_t, int octet) const {
    auto [x, y] = load<uint2>(poly, octet);
    return {
        {__byte_perm(x, 0, 0x4140), __byte_perm(x, 0, 0x4342), __byte_perm(y, 0, 0x4140), __byte_perm(y, 0, 0x4342)}};
  }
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
// With Full, n is known to be exactly one span.
template <int Tiles, int Spans, int Lines, bool Full>
struct alignas(16) Stage {
  static constexpr int kSpan = 64 * Tiles, kOctets = 8 * Tiles, kPerLane = ceil_div(kOctets, kWarp);
  static constexpr int kLead = 7;  // octets before a[0]
  // Where B[0] and B[-n] are. Windows stray outside both parts, but only to meet zeros of a or to make padding.
  static constexpr int kPlain = 16 + (Full ? kSpan : 0), kWrapped = 16 + (Full ? 0 : Spans * kSpan);

  uint4 a[Lines][Spans * kOctets + 16];  // a fragment per octet
  uint8_t b[2 * Spans * kSpan + 32];

  static __device__ __forceinline__ int spans(const Plan& job) { return Spans == 1 ? 1 : job.spans; }

  __device__ __forceinline__ void clear() {
    for (int i = lane(); i < sizeof a / sizeof(uint4); i += kWarp) store(a, i, uint4{});
  }

  // This lane's octet number i of a span. Lanes may repeat the last.
  static __device__ __forceinline__ int octet(const Plan& job, int span, int i) {
    return min(span * kOctets + i * kWarp + lane(), (job.n - 1) >> 3);
  }

  // Where a lane's two coefficients of the lead are. In a closed product they are those n places higher.
  static __device__ __forceinline__ int lead() { return 2 * min(lane(), 4 * kLead - 1); }

  // This lane's share of a span, as it was loaded. Nothing waits for it until it is staged.
  struct SpanOfA {
    Pairs in[Lines][kPerLane];
    uint32_t tops[Lines][2] = {};

    SpanOfA() = default;
    __device__ __forceinline__ SpanOfA(const Plan& job, const uint8_t* first_line, int span = 0) {
      TORCHKEM_UNROLL
      for (int line = 0; line < Lines; ++line) {
        Source from{job.a, first_line + line * job.line_bytes, job.n, job.a_aligned};
        from.read(in[line], [&](int i) { return octet(job, span, i); });
        if (!job.closed || span > 0) continue;
        int top = job.n - 8 * kLead + lead();
        bool together = from.as_stored() && from.aligned && job.n % 2 == 0;
        tops[line][0] = together ? load<uint32_t>(from.poly + 2 * top) : from[top];
        tops[line][1] = together ? 0 : from[top + 1];
      }
    }
  };

  struct SpanOfB {
    Pairs in[kPerLane];
    uint32_t before[kPerLane] = {};

    SpanOfB() = default;
    __device__ __forceinline__ SpanOfB(const Plan& job, const uint8_t* poly, int span = 0) {
      Source from{job.b, poly, job.n, job.b_aligned};
      from.read(in, [&](int i) { return octet(job, span, i); });
      if (!job.ring.linear) return;
      TORCHKEM_UNROLL
      for (int i = 0; i < kPerLane; ++i) before[i] = from[(octet(job, span, i) ? 8 * octet(job, span, i) : job.n) - 1];
    }
  };

  __device__ __forceinline__ void fill_a(const Plan& job, const uint8_t* first_line, const SpanOfA& first_span) {
    for (int span = 0; span < spans(job); ++span) {
      SpanOfA fetched = span == 0 ? first_span : SpanOfA(job, first_line, span);
      TORCHKEM_UNROLL
      for (int i = 0; i < Lines * kPerLane; ++i) {
        a[i / kPerLane][kLead + octet(job, span, i % kPerLane)] = fetched.in[i / kPerLane][i % kPerLane].fragment();
      }
    }

    auto low_byte = [&](int line, int i) { return reinterpret_cast<uint8_t*>(a[line]) + i / 4 * 8 + i % 4; };
    if (job.closed) {
      TORCHKEM_UNROLL
      for (int line = 0; line < Lines; ++line) {
        uint32_t pair = first_span.tops[line][0] | first_span.tops[line][1] << 16;
        if (job.ring.constant < 0) pair = __vadd2(~pair, (job.q.value + 1) % 65536 * 0x10001);
        store<uint16_t>(low_byte(line, lead()), 0, __byte_perm(pair, 0, 0x20));
        store<uint16_t>(low_byte(line, lead()), 2, __byte_perm(pair, 0, 0x31));
      }
    } else {
      __syncwarp();
      // The padding in the last octet. Only Saber's closed products have more lines.
      if (int i = job.n + lane(); i < 8 * ceil_div(job.n, 8))
        low_byte(0, 8 * kLead + i)[0] = low_byte(0, 8 * kLead + i)[4] = 0;
    }
  }

  __device__ __forceinline__ void fill_b(const Plan& job, const uint8_t* poly, int limb, const SpanOfB& first_span) {
    for (int span = 0; span < spans(job); ++span) {
      SpanOfB fetched = span == 0 ? first_span : SpanOfB(job, poly, span);
      TORCHKEM_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        Limbs limbs = Limbs::of(job, fetched.in[i], fetched.before[i], limb);
        store(b + kPlain, octet(job, span, i), limbs.plain);
        store(b + kWrapped, octet(job, span, i), limbs.wrapped);
      }
    }
    if (Full) return;  // the two parts meet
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
        if (step == 2 * Tiles - 1 && !Full) {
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

}  // namespace torchkem::cuda::mma
