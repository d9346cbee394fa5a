// Products of polynomials over the integers, folded into the ring.
//
// Exact    A product holds mod 2^16, or mod a smaller power of two that q divides. Any other q takes 32-bit lanes, and
//          cuts b into limbs so short that the true product fits them.
// Secrets  a, b and out. Branches and addresses depend only on sizes and q.
#include "core/convolve/jobs.h"
#include "cpu/common/gang.h"
#include "cpu/convolve/multiply.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// The smallest of the sizes N that holds n coefficients.
template <class Vector>
struct SizedProduct {
  int size;
  void (*run)(const Vector*, const Vector*, Vector*, Vector*, int);

  template <int N, int... Larger>
  static SizedProduct fitting(int n) {
    if constexpr (sizeof...(Larger) > 0) {
      if (n > N) return fitting<Larger...>(n);
    }
    return {N, multiply<N, Vector>};
  }
};

// Products in the ring, with sums that wrap as a lane does. Operands have `size` vectors, and zeros from n on.
template <class Vector>
class Multiplier {
 public:
  Multiplier(const Convolve& job, SizedProduct<Vector> sized, int free_bits = 0)
      : size(sized.size),
        job_(job),
        multiply_(sized.run),
        free_bits_(free_bits),
        product_(2 * size),
        spare_(spare_for(size, free_bits)) {}

  const int size;

  // sum += a * b
  void add(const Vector* a, const Vector* b, Vector* __restrict sum) const {
    multiply_(a, b, product_, spare_, free_bits_);
    const Vector *low = product_, *high = product_ + job_.n;
    for (int i = 0; i < job_.n; ++i) sum[i] += job_.ring.constant > 0 ? low[i] + high[i] : low[i] - high[i];
    if (job_.ring.linear) {
      for (int i = 1; i < job_.n; ++i) sum[i] += high[i - 1];
    }
  }

 private:
  const Convolve& job_;
  decltype(SizedProduct<Vector>::run) multiply_;
  int free_bits_;
  Scratch<Vector> product_, spare_;
};

// Both of these add a * b to a sum that they keep in [0, q).
class PowerOfTwo {
 public:
  explicit PowerOfTwo(const Convolve& job)
      : job_(job),
        multiplier_(job, SizedProduct<U16>::fitting<64, 128, 256, 512, 704, 832, 1024, 1408, 2048>(job.n),
                    16 - __builtin_ctz(job.q.value)) {}

  int size() const { return multiplier_.size; }

  void add(const U16* a, const U16* b, U16* sum) const {
    multiplier_.add(a, b, sum);
    for (int i = 0; i < job_.n; ++i) sum[i] &= splat(job_.q.value - 1);
  }

 private:
  const Convolve& job_;
  Multiplier<U16> multiplier_;
};

class AnyModulus {
 public:
  explicit AnyModulus(const Convolve& job)
      : job_(job),
        multiplier_(job, SizedProduct<U32>::fitting<64, 128, 256, 512, 768, 1024, 1536, 2048>(job.n)),
        a_(size()),
        limb_(size()),
        horner_(size()) {
    // A coefficient has fewer than 2n terms, each below q * 2^limb_bits, and starts from one more.
    while ((uint64_t{2} * job.n * job.q.value << (limb_bits_ + 1)) <= 1u << 30) ++limb_bits_;
    // A small b is one limb if n terms fit, since its extension is as small as it is.
    if (job.small && uint64_t{128} * job.n * job.q.value <= (1u << 31) - (1 << 16)) return;
    while (1u << (top_shift_ + limb_bits_) < job.b.q.value) top_shift_ += limb_bits_;
  }

  int size() const { return multiplier_.size; }

  void add(const U16* a, const U16* b, U16* sum) const {
    for (int half = 0; half < 32; half += 16) {  // the gang's even rows, and then its odd ones
      auto widened = [&](U16 x) { return (U32)x >> half & 0xffff; };
      for (int i = 0; i < job_.n; ++i) a_[i] = widened(a[i]), horner_[i] = U32{};
      for (int shift = top_shift_; shift >= 0; shift -= limb_bits_) {
        for (int i = 0; i < job_.n; ++i) {
          I32 value = job_.small ? (I32)(widened(b[i]) << 16) >> 16 : (I32)widened(b[i]);
          limb_[i] = (U32)(shift == top_shift_ ? value >> shift : value >> shift & ((1 << limb_bits_) - 1));
          horner_[i] <<= limb_bits_;
        }
        multiplier_.add(a_, limb_, horner_);
        for (int i = 0; i < job_.n; ++i) horner_[i] = reduce(horner_[i]);
      }
      for (int i = 0; i < job_.n; ++i) {
        sum[i] = (U16)(((U32)sum[i] & 0xffff0000 >> half) | reduce(widened(sum[i]) + horner_[i]) << half);
      }
    }
  }

 private:
  U32 reduce(U32 x) const {
    Modulus q = job_.q;
    q.power_of_two = false;  // as it is, but the compiler must know it to use vectors
    uint32_t lanes[kLanes<U32>];
    store(lanes, x);
    for (uint32_t& lane : lanes) lane = q.reduce_signed(lane);
    return load<U32>(lanes);
  }

  const Convolve& job_;
  Multiplier<U32> multiplier_;
  Scratch<U32> a_, limb_, horner_;
  int limb_bits_ = 0, top_shift_ = 0;
};

template <class Arithmetic>
void convolve(const Convolve& job, Range rows) {
  Arithmetic arithmetic(job);
  const int n = job.n, size = arithmetic.size(), poly_bytes = 2 * padded(n);
  Scratch<U16> a(size), b(job.depth * size), sum(2 * size);
  for_each_gang(rows, [&](const Gang& gang) {
    auto read = [&](const IntegerPolys& polys, int index, U16* poly) {
      gang.read(polys.rows, index * poly_bytes, poly_bytes, poly);
      for (int i = n; i < padded(n); ++i) poly[i] = U16{};
    };
    for (int column = 0; column < job.depth; ++column) read(job.b, column, b + column * size);
    if (job.small) {
      for (int i = 0; i < job.depth * size; ++i) b[i] = low_byte_signed(b[i]);
    }

    for (int line = 0; line < job.height; ++line) {
      for (int i = 0; i < size; ++i) sum[i] = U16{};
      for (int column = 0; column < job.depth; ++column) {
        read(job.a, job.entry(line, column), a);
        arithmetic.add(a, b + column * size, sum);
      }
      if (job.out.int32) {
        for (int i = n - 1; i >= 0; --i) sum[2 * i] = sum[i], sum[2 * i + 1] = U16{};
      }
      int bytes = job.out.int32 ? 4 * n : poly_bytes;
      gang.write(job.out.rows, line * bytes, bytes, sum);
    }
  });
}

}  // namespace

template <>
void run(const Convolve& job, Range rows) {
  (job.q.power_of_two ? convolve<PowerOfTwo> : convolve<AnyModulus>)(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
