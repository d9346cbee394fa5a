// Layout   A thread per row, with the state and the schedule in registers.
// Secrets  The key, the message and the digest. Branches and addresses depend only on lengths and alignment.
#include "core/bytes/jobs.h"
#include "core/bytes/sha2.h"
#include "core/common/bytes.h"
#include "cuda/bytes/segments.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

// Every segment is made of whole aligned Pieces.
template <class Unit, class Piece>
__global__ void __launch_bounds__(kBlock) hash_sha2(const __grid_constant__ Sha2 job, int64_t rows) {
  constexpr int kSize = sizeof(Unit);
  int64_t row = thread_index();
  if (row >= rows) return;
  auto read = [row](const Segments& segments, int start, Unit(&block)[16]) {
    TORCHKEM_UNROLL
    for (Unit& word : block) word = 0;
    for (int i = 0; i < segments.count; start -= segments.parts[i++].width) {
      const Bytes& part = segments.parts[i];
      if (start >= part.width || start <= -sha2::kBlockBytes<Unit>) continue;
      const uint8_t* from = part[row] + start;
      TORCHKEM_UNROLL
      for (int at = 0; at < sha2::kBlockBytes<Unit>; at += sizeof(Piece)) {
        bool inside = static_cast<unsigned>(start + at) < static_cast<unsigned>(part.width);
        if (inside) block[at / kSize] |= Unit{load<Piece>(from + at)} << at % kSize * 8;
      }
    }
    TORCHKEM_UNROLL
    for (Unit& word : block) word = swap_bytes(word);
  };

  sha2::State state = sha2::digest<Unit, Unit>(job, read);
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (kSize * i < job.out.width) store(job.out[row], i, swap_bytes(state.h[i]));
  }
}

template <class Unit>
void launch_sha2(const Sha2& job, int64_t rows, Stream stream) {
  bool words = made_of_units(job.key, 4) && made_of_units(job.message, 4);
  launch(words ? hash_sha2<Unit, uint32_t> : hash_sha2<Unit, uint8_t>, rows, kBlock, stream, job, rows);
}

}  // namespace

template <>
void run(const Sha2& job, int64_t rows, Stream stream) {
  (job.out.width == 32 ? launch_sha2<uint32_t> : launch_sha2<uint64_t>)(job, rows, stream);
}

}  // namespace torchkem::cuda
