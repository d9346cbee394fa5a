// A row per 64-bit SIMD lane.
#include "core/x25519.h"

#include "core/cipher_jobs.h"
#include "cpu/limbs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const X25519& job, Range rows) {
  constexpr int kCount = kLanes<U64>;
  for (int64_t first = rows.begin; first < rows.end; first += kCount) {
    auto row = [&](int lane) { return least(first + lane, rows.end - 1); };
    x25519::Element<VectorLimbs> point = {};
    for (int lane = 0; lane < kCount; ++lane) {
      x25519::Scalar one = x25519::decode(job.point[row(lane)]);
      for (int i = 0; i < 10; ++i) point.limb[i][lane] = one.limb[i];
    }
    point = x25519::multiply(point, [&](int index) {
      U64 masks{};
      for (int lane = 0; lane < kCount; ++lane) masks[lane] = x25519::bit_mask(job.scalar[row(lane)], index);
      return masks;
    });
    for (int lane = 0; lane < kCount; ++lane) {
      x25519::Scalar one;
      for (int i = 0; i < 10; ++i) one.limb[i] = point.limb[i][lane];
      x25519::encode(one, job.out[row(lane)]);
    }
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
