// The jobs that make, hash, join, compare, choose and clear byte strings. See core/common/jobs.h.
#pragma once

#include "core/common/jobs.h"

namespace torchkem {

// out = the Keccak sponge of `message`, with a rate of 72, 136 or 168 bytes.
struct Sponge {
  Segments message;
  Rows<uint8_t> out;  // whole 8-byte words
  int rate;
  int suffix;
  Rows<const int64_t> lengths;  // if any: how much of the last segment counts, up to its width. They are public

  TORCHKEM_INLINE int bytes(int64_t row) const {
    if (!lengths.data) return message.bytes;
    int64_t length = *lengths[row], width = message.parts[message.count - 1].width;
    return message.bytes - width + (length < 0 ? 0 : length < width ? length : width);
  }
};

// out = the SHA-2 digest of `message` that has out's width (32, 48 or 64) or, if `key` has any segments, its HMAC.
// A key is at most one block.
struct Sha2 {
  Segments key, message;
  Rows<uint8_t> out;  // aligned
};

// out (aligned) = BLAKE3 of the row's message, which has from 1 to kMaxBytes bytes.
struct Blake3 {
  static constexpr int kRowsPerTask = 1, kMaxBytes = 1 << 20;

  struct Message {
    const uint8_t* data;
    int size;
  };

  const Message* messages;   // in host memory
  Message* device_messages;  // room for a copy
  Rows<uint8_t> out;
};

// out = the segments, joined.
struct Concat {
  Segments in;
  Rows<uint8_t> out;
};

// out = a == b ? if_equal : otherwise.
struct SelectIfEqual {
  Bytes a, b, if_equal, otherwise;
  Rows<uint8_t> out;
};

// One row's bytes, which are public. They travel in the job, since a copy from the host would wait for a GPU.
struct Constant {
  static constexpr int kMaxBytes = 256;

  Rows<uint8_t> out;
  uint8_t bytes[kMaxBytes];
};

// out = a == b && also, if there is an `also`. All are public.
struct RowsEqual {
  Bytes a, b;
  Rows<const bool> also;
  Rows<bool> out;
};

// Sets a word in host memory if any flag is false. They are public.
struct AllTrue {
  Rows<const bool> flags;
  Rows<int> alarm;  // one for all
};

// Fills each span with zeros. Row i is bytes i * kRowBytes on, of every span that is so long.
struct Wipe {
  static constexpr int kMaxSpans = 8, kRowBytes = 8192;

  uint8_t* data[kMaxSpans];
  int64_t bytes[kMaxSpans];
  int count;

  TORCHKEM_INLINE int size_of(int span, int64_t row) const {
    int64_t left = bytes[span] - row * kRowBytes;
    return left < 0 ? 0 : left < kRowBytes ? left : kRowBytes;
  }
};

}  // namespace torchkem
