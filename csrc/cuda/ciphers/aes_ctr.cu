// AES-256-CTR, bitsliced.
//
// Layout   A thread per eight blocks of a row, in registers. Each runs the key schedule for itself.
// Secrets  The key and the keystream. Branches and addresses depend only on sizes and the thread's position.
#include "core/ciphers/aes.h"
#include "core/ciphers/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

__global__ void __launch_bounds__(kBlock, 4) aes_ctr(AesCtr job, int64_t threads, int per_row, Divider by_row) {
  if (thread_index() >= threads) return;
  int index = thread_index(), row = by_row(index), first = aes::kBatch * (index - row * per_row);
  uint32_t key[8], columns[4 * aes::kBatch];
  load_words<8>(job.key[row], key);
  uint32_t start[4] = {0, 0, 0, static_cast<uint32_t>(first) << 24};
  aes::keystream(key, aes::rounds_for(AesCtr::kKeyBytes), start, 0u, columns);

  TORCHKEM_UNROLL
  for (int i = 0; i < aes::kBatch; ++i) {
    uint4 block = {columns[i], columns[8 + i], columns[16 + i], columns[24 + i]};
    if ((first + i) * AesCtr::kBlockBytes < job.out.width) store(job.out[row], first + i, block);
  }
}

}  // namespace

template <>
void run(const AesCtr& job, int64_t rows, Stream stream) {
  int per_row = ceil_div(job.out.width, aes::kBatch * AesCtr::kBlockBytes);
  launch(aes_ctr, rows * per_row, kBlock, stream, job, rows * per_row, per_row, Divider::by(per_row));
}

}  // namespace torchkem::cuda
