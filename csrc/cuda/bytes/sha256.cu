// Layout   A thread per row, with the state and the schedule in registers.
// Secrets  The key, the message and the digest. Branches and addresses depend only on lengths and alignment.
#include "core/bytes/jobs.h"
#include "core/bytes/sha256.h"
#include "cuda/bytes/segments.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Every segment is made of whole aligned Units.
template <class Unit>
__global__ void __launch_bounds__(kBlock) hash_sha256(const __grid_constant__ Sha256 job, int64_t rows) {
  int64_t row = thread_index();
  if (row >= rows) return;
  auto read = [row](const Segments& segments, int start, uint32_t (&block)[16]) {
    TORCHKEM_UNROLL
    for (uint32_t& word : block) word = 0;
    for (int i = 0; i < segments.count; start -= segments.parts[i++].width) {
      const Bytes& part = segments.parts[i];
      if (start >= part.width || start <= -sha256::kBlockBytes) continue;
      const uint8_t* from = part[row] + start;
      TORCHKEM_UNROLL
      for (int at = 0; at < sha256::kBlockBytes; at += sizeof(Unit)) {
        bool inside = static_cast<unsigned>(start + at) < static_cast<unsigned>(part.width);
        if (inside) block[at / 4] |= uint32_t{load<Unit>(from + at)} << at % 4 * 8;
      }
    }
    TORCHKEM_UNROLL
    for (uint32_t& word : block) word = sha256::swap_bytes(word);
  };

  sha256::State state = sha256::digest<uint32_t>(job, read);
  TORCHKEM_UNROLL
  for (uint32_t& word : state.h) word = sha256::swap_bytes(word);
  store(job.out[row], 0, uint4{state.h[0], state.h[1], state.h[2], state.h[3]});
  store(job.out[row], 1, uint4{state.h[4], state.h[5], state.h[6], state.h[7]});
}

}  // namespace

template <>
void run(const Sha256& job, int64_t rows, Stream stream) {
  bool words = made_of_units(job.key, 4) && made_of_units(job.message, 4);
  launch(words ? hash_sha256<uint32_t> : hash_sha256<uint8_t>, rows, kBlock, stream, job, rows);
}

}  // namespace torchkem::cuda
