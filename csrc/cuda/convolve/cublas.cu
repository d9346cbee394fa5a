// The passes before and after the "cublas" engine's GEMMs.
//
// Exact    A limb has at most 12 bits, so it is at most 2048 in size, and fp16 holds every integer up to that.
// Secrets  Input and output. Branches and addresses depend only on sizes and the thread's position.
#include <cuda_fp16.h>

#include "cuda/convolve/engines.cuh"

namespace torchkem::cuda {
namespace {

struct Dividers {
  Divider by_octets, by_depth, by_count;
};

// Layout   A thread per octet.
__global__ void limb_windows(LimbWindows job, Dividers dividers, int64_t octets) {
  if (thread_index() >= octets) return;
  uint32_t octet = thread_index(), piece = dividers.by_octets(octet);
  uint32_t window = dividers.by_depth(piece), row = dividers.by_count(window);
  int first = 8 * (octet - piece * (job.length / 8)), n = job.n;
  int start = (window - row * job.count) * job.step + (job.extended ? job.step - 1 - first : 1 - job.count + first);
  const int16_t* poly = reinterpret_cast<const int16_t*>(job.a.poly(row, piece - window * job.depth));
  auto a = [&](int i) { return static_cast<uint32_t>(i) < n ? poly[i] & 0xffff : 0; };

  Octet x;
  if (!job.extended && (start & 7) == 0 && 0 <= start && start < n) {
    x = Octet::read(poly, start, n);
    for (int& value : x.of) value &= 0xffff;
  } else if (!job.extended) {
    x = make_octet(start, a);
  } else if (!job.ring.linear) {
    x = make_octet(-start, [&](int minus) { return minus > 0 ? job.ring.wrap(a(n - minus), 0) : a(-minus); });
  } else {
    x = make_octet(-start, [&](int minus) { return a(-minus) + (minus < 0 ? 0 : a(n - minus) + a(n - minus - 1)); });
  }

  job.a.q.specialised([&](const Modulus& q) {
    for (int& value : x.of) value = q.reduce_signed(value + q.value / 2) - q.value / 2;
  });
  int half = 1 << (job.bits - 1), mask = (job.a.q.value - 1) >> job.shift >> job.bits ? 2 * half - 1 : -1;
  for (int& value : x.of) value = __half_as_ushort(__int2half_rn(((value + job.bias) >> job.shift & mask) - half));
  x.write(job.out.data + 8 * int64_t{octet}, 0, 8);
}

// Layout   A warp per row.
__global__ void join_limbs(const __grid_constant__ JoinLimbs job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  for (int line = 0; line < job.height; ++line) {
    for_each_octet(job.n, [&](int first) {
      Octet sums = {};
      for (int i = 0; i < job.count; ++i) {
        const float* product = job.products[i][row] + line * padded(job.n) + first;
        float4 low = load<float4>(product), high = load<float4>(product, 1);
        float terms[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        job.q.specialised([&](const Modulus& q) {
          sums = make_octet(0, [&](int j) {
            return q.reduce(sums.of[j] + q.reduce_signed(__float2int_rn(terms[j])) * job.weights[i]);
          });
        });
      }
      uint8_t* out = job.out.poly(row, line);
      if (!job.out.int32) return sums.write(out, first, job.n);
      uint32_t pairs[4][2];
      TORCHKEM_UNROLL
      for (int j = 0; j < 8; ++j) pairs[j / 2][j % 2] = sums.of[j];
      put_pairs(job, out, first, 2, pairs);
    });
  }
  __syncwarp();
  if (job.ring.linear && lane() < job.height) correct_constant_term(job, row, lane());
}

}  // namespace

template <>
void run(const LimbWindows& job, int64_t rows, Stream stream) {
  int64_t octets = rows * job.count * job.depth * (job.length / 8);
  launch(limb_windows, octets, kBlock, stream, job,
         Dividers{Divider::by(job.length / 8), Divider::by(job.depth), Divider::by(job.count)}, octets);
}

template <>
void run(const JoinLimbs& job, int64_t rows, Stream stream) {
  launch_warp_per_row(join_limbs, job, rows, stream);
}

}  // namespace torchkem::cuda
