// BLAKE3 with a chunk, or a pair of chaining values, per 32-bit SIMD lane.
#include "core/bytes/blake3.h"

#include "core/bytes/jobs.h"
#include "cpu/ciphers/chacha.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using namespace blake3;

constexpr int kWidth = kLanes<U32>;

// The chaining values of `count` nodes that lie end to end: whole chunks, or pairs of values. `out` may be `in`.
template <int NodeBytes>
void hash_nodes(const uint8_t* in, int count, uint8_t* out, uint32_t root = 0) {
  constexpr bool kIsChunk = NodeBytes == kChunkBytes;
  for (int first = 0; first < count; first += kWidth) {
    const uint8_t* from[kWidth];
    U32 value[8], block[16], chunk = {};
    for (int lane = 0; lane < kWidth; ++lane) {
      from[lane] = in + least(first + lane, count - 1) * NodeBytes;
      if (kIsChunk) chunk[lane] = first + lane;
    }
    start(value);
    for (int done = 0; done < NodeBytes; done += kBlockBytes) {
      TORCHKEM_UNROLL
      for (int i = 0; i < 16; ++i) {
        block[i] = (U32)from_columns([&](int j) { return load<Pair>(from[4 * j + i % 4] + done + i / 4 * 16); });
        if (i % 4 == 3) transpose_quads(block + i - 3);
      }
      // The next chunks, in order. The processor would not follow so many streams by itself.
      if (kIsChunk && first + 2 * kWidth <= count) {
        TORCHKEM_UNROLL
        for (int i = 0; i < kWidth; ++i) __builtin_prefetch(from[0] + (kChunkBytes + done) * kWidth + i * kBlockBytes);
      }
      compress(value, block, chunk, kBlockBytes, kIsChunk ? flags_at(done, NodeBytes, 0) : kParent | root, Rotate{});
    }
    transpose_quads(value);
    transpose_quads(value + 4);
    TORCHKEM_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (first + lane >= count) break;
      store(out + (first + lane) * kDigestBytes, column((U16)value[lane % 4], lane / 4));
      store(out + (first + lane) * kDigestBytes + 16, column((U16)value[4 + lane % 4], lane / 4));
    }
  }
}

void hash_lone_chunk(const uint8_t* in, int size, uint32_t chunk, uint8_t* out) {
  uint32_t value[8];
  start(value);
  for (int done = 0; done < size; done += kBlockBytes) {
    uint32_t block[16] = {}, count = least(size - done, kBlockBytes);
    std::memcpy(block, in + done, count);
    compress(value, block, chunk, count, flags_at(done, size, chunk == 0 ? kRoot : 0));
  }
  std::memcpy(out, value, kDigestBytes);
}

}  // namespace

template <>
void run(const Blake3& job, Range rows) {
  Scratch<uint8_t> values(Blake3::kMaxBytes / kChunkBytes * kDigestBytes);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    auto [data, size] = job.messages[row];
    int count = ceil_div(size, kChunkBytes), whole = count > 1 ? size / kChunkBytes : 0;
    hash_nodes<kChunkBytes>(data, whole, values);
    if (whole < count) {
      hash_lone_chunk(data + whole * kChunkBytes, size - whole * kChunkBytes, whole, values + whole * kDigestBytes);
    }
    for (; count > 1; count = ceil_div(count, 2)) {
      hash_nodes<2 * kDigestBytes>(values, count / 2, values, count == 2 ? kRoot : 0);
      if (count % 2) std::memcpy(values + count / 2 * kDigestBytes, values + (count - 1) * kDigestBytes, kDigestBytes);
    }
    std::memcpy(job.out[row], values, kDigestBytes);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
