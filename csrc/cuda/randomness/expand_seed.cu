#include "core/ciphers/chacha.h"
#include "core/randomness/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Layout   A thread per 64-byte block.
// Secrets  The seed and the output. Nothing but arithmetic depends on them.
__global__ void expand_seed(ExpandSeed job, int64_t blocks) {
  if (thread_index() >= blocks) return;
  uint32_t row = job.blocks(thread_index());
  uint32_t counter = thread_index() - row * (job.out.width / chacha::kBlockBytes);
  uint64_t nonce = job.first_row + row;

  uint32_t key[8], out[16];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) key[i] = load<uint32_t>(job.seed.data, i);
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
  launch(expand_seed, blocks, kBlock, stream, job, blocks);
}

}  // namespace torchkem::cuda
