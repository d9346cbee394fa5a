// AES-256-CTR: by AES-NI where the level and the processor have it, and otherwise bitsliced, a row per 32-bit lane.
//
// Secrets  The key and the keystream. Branches and addresses depend only on sizes.
#include "core/ciphers/aes.h"
#include "core/ciphers/aes_vartime.h"
#include "core/ciphers/jobs.h"
#include "cpu/ciphers/aes_ni.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kBlockBytes = AesCtr::kBlockBytes;

constexpr bool circuit_matches_table_on_every_byte() {
  constexpr aes_vartime::Table table;
  for (int first = 0; first < 256; first += 64) {
    aes::Sliced<uint64_t, 8> in{}, expected{};
    for (int i = 0; i < 64; ++i) {
      for (int b = 0; b < 8; ++b) {
        in.bit[b] |= static_cast<uint64_t>((first + i) >> b & 1) << i;
        expected.bit[b] |= static_cast<uint64_t>(table.of[first + i] >> (8 + b) & 1) << i;
      }
    }
    for (uint64_t difference : (aes::substitute(in) + expected).bit) {
      if (difference != 0) return false;
    }
  }
  return true;
}
static_assert(circuit_matches_table_on_every_byte());

void run_bitsliced(const AesCtr& job, Range rows) {
  constexpr int kCount = kLanes<U32>;
  const int blocks = job.out.width / kBlockBytes;
  for (int64_t first_row = rows.begin; first_row < rows.end; first_row += kCount) {
    const int lanes = least<int64_t>(kCount, rows.end - first_row);
    U32 key[8] = {}, columns[4 * aes::kBatch];
    for (int lane = 0; lane < lanes; ++lane) {
      for (int i = 0; i < 8; ++i) key[i][lane] = load<uint32_t>(job.key[first_row + lane] + 4 * i);
    }
    for (int first = 0; first < blocks; first += aes::kBatch) {
      U32 start[4] = {{}, {}, {}, U32{} + (static_cast<uint32_t>(first) << 24)};
      aes::keystream(key, aes::rounds_for(AesCtr::kKeyBytes), start, U32{}, columns);
      for (int lane = 0; lane < lanes; ++lane) {
        uint8_t* out = job.out[first_row + lane] + first * kBlockBytes;
        for (int i = 0; i < least(aes::kBatch, blocks - first); ++i) {
          for (int c = 0; c < 4; ++c) store<uint32_t>(out + i * kBlockBytes + 4 * c, columns[8 * c + i][lane]);
        }
      }
    }
  }
}

#ifdef __AVX2__
void row_by_aes_ni(const uint8_t* key, uint8_t* out, uint32_t count) {
  aes_ni::RoundKeys<AesCtr::kKeyBytes> keys(key);
  for (uint32_t first = 0; first < count; first += aes_ni::kBatch) {
    Quad blocks[aes_ni::kBatch];
    TORCHKEM_UNROLL
    for (int i = 0; i < aes_ni::kBatch; ++i) blocks[i] = Quad{0, 0, 0, (first + i) << 24};
    aes_ni::encrypt(keys.of, blocks);
    TORCHKEM_UNROLL
    for (int i = 0; i < aes_ni::kBatch; ++i) {
      if (first + i < count) store(out + (first + i) * kBlockBytes, blocks[i]);
    }
  }
}
#endif

}  // namespace

template <>
void run(const AesCtr& job, Range rows) {
#ifdef __AVX2__
  if (aes_ni::available()) {
    const int blocks = job.out.width / kBlockBytes;
    for (int64_t row = rows.begin; row < rows.end; ++row) row_by_aes_ni(job.key[row], job.out[row], blocks);
    return;
  }
#endif
  run_bitsliced(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
