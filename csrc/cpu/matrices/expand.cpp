// FrodoKEM's matrix A, from SHAKE128 or AES.
//
// Layout   Entries go from registers straight to the output. For a transposed strip, the rows of A are dealt out to
//          eight vectors in such a way that transposing them leaves neighbouring rows in neighbouring lanes.
// Secrets  None.
#include "core/ciphers/aes_vartime.h"
#include "core/matrices/jobs.h"
#include "cpu/bytes/sponge.h"
#include "cpu/ciphers/aes_ni.h"
#include "cpu/common/gang.h"
#include "cpu/common/transpose.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// Rows first ... first + count - 1 of one matrix. Filling it may leave anything in the padding of its lines.
struct Strip {
  int n, first, count;
  bool transposed;
  int16_t* entries;
  int pitch;

  int16_t* line(int number) const { return entries + number * pitch; }
};

// ---- SHAKE128: a sponge for each row.

constexpr int kShakeWords = keccak::kShake128Rate / 8, kShakeEntries = 4 * kShakeWords;

// Sponge i is for row row_of(i) of A.
template <class RowOf>
TORCHKEM_INLINE void absorb(Sponges& sponges, const uint8_t* seed, RowOf row_of) {
  const uint64_t low = load<uint64_t>(seed), high = load<uint64_t>(seed + 8);
  for (int i = 0; i < Sponges::kCount; ++i) sponges.state[0][i] = row_of(i) | low << 16;
  sponges.state[1] |= low >> 48 | high << 16;
  sponges.state[2] |= high >> 48 | keccak::kShakeSuffix << 16;
  sponges.state[kShakeWords - 1] |= keccak::kLastPadBit;
}

void rows_by_shake(const uint8_t* seed, const Strip strip) {
  for (int done = 0; done < strip.count; done += Sponges::kCount) {
    auto line = [&](int i) { return least(done + i, strip.count - 1); };
    Sponges sponges;
    absorb(sponges, seed, [&](int i) { return strip.first + line(i); });
    for (int j = 0; j < strip.n; j += kShakeEntries) {
      uint8_t* out[Sponges::kCount];
      for (int i = 0; i < Sponges::kCount; ++i) out[i] = reinterpret_cast<uint8_t*>(strip.line(line(i)) + j);
      sponges.permute();
      sponges.read(least(kShakeWords, ceil_div(strip.n - j, 4)), out);
    }
  }
}

// 16 bytes of a state word hold four entries of two rows, so its even lanes make one gang and its odd lanes the next.
void columns_by_shake(const uint8_t* seed, const Strip strip) {
  for (int done = 0; done < strip.count; done += 2 * kGang) {
    Sponges sponges[8];
    for (int k = 0; k < 8; ++k) {
      absorb(sponges[k], seed, [&](int i) { return strip.first + done + i % 2 * kGang + i / 2 * 8 + k; });
    }
    for (int block = 0; block < strip.n; block += kShakeEntries) {
      for (Sponges& some : sponges) some.permute();
      for (int word = 0, j = block; word < kShakeWords && j < strip.n; ++word, j += 4) {
        U16 x[8];
        TORCHKEM_UNROLL
        for (int k = 0; k < 8; ++k) x[k] = (U16)sponges[k].state[word];
        transpose(x);
        TORCHKEM_UNROLL
        for (int k = 0; k < 8; ++k) {
          if (j + k % 4 < strip.n) store(strip.line(j + k % 4) + done + k / 4 * kGang, x[k]);
        }
      }
    }
  }
}

void fill_by_shake(const uint8_t* seed, const Strip strip) {
  (strip.transposed ? columns_by_shake : rows_by_shake)(seed, strip);
}

// ---- AES: entries j ... j + 7 of row i are the encryption of the entries i, j, 0, ..., 0.

constexpr aes_vartime::Table kAesTable;

#ifdef __AVX2__
using OneBlock = uint16_t __attribute__((vector_size(16)));
using TwoBlocks = uint16_t __attribute__((vector_size(32)));

template <class Vector>
class AesNi {
 public:
  explicit AesNi(const uint32_t (*round_keys)[4]) {
    for (int block = 0; block < kEntries; block += 8) {
      down_[block] = across_[block + 1] = 1;
      offsets_[block] = offsets_[block + 1] = block;
      for (int round = 0; round <= aes_vartime::kRounds; ++round) {
        store(reinterpret_cast<uint16_t*>(&round_keys_[round]) + block, load<OneBlock>(round_keys[round]));
      }
    }
  }

  void fill(const Strip strip) const { strip.transposed ? columns(strip) : rows(strip); }

 private:
  static constexpr int kEntries = kLanes<Vector>;

  TORCHKEM_INLINE void encrypt(Vector first, Vector step, Vector (&batch)[8]) const {
    TORCHKEM_UNROLL
    for (Vector& blocks : batch) blocks = first, first += step;
    aes_ni::encrypt(round_keys_, batch);
  }

  void rows(const Strip strip) const {
    for (uint16_t i = strip.first; i < strip.first + strip.count; ++i) {
      int16_t* line = strip.line(i - strip.first);
      for (uint16_t j = 0; j < strip.n; j += 8 * kEntries) {
        Vector batch[8];
        encrypt(down_ * i + across_ * (j + offsets_), across_ * kEntries, batch);
        TORCHKEM_UNROLL
        for (int k = 0; k < 8; ++k) {
          if (j + k * kEntries < strip.n) store(line + j + k * kEntries, batch[k]);
        }
      }
    }
  }

  void columns(const Strip strip) const {
    for (uint16_t j = 0; j < strip.n; j += 8) {
      for (uint16_t i = strip.first; i < strip.first + strip.count; i += kEntries) {
        Vector batch[8];
        encrypt(down_ * (i + offsets_) + across_ * j, down_, batch);
        transpose(batch);
        TORCHKEM_UNROLL
        for (int k = 0; k < 8; ++k) store(strip.line(j + k) + (i - strip.first), batch[k]);
      }
    }
  }

  Vector round_keys_[aes_vartime::kRounds + 1];
  Vector down_{}, across_{};  // add 1 to each block's i, or to its j
  Vector offsets_{};          // where each block starts in the vector
};
#endif

void fill_by_aes(const uint8_t* seed, const Strip strip) {
  uint32_t key[4];
  std::memcpy(key, seed, sizeof key);
  aes_vartime::Cipher cipher(key, [](uint32_t column, int i) { return kAesTable.of[column >> 8 * i & 0xff]; });
#ifdef __AVX2__
  // FrodoKEM has no shorter strips. They go a block at a time so that tests reach both widths on one processor.
  if (strip.count >= 64 && aes_ni::available_for_pairs()) return AesNi<TwoBlocks>(cipher.round_keys).fill(strip);
  if (aes_ni::available()) return AesNi<OneBlock>(cipher.round_keys).fill(strip);
#endif
  for (int j = 0; j < strip.n; j += 8) {
    for (int i = 0; i < strip.count; ++i) {
      uint32_t block[4] = {static_cast<uint32_t>((strip.first + i) | j << 16)};
      cipher.encrypt(block);
      TORCHKEM_UNROLL
      for (int k = 0; k < 8; ++k) {
        (strip.transposed ? strip.line(j + k)[i] : strip.line(i)[j + k]) = block[k / 2] >> k % 2 * 16;
      }
    }
  }
}

}  // namespace

template <>
void run(const matrix::Expand& job, Range rows) {
  const int lines = job.transposed ? job.n : job.count, length = job.transposed ? job.count : job.n;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Strip strip{job.n, job.first, job.count, job.transposed, job.out[row], matrix::pitch_of(length)};
    (job.aes ? fill_by_aes : fill_by_shake)(job.seed[row], strip);
    if (length == strip.pitch) continue;
    for (int i = 0; i < lines; ++i) std::memset(strip.line(i) + length, 0, 2 * (strip.pitch - length));
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
