// The sampler that cuts SHAKE into bit fields.
#include "core/bytes/jobs.h"
#include "core/bytes/keccak.h"
#include "core/fields/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// Secrets  The seed and the output. Branches and addresses depend only on sizes.
template <>
void run(const SampleFields& job, Range rows) {
  const int count = job.count, bytes = ceil_div(count * job.bits, 8), half = job.bits / 2;
  const int squeezed = ceil_div(job.skip + bytes, 8) * 8;
  Scratch<uint8_t> streams(kGang * squeezed);
  Scratch<U16> words(bytes / 2 + 2), fields(job.out.width);
  for (int64_t first = rows.begin; first < rows.end; first += kGang) {
    Range these = {0, least<int64_t>(kGang, rows.end - first)};
    Segments seeds = {{{job.seed[first], job.seed.stride, Mark::rows, job.seed.width}}, 1, job.seed.width};
    Sponge shake = {seeds, {streams, squeezed, Mark::rows, squeezed}, job.rate, keccak::kShakeSuffix};
    run(shake, these);

    Gang(these.begin, these.end).read(shake.out, job.skip, bytes, words);
    unpack_fields(words, count, job.bits, fields);
    for (int i = 0; job.binomial && i < count; ++i) {
      U16 ones{};
      for (int bit = 0; bit < half; ++bit) ones += (fields[i] >> bit & 1) - (fields[i] >> (half + bit) & 1);
      fields[i] = ones;
    }
    Gang(first, rows.end).write_poly(job.out, count, fields);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
