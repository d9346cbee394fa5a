// Ternary polynomials to and from bytes.
//
// Secrets  Both sides. Branches and addresses depend only on sizes.
#include "core/ntru/jobs.h"
#include "cpu/ntru/ternary.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const PackTrits& job, Range rows) {
  Scratch<U16> a(padded(job.n) + 10), words(padded(job.n) / 10 + 1);
  auto byte = [&](int i) {
    U16 sum{};
    for (int j = 4; j >= 0; --j) sum = sum * 3 + digit_of(a[5 * i + j]);
    return sum;
  };
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.n - 1, a);
    for (int i = 0; i < job.out.width; i += 2) words[i / 2] = byte(i) | byte(i + 1) << 8;
    gang.write(job.out, 0, job.out.width, words);
  });
}

template <>
void run(const UnpackTrits& job, Range rows) {
  Scratch<U16> bytes(job.in.width + 1), a(padded(job.n) + 5);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_bytes(job.in, bytes);
    for (int i = 0; i < job.in.width; ++i) {
      U16 rest = bytes[i];
      for (int j = 0; j < 5; ++j, rest = third(rest)) a[5 * i + j] = value_of(mod3(rest));
    }
    gang.write_poly(job.out, job.n - 1, a);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
