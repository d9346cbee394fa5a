// Messages into and out of polynomials, by the E8 code.
//
// Secrets  The message and the coefficients. Branches and addresses depend only on n.
#include "core/ctru_prime/e8.h"

#include "core/ctru_prime/jobs.h"
#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const EncodeE8& job, Range rows) {
  const U16 q = splat(job.q), ratio = splat(job.by_q(1 << (16 + job.bits)));
  // The estimate is less than 1.25 below the true ratio, so the remainder is below 2q, and exact mod 2^16.
  auto rounded = [&](U16 a) {
    U16 estimate = high_unsigned(a, ratio), remainder = (a << job.bits) + (q >> 1) - estimate * q;
    return estimate + 1 + negative_mask(remainder - q);
  };

  Scratch<U16> a(padded(job.n)), words(padded(job.n) / 32);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.n, a);
    gang.read(job.m, 0, job.m.width, words);
    for (int block = 0; 8 * block < job.n; ++block) {
      U16 w = (U16)e8::codeword((I16)(words[block >> 2] >> 4 * (block & 3))), *octet = a + 8 * block;
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; ++i)
        octet[i] = (rounded(octet[i]) + (w >> i << (job.bits - 1))) & splat((1 << job.bits) - 1);
    }
    gang.write_poly(job.out, job.n, a);
  });
}

template <>
void run(const DecodeE8& job, Range rows) {
  const int blocks = 2 * job.out.width;
  Scratch<U16> v(8 * blocks), nibbles(blocks), words(blocks / 4 + 1);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.v, 0, 16 * blocks, v);
    for (int block = 0; block < blocks; ++block) {
      nibbles[block] = (U16)e8::nearest(reinterpret_cast<const I16*>(v + 8 * block), job.bits);
    }
    pack_fields(nibbles, blocks, 4, words);
    gang.write(job.out, 0, job.out.width, words);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
