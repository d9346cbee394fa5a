// What the ciphers share when each row is a message.
//
// Opening  Another process may change the ciphertext. So the tag is taken of a copy, and that copy is decrypted.
#pragma once

#include <algorithm>

#include "core/ciphers/jobs.h"
#include "core/common/select.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

// All ones if the tag at `given` is right.
inline uint32_t verify(Pair tag, const uint8_t* given) {
  Pair defects = tag ^ load<Pair>(given);
  return zero_mask(defects[0] | defects[1] | (defects[0] | defects[1]) >> 32);
}

// An Aead is made from the job and a row, and has:
//   apply(in, out, size, keep)              out = (in ^ the keystream) & keep
//   tag(aad, aad_size, body, size, copy)    unless it is null, `copy` gets the body as it was hashed
template <class Aead>
void crypt_records(const Records& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    int size = job.size_of(row), written = 0;
    uint32_t valid = 0;
    uint8_t* out = job.out[row];
    if (size >= 0) {
      Aead aead(job, row);
      std::fill_n(job.spent[row], job.spent.width, 0);
      if (job.opening) {
        const uint8_t* body = job.in[row] + job.header_bytes;
        valid = verify(aead.tag(job.aad[row], job.aad_size_of(row), body, size, out), body + size);
        aead.apply(out, out, size, valid);
        written = size;
      } else {
        uint8_t* body = std::copy_n(job.header[row], job.header_bytes, out);
        aead.apply(job.in[row], body, size, ~0u);
        store(body + size, aead.tag(job.aad[row], job.aad_size_of(row), body, size, nullptr));
        written = job.header_bytes + size + kTagBytes;
      }
    }
    std::fill(out + written, out + job.out.width, 0);
    if (job.opening) *job.valid[row] = valid & 1;
  }
}

void run_aes_gcm(const Records& job, Range rows);

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
