// ChaCha20-Poly1305 over many chunks or records, straight from and to the tensors that hold the plaintext.
//
// Layout   A message at a time. SIMD lanes take consecutive ChaCha20 blocks, and consecutive 16-byte units of the hash.
// Opening  Another process may change the ciphertext. So the hash copies it as it goes, and the copy is decrypted.
// Secrets  The key and the plaintext. Branches and addresses depend only on lengths.
#include "core/ciphers/jobs.h"
#include "core/ciphers/poly1305.h"
#include "cpu/ciphers/chacha.h"
#include "cpu/ciphers/records.h"
#include "cpu/common/limbs.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using poly1305::Scalar;

constexpr int kStreamBytes = kLanes<U32> * chacha::kBlockBytes;

class Keystream {
 public:
  Keystream(const uint32_t (&key)[8], const uint32_t (&position)[4]) {
    uint32_t block[16];
    chacha::block(key, position, block);
    hash_key = poly1305::Key::from(block);
    for (int i = 0; i < 8; ++i) key_[i] = U32{} + key[i];
    for (int i = 0; i < 4; ++i) position_[i] = U32{} + position[i];
    for (int lane = 0; lane < kLanes<U32>; ++lane) position_[0][lane] = 1 + lane;
  }

  // out = (in ^ the keystream) & keep.
  void apply(const uint8_t* in, uint8_t* out, int size, uint32_t keep = ~0u) {
    for (; size >= kStreamBytes; in += kStreamBytes, out += kStreamBytes, size -= kStreamBytes) next(in, out, keep);
    if (size == 0) return;
    Scratch<uint8_t> rest(kStreamBytes);
    std::memcpy(rest, in, size);
    next(rest, rest, keep);
    std::memcpy(out, rest, size);
  }

  poly1305::Key hash_key;

 private:
  void next(const uint8_t* in, uint8_t* out, uint32_t keep) {
    for_each_quad(key_, position_, [&](int block, int offset, Quad stream) {
      int at = block * chacha::kBlockBytes + offset;
      store(out + at, (load<Quad>(in + at) ^ stream) & keep);
    });
    position_[0] += kLanes<U32>;
  }

  U32 key_[8], position_[4] = {};
};

// Volatile, so that a compiler cannot read the bytes again for a second use.
TORCHKEM_INLINE U64 load_once(const uint8_t* from) {
  typedef U64 Unaligned __attribute__((aligned(1)));
  return *reinterpret_cast<const volatile Unaligned*>(from);
}

// Extends the polynomial `total` by `data`, filled with zeros to whole units. With Keep, `copy` gets what was hashed.
template <bool Keep>
Scalar absorb(const poly1305::Key& key, Scalar total, const uint8_t* data, int size, uint8_t* copy = nullptr) {
  using Vector = poly1305::Number<VectorLimbs>;
  constexpr int kCount = kLanes<U64>, kStep = 16 * kCount;
  int at = 0;
  if (size >= 2 * kStep) {
    Scalar powers[kCount] = {key.r};  // r^(i + 1)
    for (int i = 1; i < kCount; ++i) powers[i] = powers[i - 1] * key.r;
    auto units = [&] {
      U64 first = load_once(data + at), second = load_once(data + at + kStep / 2);
      if (Keep) store(copy + at, first), store(copy + at + kStep / 2, second);
      at += kStep;
      return Vector::from(zip<0>(first, second), zip<1>(first, second), 1);
    };

    // Each lane takes every kCount-th unit, by Horner's rule in r^kCount.
    Vector sums = units(), stride;
    for (int i = 0; i < 5; ++i) sums.limb[i][0] += total.limb[i], stride.limb[i] = U64{} + powers[kCount - 1].limb[i];
    while (at + kStep <= size) sums = sums * stride + units();

    total = {};
    for (int lane = 0; lane < kCount; ++lane) {
      Scalar mine;
      for (int i = 0; i < 5; ++i) mine.limb[i] = sums.limb[i][lane];
      total = total + mine * powers[kCount - 1 - (lane / 2 + lane % 2 * kCount / 2)];  // the zips interleave the units
    }
  }
  if (Keep) {
    std::memcpy(copy + at, data + at, size - at);
    asm volatile("" : : : "memory");  // or a compiler may read the original in place of the copy
    data = copy;
  }
  for (; at < size; at += 16) {
    uint64_t unit[2] = {};
    std::memcpy(unit, data + at, least(16, size - at));
    total = (total + Scalar::from(unit[0], unit[1], 1)) * key.r;
  }
  return total;
}

// The tag of a ciphertext that is being opened, which goes to `copy` too, or of one that was just made.
Pair authenticate(const poly1305::Key& key, const uint8_t* data, int size, uint8_t* copy = nullptr,
                  const uint8_t* aad = nullptr, int aad_size = 0) {
  Scalar total = absorb<false>(key, {}, aad, aad_size);
  poly1305::Tag tag = key.tag((copy ? absorb<true> : absorb<false>)(key, total, data, size, copy), size, aad_size);
  return Pair{tag.low, tag.high};
}

struct RecordAead : Keystream {
  RecordAead(const Records& job, int64_t row) : Keystream(of_row(job, row)) {}

  static Keystream of_row(const Records& job, int64_t row) {
    uint32_t key[8], position[4];
    job.start_of(row, key, position);
    return {key, position};
  }

  Pair tag(const uint8_t* aad, int aad_size, const uint8_t* body, int size, uint8_t* copy) const {
    return authenticate(hash_key, body, size, copy, aad, aad_size);
  }
};

}  // namespace

template <>
void run(const Chunks& job, Range rows) {
  Scratch<uint8_t> staging(job.size_of(rows.begin));  // no later chunk is longer
  for (int64_t chunk = rows.begin; chunk < rows.end; ++chunk) {
    int size = job.size_of(chunk);
    int64_t begin = chunk * kChunkBytes, end = begin + size;
    uint8_t* sealed = job.sealed_at(chunk);

    // A chunk that lies inside one piece goes straight to or from it.
    const Piece *first = job.pieces + job.piece_at(job.pieces, begin), *last = job.pieces + job.piece_count;
    bool inside = first < last && first->begin <= begin && end <= first->end;
    uint8_t* plain = inside ? first->data + (begin - first->begin) : staging;
    auto exchange = [&] {
      for (const Piece* piece = first; !inside && piece < last && piece->begin < end; ++piece) {
        int64_t low = most(begin, piece->begin), high = least(end, piece->end);
        uint8_t *theirs = piece->data + (low - piece->begin), *ours = plain + (low - begin);
        std::memcpy(job.opening() ? theirs : ours, job.opening() ? ours : theirs, high - low);
      }
    };

    Keystream cipher(job.key, {0, job.nonce(chunk, 0), job.nonce(chunk, 1), job.nonce(chunk, 2)});
    if (job.opening()) {
      uint32_t valid = verify(authenticate(cipher.hash_key, sealed, size, staging), sealed + size);
      job.valid[chunk] = valid & 1;
      cipher.apply(staging, plain, size, valid);
      exchange();
    } else {
      exchange();
      cipher.apply(plain, sealed, size);
      store(sealed + size, authenticate(cipher.hash_key, sealed, size));
    }
  }
}

template <>
void run(const Records& job, Range rows) {
  (job.cipher == Cipher::chacha20_poly1305 ? crypt_records<RecordAead> : run_aes_gcm)(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
