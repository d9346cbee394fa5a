// The jobs on a table of streams, each of which numbers the chunks of one reply. See core/common/jobs.h.
//
// A job has places where others have rows. Each place names a stream, and those that name the same one take effect in
// their order. A name outside the table is no stream.
#pragma once

#include "core/ciphers/jobs.h"

namespace torchkem {

// Only the key and the nonce are secret. All zeros is a vacant one.
struct alignas(16) Reply {
  enum State : uint8_t { vacant, live, ended };

  uint8_t key[32], nonce[12];
  uint32_t lock;  // for a GPU
  uint64_t chunks;
  State state;

  TORCHKEM_INLINE void stop(State now) {
    for (uint8_t& byte : key) byte = 0;
    for (uint8_t& byte : nonce) byte = 0;
    chunks = 0, state = now;
  }
};
static_assert(sizeof(Reply) == 64);

struct ReplyTable {
  static constexpr int kRowsPerTask = 1 << 24;  // one thread takes every place, and so keeps their order

  Reply* replies;
  int64_t capacity;
  Rows<const int64_t> names;  // public. Without them, place i names stream i

  // Or -1.
  TORCHKEM_INLINE int name_at(int64_t place) const {
    int64_t name = names.data ? *names[place] : place;
    return name >= 0 && name < capacity ? name : -1;
  }
};

// Starts each named stream at chunk 0, in place of what was there, or leaves it vacant if `wanted` (public) is false.
struct StartReplies : ReplyTable {
  Bytes key, nonce;
  Rows<const bool> wanted;

  TORCHKEM_INLINE void step(int64_t place, Reply* reply) const {
    if (!reply) return;
    reply->stop(Reply::vacant);
    if (!*wanted[place]) return;
    for (int i = 0; i < key.width; ++i) reply->key[i] = key[place][i];
    for (int i = 0; i < 12; ++i) reply->nonce[i] = nonce[place][i];
    reply->state = Reply::live;
  }
};

// Gives each place's chunk the next number of its stream, as the operands of a Records job. Lengths and marks are
// public.
//
// A place gets no turn, and changes nothing, if its stream is not live or its length is 0, except that a last chunk's
// plaintext may be empty. A length that does not fit leaves the stream vacant. The last chunk ends its stream, whose
// key is then cleared.
struct TakeTurns : ReplyTable {
  struct alignas(16) Turn {
    uint8_t key[32], nonce[12], aad[5];
    int64_t length, aad_size;  // with no turn, the length is -1
  };

  Rows<const int64_t> lengths;  // without them, `width`
  Rows<const bool> last;        // without them, `all_last`
  Turn* turns;
  Rows<int64_t> sizes;  // of each result, or 0
  int width;
  bool all_last, opening;

  TORCHKEM_INLINE void step(int64_t place, Reply* reply) const {
    int64_t length = lengths.data ? *lengths[place] : width;
    bool is_last = last.data ? *last[place] : all_last;
    Turn turn{.aad = {'f', 'i', 'n', 'a', 'l'}, .length = -1, .aad_size = is_last ? 5 : 0};
    int64_t size = 0;
    if (reply && (length != 0 || (is_last && !opening))) {
      if (length < (opening ? kTagBytes : 0) + !is_last || length > width) {
        reply->stop(Reply::vacant);
      } else if (reply->state == Reply::live) {
        uint64_t number = reply->chunks++;
        TORCHKEM_UNROLL
        for (int i = 0; i < 32; ++i) turn.key[i] = reply->key[i];
        TORCHKEM_UNROLL
        for (int i = 0; i < 12; ++i) turn.nonce[i] = reply->nonce[i] ^ (i < 4 ? 0 : number >> 8 * (11 - i));
        turn.length = length, size = length + (opening ? -kTagBytes : kTagBytes);
        if (is_last) reply->stop(Reply::ended);
      }
    }
    turns[place] = turn;
    *sizes[place] = size;
  }
};

}  // namespace torchkem
