// BLAKE3 of many messages of up to 1 MiB, straight from the tensors that hold them.
//
// Layout   A block per message. Thread t hashes chunks t, t + 256, ..., 64 bytes at a time, and leaves each chaining
//          value in shared memory. The tree is folded there: at each level, a node takes the place of its left child.
//          Whole blocks of a message that starts on a multiple of 16 bytes are read as such units, and others by bytes.
// Secrets  The messages and their digests. Branches and addresses depend only on lengths and alignment.
#include "core/bytes/blake3.h"
#include "core/bytes/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

using namespace blake3;

constexpr int kThreads = 256;

__device__ __forceinline__ void read_block(const uint8_t* from, int size, uint32_t (&block)[16]) {
  __builtin_assume(__isGlobal(from));
  if (size == kBlockBytes && reinterpret_cast<uintptr_t>(from) % 16 == 0) return load_words<16>(from, block);
  TORCHKEM_UNROLL
  for (int i = 0; i < kBlockBytes; ++i) {
    block[i / 4] = (i % 4 ? block[i / 4] : 0) | uint32_t{i < size ? from[i] : uint8_t{0}} << i % 4 * 8;
  }
}

__device__ __forceinline__ void write_value(void* to, const uint32_t (&value)[8]) {
  store(to, 0, uint4{value[0], value[1], value[2], value[3]});
  store(to, 1, uint4{value[4], value[5], value[6], value[7]});
}

__global__ void __launch_bounds__(kThreads, 4) blake3_of_messages(Blake3 job) {
  __shared__ uint4 values[Blake3::kMaxBytes / kChunkBytes][2];
  auto [data, bytes] = job.device_messages[blockIdx.x];
  int chunks = ceil_div(bytes, kChunkBytes);
  uint32_t value[8], block[16];

  for (int chunk = threadIdx.x; chunk < chunks; chunk += kThreads) {
    int size = min(bytes - chunk * kChunkBytes, kChunkBytes);
    start(value);
    TORCHKEM_KEEP_LOOP
    for (int done = 0; done < size; done += kBlockBytes) {
      int count = min(size - done, kBlockBytes);
      read_block(data + chunk * kChunkBytes + done, count, block);
      compress<uint32_t>(value, block, chunk, count, flags_at(done, size, chunks == 1 ? kRoot : 0));
    }
    write_value(values[chunk], value);
  }

  for (int gap = 1; gap < chunks; gap *= 2) {
    __syncthreads();
    TORCHKEM_KEEP_LOOP
    for (int left = 2 * gap * threadIdx.x; left + gap < chunks; left += 2 * gap * kThreads) {
      load_words<8>(values[left], block);
      load_words<8>(values[left + gap], block + 8);
      start(value);
      compress<uint32_t>(value, block, 0, kBlockBytes, kParent | (2 * gap >= chunks ? kRoot : 0));
      write_value(values[left], value);
    }
  }
  if (threadIdx.x == 0) write_value(job.out[blockIdx.x], value);
}

}  // namespace

template <>
void run(const Blake3& job, int64_t rows, Stream stream) {
  upload(job.device_messages, job.messages, rows, stream);
  launch(blake3_of_messages, rows * kThreads, kThreads, stream, job);
}

}  // namespace torchkem::cuda
