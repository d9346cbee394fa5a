// The check of a public key's encoding.
#include "core/ntt/jobs.h"
#include "cpu/ntt/encoding.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const FieldsBelow& job, Range rows) {
  const U16 largest = splat(job.bound - 1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    U16 room{};  // a lane turns negative with its first field that is too large
    for (int at = 0; at < job.fields.width; at += mod3329::poly_bytes(12)) {
      ntt::Poly poly;
      ntt::byte_decode<12>(job.fields[row] + at, poly);
      for (U16 fields : poly) room |= largest - fields;
    }
    uint64_t signs = 0;
    for (int lane = 0; lane < kLanes<U64>; ++lane) signs |= ((U64)negative_mask(room))[lane];
    *job.out[row] = signs == 0;
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
