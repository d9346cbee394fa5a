// Maps between NTRU's rings.
//
// Layout   A warp per row, eight coefficients to a lane.
// Secrets  Input and output. Branches and addresses depend only on n and the lane.
#include "core/ntru/jobs.h"
#include "cuda/common/warp.cuh"
#include "cuda/ntru/ternary.cuh"

namespace torchkem::cuda {
namespace {

__global__ void reduce_phi(ReducePhi job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  auto raised = [&](int x) { return (x + job.q / 2) & (job.q - 1); };  // the centred value, plus q/2
  int top = job.a[row][job.n - 1];
  int minus_top = 2 * mod3(raised(top));
  for_each_octet(job.n, [&](int first) {
    Octet a = Octet::read(job.a[row], first);
    TORCHKEM_UNROLL
    for (int& x : a.of) x = job.mod3 ? value_of(mod3(raised(x) + minus_top)) : raised(x - top) - job.q / 2;
    a.write(job.out[row], first, job.n);
  });
}

// The sum of x over this lane and those below it.
__device__ __forceinline__ int running_sum(int x) {
  TORCHKEM_UNROLL
  for (int gap = 1; gap < kWarp; gap *= 2) {
    int below = __shfl_up_sync(kAllLanes, x, gap);
    x += lane() >= gap ? below : 0;
  }
  return x;
}

// With t the sum of m, b[i] = -(the sum over j <= i of m[j] + t) mod 3, and out[i] = b[i-1] - b[i].
// Bounds   Sums of digits stay below 4n, so twice that is a valid input to mod3().
__global__ void lift(Lift job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  int total = 0;
  for_each_octet(job.n, [&](int first) {
    for (int m : Octet::read(job.m[row], first, job.n).of) total += digit_of(m);
  });
  int t = mod3(__reduce_add_sync(kAllLanes, total));
  auto b = [](int sum) { return value_of(mod3(2 * sum)); };

  int before = 0;
  for (int start = 0; start < job.n; start += 8 * kWarp) {
    int first = start + 8 * lane();
    bool inside = first < padded(job.n);
    Octet m = inside ? Octet::read(job.m[row], first, job.n) : Octet{};
    int mine = 0;
    TORCHKEM_UNROLL
    for (int& x : m.of) mine += x = digit_of(x) + t;
    int through_mine = before + running_sum(mine), sum = through_mine - mine;
    before = __shfl_sync(kAllLanes, through_mine, kWarp - 1);
    TORCHKEM_UNROLL
    for (int& x : m.of) {
      int previous = b(sum);
      sum += x;
      x = previous - b(sum);
    }
    if (inside) m.write(job.out[row], first, job.n);
  }
}

}  // namespace

template <>
void run(const ReducePhi& job, int64_t rows, Stream stream) {
  launch_warp_per_row(reduce_phi, job, rows, stream);
}

template <>
void run(const Lift& job, int64_t rows, Stream stream) {
  launch_warp_per_row(lift, job, rows, stream);
}

}  // namespace torchkem::cuda
