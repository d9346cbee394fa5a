// Maps between NTRU's rings.
//
// Secrets  Input and output. Branches and addresses depend only on n.
#include "core/ntru/jobs.h"
#include "cpu/ntru/ternary.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// Coefficients are independent, so SIMD runs within a row.
template <>
void run(const ReducePhi& job, Range rows) {
  const int n = job.n;
  U16 half = splat(job.q / 2), mask = splat(job.q - 1);
  auto raised = [&](U16 x) { return (x + half) & mask; };  // the centred value, plus q/2
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int16_t* a = job.a[row];
    int16_t* out = job.out[row];
    U16 top = splat(a[n - 1]), minus_top = mod3(raised(top)) * 2;
    for (int i = 0; i < n; i += kLanes<U16>) {
      U16 x = load<U16>(a + i);
      store(out + i, job.mod3 ? value_of(mod3(raised(x) + minus_top)) : raised(x - top) - half);
    }
    std::memset(out + n, 0, (padded(n) - n) * sizeof *out);
  }
}

// With t the sum of m, b[i] = -(the sum over j <= i of m[j] + t) mod 3, and out[i] = b[i-1] - b[i].
template <>
void run(const Lift& job, Range rows) {
  Scratch<U16> m(padded(job.n));
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.m, job.n, m);
    U16 total{}, sum{}, previous{};
    for (int i = 0; i < job.n; ++i) total += digit_of(m[i]);
    U16 t = mod3(total);
    for (int i = 0; i < job.n; ++i) {
      sum += digit_of(m[i]) + t;
      U16 b = value_of(mod3(sum * 2));
      m[i] = previous - b;
      previous = b;
    }
    gang.write_poly(job.out, job.n, m);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
