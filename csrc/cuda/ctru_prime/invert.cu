// Inversion mod (q, x^n - x - 1), by the division steps of Bernstein and Yang.
//
// With alpha = A[0] and gamma = B[0], a step makes B = (alpha * B - gamma * A) / x and W = alpha * W - gamma * V. An
// exchange of the pairs before that would only negate both, and any factor that B and W share cancels in the end. So
// an exchange is just a copy of B into A and of W into V, and each product may be scaled by the reduction.
#include "core/common/select.h"
#include "core/ctru_prime/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// x^(q-2).
__device__ __forceinline__ uint32_t inverse(uint32_t x, const Modulus& q) {
  uint32_t power = 1;
  for (uint32_t exponent = q.value - 2; exponent > 0; exponent >>= 1, x = q.reduce(x * x)) {
    if (exponent & 1) power = q.reduce(power * x);
  }
  return power;
}

// Layout   A warp per row. A lane holds Run consecutive coefficients of all four polynomials in registers, so
//          multiplying or dividing by x takes one shuffle.
// Exact    Every coefficient is in [0, q), so s = alpha * b + (q - gamma) * a is in [0, 2^32). With t = s / q mod 2^32,
//          t * q = s + 2^32 * k, and its high word k is -s / 2^32 mod q, fully reduced. That is Plantard's reduction.
// Secrets  Input and output. Branches and addresses depend only on n, q and the thread's position.
template <int Run>
__global__ void __launch_bounds__(kBlock) invert_prime(InvertPrime job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  const int n = job.n;
  const uint32_t q = job.q.value;
  auto place = [&](int i) { return n - 1 - Run * lane() - i; };  // the polynomials are reversed

  uint32_t A[Run], B[Run], V[Run] = {}, W[Run] = {lane() == 0};
  TORCHKEM_UNROLL
  for (int i = 0; i < Run; ++i) {
    A[i] = place(i) == n - 1 ? 1 : place(i) == 0 || place(i) == -1 ? q - 1 : 0;
    B[i] = job.q.reduce_signed(place(i) >= 0 ? job.a[row][place(i)] : 0);
  }
  uint32_t alpha = 1, delta = 1;

#pragma unroll 1
  for (int step = 0; step < 2 * n - 1; ++step) {
    uint32_t gamma = __shfl_sync(kAllLanes, B[0], 0);
    uint32_t swap = ~zero_mask(gamma & static_cast<int32_t>(-delta) >> 31);  // gamma != 0 and delta > 0
    auto combine = [q, of_b = alpha * job.q_inverse, of_a = (q - gamma) * job.q_inverse](uint32_t b, uint32_t a) {
      return __umulhi(of_b * b + of_a * a, q);
    };
    alpha = select(swap, gamma, alpha);
    delta = select(swap, -delta, delta) + 1;

    // The last lane gets the constant term, which is 0.
    uint32_t above = __shfl_sync(kAllLanes, combine(B[0], A[0]), lane() + 1);
    TORCHKEM_UNROLL
    for (int i = 0; i < Run; ++i) {
      A[i] = select(swap, B[i], A[i]);
      B[i] = i + 1 < Run ? combine(B[i + 1], A[i + 1]) : above;
    }

    uint32_t below = __shfl_up_sync(kAllLanes, V[Run - 1], 1);
    if (lane() == 0) below = 0;
    TORCHKEM_UNROLL
    for (int i = Run - 1; i >= 0; --i) {
      uint32_t raised = i > 0 ? V[i - 1] : below;
      V[i] = select(swap, W[i], raised);
      W[i] = combine(W[i], raised);
    }
  }

  uint32_t scale = inverse(alpha, job.q);
  int16_t* out = job.out[row];
  TORCHKEM_UNROLL
  for (int i = 0; i < Run; ++i) {
    if (place(i) >= 0) out[place(i)] = job.q.reduce(scale * V[i]);
  }
  for (int i = n + lane(); i < job.out.width; i += kWarp) out[i] = 0;
}

}  // namespace

template <>
void run(const InvertPrime& job, int64_t rows, Stream stream) {
  auto kernel = job.n < 21 * kWarp   ? invert_prime<21>
                : job.n < 24 * kWarp ? invert_prime<24>
                                     : invert_prime<kMaxPrimeTerms / kWarp>;
  launch_warp_per_row(kernel, job, rows, stream);
}

}  // namespace torchkem::cuda
