// The jobs of classical cryptography: X25519, AES, and authenticated ciphers. See core/common/jobs.h.
#pragma once

#include <cstdint>

#include "core/ciphers/x25519_comb.h"
#include "core/common/bytes.h"
#include "core/common/rows.h"

namespace torchkem {

// out (aligned) = X25519(scalar, point), as in RFC 7748. All are 32 bytes.
struct X25519 {
  Bytes scalar, point;
  Rows<uint8_t> out;

  // A Field may hold several rows, from `first` on. gather(f) is the Word that holds f(row) for each.
  template <class Field, class Gather>
  TORCHKEM_INLINE Field multiply(int64_t /* first */, Gather gather) const {
    auto word = [&](int i) { return gather([&](int64_t row) { return word_at(point[row] + 4 * i); }); };
    auto mask_of = [&](int i) { return gather([&](int64_t row) { return x25519::bit_mask(scalar[row], i); }); };
    return x25519::ladder(Field::decode(word), mask_of);
  }
};

// out (aligned) = the x25519::Comb of a point.
struct X25519Prepare {
  static constexpr int kRowsPerTask = 1;

  Bytes point;
  Rows<uint8_t> out;
};

// X25519 of the points of `combs` (aligned) or, with none, of the base point. Its comb fits a kernel's arguments, so no
// device has to keep a copy.
struct X25519Comb {
  Bytes scalar, combs;
  Rows<uint8_t> out;
  x25519::Comb base;

  TORCHKEM_INLINE const x25519::Comb& comb_of(int64_t row) const {
    return combs.data ? *reinterpret_cast<const x25519::Comb*>(combs[row]) : base;
  }

  // The rows must share a comb.
  template <class Field, class Gather>
  TORCHKEM_INLINE Field multiply(int64_t first, Gather gather) const {
    auto mask_of = [&](int i) { return gather([&](int64_t row) { return x25519::bit_mask(scalar[row], i); }); };
    return comb_of(first).multiply<Field>(mask_of);
  }
};

// out = the keystream of AES-256-CTR under `key` (aligned), with a big-endian counter from 0.
struct AesCtr {
  static constexpr int kKeyBytes = 32, kBlockBytes = 16;
  static constexpr int kMaxBlocks = 256;  // so only the counter's last byte changes

  Bytes key;
  Rows<uint8_t> out;  // whole blocks
};

constexpr int kChunkBytes = 65536;
constexpr int kTagBytes = 16;

// Plaintext bytes begin ... end-1, counted from the job's first chunk. The positions are public.
struct Piece {
  uint8_t* data;
  int64_t begin, end;
};

// Consecutive chunks of an age payload, one to a row. Each is ChaCha20-Poly1305 with no associated data, under the
// nonce of its number in 11 big-endian bytes and a byte that marks the stream's last chunk.
//
// The plaintext is scattered over `pieces`, which are in order, with no gaps and none empty. Sealing needs them to
// cover it all. Opening drops what they do not cover, and leaves zeros for a chunk whose tag fails.
struct Chunks {
  static constexpr int kRowsPerTask = 1;

  uint32_t key[8];
  int64_t first_chunk;
  bool ends_stream;
  int64_t plain_bytes;
  uint8_t* sealed;
  const Piece* pieces;  // in host memory
  int piece_count;
  Piece* device_pieces;  // room for a copy
  bool* valid;           // by chunk; null when sealing

  TORCHKEM_INLINE bool opening() const { return valid != nullptr; }

  TORCHKEM_INLINE int size_of(int64_t chunk) const {
    int64_t left = plain_bytes - chunk * kChunkBytes;
    return left < kChunkBytes ? left : kChunkBytes;
  }

  TORCHKEM_INLINE uint8_t* sealed_at(int64_t chunk) const { return sealed + chunk * (kChunkBytes + kTagBytes); }

  // Word i of the chunk's nonce.
  TORCHKEM_INLINE uint32_t nonce(int64_t chunk, int i) const {
    uint64_t number = first_chunk + chunk;
    bool last = ends_stream && (chunk + 1) * kChunkBytes >= plain_bytes;
    return swap_bytes(static_cast<uint32_t>(i == 0 ? number >> 56 : i == 1 ? number >> 24 : number << 8 | last));
  }

  // The first of `table` that ends after `position`, or piece_count.
  TORCHKEM_INLINE int piece_at(const Piece* table, int64_t position) const {
    int low = 0, high = piece_count;
    while (low < high) {
      int middle = (low + high) >> 1;
      if (table[middle].end > position) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

enum class Cipher { chacha20_poly1305, aes_128_gcm, aes_256_gcm };

constexpr int key_bytes(Cipher cipher) { return cipher == Cipher::aes_128_gcm ? 16 : 32; }

// A message to a row, each with its own key, nonce, associated data and length.
//
// A plain row is the plaintext, then padding. A sealed row is a header, the ciphertext and the tag, then padding.
// Padding is never read, and is written as zeros. `out` is all zeros if the length does not fit the row or the tag
// fails. Nothing is decrypted before its tag has been checked.
struct Records {
  static constexpr int kRowsPerTask = 1;

  Cipher cipher;
  Bytes key, nonce, aad, in;
  Bytes header;                   // when sealing
  Rows<const int64_t> lengths;    // public: how much of `in` is not padding. Without them, all of it
  Rows<const int64_t> aad_sizes;  // the same of `aad`, which they must fit
  Rows<uint8_t> out;
  Rows<bool> valid;     // when opening
  Rows<uint8_t> spent;  // any bytes to clear once a row's key and nonce are read, which saves a launch
  int header_bytes;
  bool opening;

  // The plaintext's length, or a negative number if the row has none.
  TORCHKEM_INLINE int size_of(int64_t row) const {
    uint64_t length = lengths.data ? *lengths[row] : in.width;
    if (length > static_cast<uint64_t>(in.width)) return -1;
    return static_cast<int>(length) - (opening ? header_bytes + kTagBytes : 0);
  }

  TORCHKEM_INLINE int aad_size_of(int64_t row) const { return aad_sizes.data ? *aad_sizes[row] : aad.width; }

  // The key, filled with zeros, and a zero word before the nonce.
  TORCHKEM_INLINE void start_of(int64_t row, uint32_t (&key_words)[8], uint32_t (&position)[4]) const {
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) key_words[i] = 4 * i < key.width ? word_at(key[row] + 4 * i) : 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) position[i] = i == 0 ? 0 : word_at(nonce[row] + 4 * (i - 1));
  }
};

}  // namespace torchkem
