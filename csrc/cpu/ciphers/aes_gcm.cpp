// AES-GCM over records: by AES-NI and PCLMULQDQ where the level and the processor have them, and otherwise bitsliced,
// with integer products for the hash.
//
// Layout   A message at a time. Its keystream comes in batches, of which the first starts with H and the tag's mask.
// Secrets  The key, the plaintext, and whether a record is authentic. Branches and addresses depend only on lengths.
#include "core/ciphers/aes.h"
#include "core/ciphers/ghash.h"
#include "cpu/ciphers/aes_ni.h"
#include "cpu/ciphers/records.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using ghash::Element;

// Eight blocks in each 32-bit lane.
class SlicedCounter {
 public:
  static constexpr int kBlocks = aes::kBatch * kLanes<U32>;

  SlicedCounter(const Records& job, int64_t row) : rounds_(aes::rounds_for(job.key.width)) {
    uint32_t key[8], nonce[4];
    job.start_of(row, key, nonce);
    for (int i = 0; i < 8; ++i) key_[i] = U32{} + key[i];
    for (int i = 0; i < 3; ++i) start_[i] = U32{} + nonce[1 + i];
  }

  void make(uint32_t first, Quad (&blocks)[kBlocks]) {
    for (int lane = 0; lane < kLanes<U32>; ++lane) start_[3][lane] = swap_bytes(first + aes::kBatch * lane);
    U32 columns[4 * aes::kBatch], is_first = {};
    is_first[0] = first == 0;
    aes::keystream(key_, rounds_, start_, is_first, columns);
    for (int i = 0; i < kBlocks; ++i) {
      for (int c = 0; c < 4; ++c) blocks[i][c] = columns[8 * c + i % aes::kBatch][i / aes::kBatch];
    }
  }

 private:
  U32 key_[8], start_[4] = {};
  int rounds_;
};

struct IntegerHash {
  Element key, sum = 0;

  explicit IntegerHash(Element h) : key(h) {}

  void absorb(const uint8_t* data, int blocks) {
    for (; blocks > 0; --blocks, data += 16) {
      sum = ghash::multiply(sum ^ ghash::element(load<uint64_t>(data), load<uint64_t>(data + 8)), key);
    }
  }
};

#ifdef __AVX2__
using TwoQuads = uint32_t __attribute__((vector_size(32)));

// A Vector is one block or two.
template <int KeyBytes, class Vector>
class NativeCounter {
 public:
  static constexpr int kPerVector = sizeof(Vector) / 16, kBlocks = aes_ni::kBatch * kPerVector;

  NativeCounter(const Records& job, int64_t row) {
    aes_ni::RoundKeys<KeyBytes> keys(job.key[row]);
    TORCHKEM_UNROLL
    for (int i = 0; i < kKeys; ++i) keys_[i] = repeated(keys.of[i]);
    nonce_ = Quad{word_at(job.nonce[row]), word_at(job.nonce[row] + 4), word_at(job.nonce[row] + 8), 0};
  }

  TORCHKEM_INLINE void make(uint32_t first, Quad (&blocks)[kBlocks]) const {
    Vector start = repeated(nonce_ | Quad{0, 0, 0, swap_bytes(first)}), batch[aes_ni::kBatch], not_first = ~Vector{};
    if constexpr (kPerVector == 2) start |= Vector{0, 0, 0, 0, 0, 0, 0, 1 << 24};
    TORCHKEM_UNROLL
    for (uint32_t i = 0; i < aes_ni::kBatch; ++i) batch[i] = start | repeated(Quad{0, 0, 0, i * kPerVector << 24});
    for (int i = 0; i < 4; ++i) not_first[i] = 0;
    if (first == 0) batch[0] &= not_first;
    aes_ni::encrypt(keys_, batch);
    TORCHKEM_UNROLL
    for (int i = 0; i < aes_ni::kBatch; ++i) store(blocks + i * kPerVector, batch[i]);
  }

 private:
  static constexpr int kKeys = aes::rounds_for(KeyBytes) + 1;

  static TORCHKEM_INLINE Vector repeated(Quad block) {
    if constexpr (kPerVector == 1) {
      return block;
    } else {
      return (Vector)_mm256_broadcastsi128_si256((__m128i)block);
    }
  }

  Vector keys_[kKeys];
  Quad nonce_;
};

// Up to eight blocks, each times its power of H, share a reduction.
class NativeHash {
 public:
  Element sum = 0;

  explicit NativeHash(Element h) : powers_{halves(h)} {}

  void absorb(const uint8_t* data, int blocks) {
    for (; known_ < least(blocks, kRun); ++known_) {
      powers_[known_] = halves(Product().add(powers_[known_ / 2], powers_[(known_ - 1) / 2]).reduce());
    }
    for (; blocks >= kRun; blocks -= kRun, data += 16 * kRun) absorb_run(data, kRun);
    if (blocks > 0) absorb_run(data, blocks);
  }

 private:
  static constexpr int kRun = 8;

  struct Product {
    Pair high = {}, middle = {}, low = {};

    TORCHKEM_INLINE Product& add(Pair a, Pair b) {
      high ^= aes_ni::carryless<1, 1>(a, b);
      middle ^= aes_ni::carryless<0, 1>(a, b) ^ aes_ni::carryless<1, 0>(a, b);
      low ^= aes_ni::carryless<0, 0>(a, b);
      return *this;
    }

    TORCHKEM_INLINE Element reduce() const { return ghash::reduce(whole(high), whole(middle), whole(low)); }
  };

  static TORCHKEM_INLINE Pair halves(Element x) {
    return Pair{static_cast<uint64_t>(x), static_cast<uint64_t>(x >> 64)};
  }
  static TORCHKEM_INLINE Element whole(Pair x) { return Element{x[1]} << 64 | x[0]; }

  TORCHKEM_INLINE void absorb_run(const uint8_t* data, int count) {
    const __m128i reverse = _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    auto block = [&](int i) { return (Pair)_mm_shuffle_epi8(load<__m128i>(data + 16 * i), reverse); };
    Product product;
    for (int i = 1; i < count; ++i) product.add(block(i), powers_[count - 1 - i]);
    sum = product.add(block(0) ^ halves(sum), powers_[count - 1]).reduce();  // last, since it waits for the last run
  }

  Pair powers_[kRun];  // H^(i + 1)
  int known_ = 1;
};
#endif

// A Counter makes blocks first ... first + kBlocks - 1 of the keystream, where block 0 is that of zeros.
template <class Counter, class Hash>
class Gcm {
 public:
  Gcm(const Records& job, int64_t row) : counter_(job, row) { counter_.make(0, first_); }

  void apply(const uint8_t* in, uint8_t* out, int size, uint32_t keep) {
    auto mix = [&](const Quad* pad, int blocks) {
      int count = least(size, 16 * blocks), at = 0;
      auto bytes = reinterpret_cast<const uint8_t*>(pad);
      for (; at + 16 <= count; at += 16) store(out + at, (load<Quad>(in + at) ^ load<Quad>(bytes + at)) & keep);
      for (; at < count; ++at) out[at] = (in[at] ^ bytes[at]) & keep;
      in += count, out += count, size -= count;
    };
    mix(first_ + 2, kBlocks - 2);
    for (uint32_t next = kBlocks; size > 0; next += kBlocks) {
      Quad pad[kBlocks];
      counter_.make(next, pad);
      mix(pad, kBlocks);
    }
  }

  Pair tag(const uint8_t* aad, int aad_size, const uint8_t* body, int size, uint8_t* copy) const {
    Hash hash(ghash::element(Pair(first_[0])[0], Pair(first_[0])[1]));
    absorb(hash, aad, aad_size);
    // A strip at a time, so that hashing one hides the wait for the next.
    for (int at = 0; at < size; at += kStripBytes) {
      int count = least(size - at, kStripBytes);
      if (copy) {
        count == kStripBytes ? std::memcpy(copy + at, body + at, kStripBytes)
                             : std::memcpy(copy + at, body + at, count);
        asm volatile("" : : : "memory");  // or a compiler may read the original in place of the copy
      }
      absorb(hash, (copy ? copy : body) + at, count);
    }
    Pair lengths = as_block(ghash::lengths(aad_size, size));
    hash.absorb(reinterpret_cast<const uint8_t*>(&lengths), 1);
    return as_block(hash.sum) ^ Pair(first_[1]);
  }

 private:
  static constexpr int kBlocks = Counter::kBlocks, kStripBytes = 128;

  static Pair as_block(Element x) {
    return Pair{swap_bytes(static_cast<uint64_t>(x >> 64)), swap_bytes(static_cast<uint64_t>(x))};
  }

  // Filled with zeros to whole blocks.
  static void absorb(Hash& hash, const uint8_t* data, int size) {
    hash.absorb(data, size >> 4);
    if (size & 15) {
      uint8_t last[16] = {};
      std::memcpy(last, data + (size & ~15), size & 15);
      hash.absorb(last, 1);
    }
  }

  Counter counter_;
  Quad first_[kBlocks];
};

#ifdef __AVX2__
template <class Vector>
void run_natively(const Records& job, Range rows) {
  if (job.cipher == Cipher::aes_128_gcm) return crypt_records<Gcm<NativeCounter<16, Vector>, NativeHash>>(job, rows);
  crypt_records<Gcm<NativeCounter<32, Vector>, NativeHash>>(job, rows);
}
#endif

}  // namespace

void run_aes_gcm(const Records& job, Range rows) {
#ifdef __AVX2__
  if (aes_ni::available() && __builtin_cpu_supports("pclmul")) {
    return (aes_ni::available_for_pairs() ? run_natively<TwoQuads> : run_natively<Quad>)(job, rows);
  }
#endif
  crypt_records<Gcm<SlicedCounter, IntegerHash>>(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
