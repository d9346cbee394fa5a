// The jobs that hash, join and choose byte strings. See core/common/jobs.h.
#pragma once

#include "core/common/jobs.h"

namespace torchkem {

// out = the Keccak sponge of `message`, with a rate of 72, 136 or 168 bytes.
struct Sponge {
  Segments message;
  Rows<uint8_t> out;  // whole 8-byte words
  int rate;
  int suffix;
};

// out = SHA-256(message) or, if `key` has any segments, HMAC-SHA-256(key, message). A key is at most one block.
struct Sha256 {
  Segments key, message;
  Rows<uint8_t> out;  // aligned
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

}  // namespace torchkem
