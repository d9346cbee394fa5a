// Values to and from strings of bit fields.
//
// Secrets  Both sides. Branches and addresses depend only on sizes.
#include "core/fields/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const PackBits& job, Range rows) {
  Scratch<U16> a(job.a.width), words(job.count + 1);
  int bytes = job.out.width - job.tail.width;
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.count, a);
    if (job.less_bits) {
      gang.read(job.less, 0, job.less.width, words);
      for (int i = 0; i < job.count; ++i) a[i] -= bits_at(words, i * job.less_bits) << job.less_shift();
    }
    for (int i = 0; i < job.count; ++i) a[i] = (a[i] + splat(job.offset)) >> job.shift;
    pack_fields(a, job.count, job.bits, words);
    gang.write(job.out, 0, bytes, words);
  });
  for (int64_t row = rows.begin; job.tail.width && row < rows.end; ++row) {
    std::memcpy(job.out[row] + bytes, job.tail[row], job.tail.width);
  }
}

template <>
void run(const UnpackBits& job, Range rows) {
  Scratch<U16> words(job.count + 1), a(job.out.width);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.in, 0, job.in.width, words);
    unpack_fields(words, job.count, job.bits, a);
    if (job.zero_sum) {
      U16 sum{};
      for (int i = 0; i < job.count; ++i) sum += a[i];
      a[job.count] = -sum & splat((1 << job.bits) - 1);
    }
    gang.write_poly(job.out, job.count + job.zero_sum, a);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
