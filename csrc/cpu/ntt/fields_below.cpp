// The check of a public key's encoding.
#include "core/ntt/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const FieldsBelow& job, Range rows) {
  Scratch<U16> words(job.fields.width / 2 + 1);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.fields, 0, job.fields.width, words);
    U16 room{};  // turns negative with the first field that is too large
    for (int word = 0; word < job.fields.width / 2; word += 3) {
      TORCHKEM_UNROLL
      for (int bit = 0; bit < 48; bit += 12) room |= splat(job.bound - 1) - (bits_at(words + word, bit) & 0xfff);
    }
    U16 below = ~room >> 15;
    gang.write(job.out, 0, 1, &below);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
