#include <cstring>

#include "core/ciphers/chacha.h"
#include "core/randomness/os_random.h"
#include "cuda/common/streams.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

struct Key {
  uint32_t words[8];
};

// Layout   A thread per 64-byte block.
// Secrets  The seed and the output. Nothing but arithmetic depends on them.
__global__ void expand_seed(ExpandSeed job, Key drawn, int64_t blocks) {
  if (thread_index() >= blocks) return;
  uint32_t row = job.blocks(thread_index());
  uint32_t counter = thread_index() - row * (job.out.width / chacha::kBlockBytes);
  uint64_t nonce = job.first_row + row;

  uint32_t key[8], out[16];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) key[i] = job.seed.data ? load<uint32_t>(job.seed.data, i) : drawn.words[i];
  uint32_t position[4] = {counter, 0, static_cast<uint32_t>(nonce), static_cast<uint32_t>(nonce >> 32)};
  chacha::block(key, position, out);
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    store(job.out[row], 4 * counter + i, uint4{out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3]});
  }
}

}  // namespace

template <>
void run(const ExpandSeed& job, int64_t rows, Stream stream) {
  int64_t blocks = rows * (job.out.width / chacha::kBlockBytes);
  Key drawn = {};
  if (!job.seed.data) {
    if (is_capturing(stream)) throw std::logic_error("torchkem: a CUDA graph would repeat this seed");
    draw_seed(reinterpret_cast<uint8_t*>(drawn.words));
  }
  launch(expand_seed, blocks, kBlock, stream, job, drawn, blocks);
  explicit_bzero(&drawn, sizeof drawn);
}

}  // namespace torchkem::cuda
