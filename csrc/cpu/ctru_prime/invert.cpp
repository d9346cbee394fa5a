// Inversion mod (q, x^n - x - 1), by division steps. cuda/ctru_prime/invert.cu says why an exchange is only a copy.
//
// Bounds   alpha and gamma are at most (q + 1) / 2 in size, so a step takes any 16-bit values to at most 1.5 q + 1.
// Secrets  Input and output. Branches and addresses depend only on n and q.
#include "core/common/select.h"
#include "core/ctru_prime/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// Multiplication by value / 2^16 mod q, by Montgomery's method. A result is at most |x * value| / 2^16 + q / 2 in size.
class Factor {
 public:
  Factor(const InvertPrime& job, U16 value)
      : value_(value), over_q_(value * splat(job.q_inverse & 0xffff)), q_(splat(job.q.value)) {}

  U16 operator()(U16 x) const { return high_signed(x, value_) - high_signed(x * over_q_, q_); }

 private:
  U16 value_, over_q_, q_;
};

}  // namespace

template <>
void run(const InvertPrime& job, Range rows) {
  const int n = job.n;
  const Factor reduce(job, splat(1));
  Scratch<U16> a(padded(n)), polynomials(4 * (n + 1));
  U16 *A = polynomials, *B = A + n + 1, *V = B + n + 1, *W = V + n + 1;

  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, n, a);
    for (int i = 0; i <= n; ++i) A[i] = splat(i >= n - 1 ? -1 : 0), B[i] = i < n ? a[n - 1 - i] : U16{};
    for (int i = 0; i < n; ++i) V[i] = U16{}, W[i] = splat(i == 0);
    U16 alpha = reduce(splat(1)), delta = splat(1);  // alpha stands for A[0]

    for (int step = 0; step < 2 * n - 1; ++step) {
      U16 gamma = reduce(B[0]), swap = negative_mask((gamma | -gamma) & -delta);  // gamma != 0 and delta > 0
      const Factor by_alpha(job, alpha), by_gamma(job, gamma);
      alpha = select(swap, gamma, alpha);
      delta = select(swap, -delta, delta) + 1;

      // Higher terms of A and B can no longer reach the constant term, and those of V and W are still 0.
      for (int i = 1, top = least(n, 2 * n - 2 - step); i <= top; ++i) {
        U16 from_a = A[i], from_b = B[i];
        A[i] = select(swap, from_b, from_a);
        B[i - 1] = by_alpha(from_b) - by_gamma(from_a);
      }
      U16 raised{};
      for (int i = 0, top = least(n - 1, step); i <= top; ++i) {
        U16 from_v = V[i], from_w = W[i];
        V[i] = select(swap, from_w, raised);
        W[i] = by_alpha(from_w) - by_gamma(raised);
        raised = from_v;
      }
    }

    // Fermat's power of A[0] / 2^32, times 2^-16, is 2^16 / A[0].
    U16 scale = reduce(splat(1));
    for (uint32_t exponent = job.q.value - 2; exponent > 0; exponent >>= 1, alpha = Factor(job, alpha)(alpha)) {
      if (exponent & 1) scale = Factor(job, alpha)(scale);
    }
    for (int i = 0; i < n; ++i) {
      U16 x = Factor(job, scale)(V[n - 1 - i]);
      a[i] = x + (negative_mask(x) & splat(job.q.value));
    }
    gang.write_poly(job.out, n, a);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
