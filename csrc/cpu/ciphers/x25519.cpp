// A row per 64-bit SIMD lane.
#include "core/ciphers/jobs.h"
#include "cpu/common/limbs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kCount = kLanes<U64>;
using Elements = x25519::Element<VectorLimbs>;

// Writes multiply(row, mask_of) for each group of rows, where row(lane) is a lane's row.
template <class Job, class Multiply>
TORCHKEM_INLINE void for_each_group(const Job& job, Range rows, Multiply multiply) {
  for (int64_t first = rows.begin; first < rows.end; first += kCount) {
    auto row = [&](int lane) { return least(first + lane, rows.end - 1); };
    Elements product = multiply(row, [&](int index) {
      U64 masks{};
      for (int lane = 0; lane < kCount; ++lane) masks[lane] = x25519::bit_mask(job.scalar[row(lane)], index);
      return masks;
    });
    for (int lane = 0; lane < kCount; ++lane) {
      x25519::Scalar one;
      for (int i = 0; i < 10; ++i) one.limb[i] = product.limb[i][lane];
      x25519::encode(one, job.out[row(lane)]);
    }
  }
}

}  // namespace

template <>
void run(const X25519& job, Range rows) {
  for_each_group(job, rows, [&](auto row, auto mask_of) {
    Elements point = {};
    for (int lane = 0; lane < kCount; ++lane) {
      x25519::Scalar one = x25519::decode(job.point[row(lane)]);
      for (int i = 0; i < 10; ++i) point.limb[i][lane] = one.limb[i];
    }
    return x25519::multiply(point, mask_of);
  });
}

template <>
void run(const X25519Base& job, Range rows) {
  for_each_group(job, rows, [&](auto, auto mask_of) { return job.comb.multiply<VectorLimbs>(mask_of); });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
