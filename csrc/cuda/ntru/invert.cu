#include "core/ntru/jobs.h"
#include "cuda/common/warp.cuh"
#include "cuda/ntru/divsteps.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kInvertBlock = 64;

// Layout   A thread per row, with four bit-sliced polynomials in registers. The warp slices and unslices its 32 rows
//          together, so that loads and stores coalesce.
// Secrets  Input and output. Branches and addresses depend only on n and the thread's position.
template <int P, int Words>
__global__ void __launch_bounds__(kInvertBlock) invert(Invert job, int64_t rows) {
  int64_t first = thread_index() - lane();
  int count = min(rows - first, int64_t{kWarp});
  if (count <= 0) return;
  auto place = [&](int word) { return job.n - 2 - 32 * word - lane(); };

  Trits<uint32_t> g[Words] = {}, v[Words];
  for (int owner = 0; owner < count; ++owner) {
    TORCHKEM_UNROLL
    for (int w = 0; w < Words; ++w) {
      int x = place(w) >= 0 ? job.a[first + owner][place(w)] : 0;
      Trits<uint32_t> word = {__ballot_sync(kAllLanes, x & 1), P == 3 ? __ballot_sync(kAllLanes, x & 2) : 0};
      if (lane() == owner) g[w] = word;
    }
  }

  invert_reversed<P, 32>(g, v, job.n);

  for (int owner = 0; owner < count; ++owner) {
    int16_t* out = job.out[first + owner];
    TORCHKEM_UNROLL
    for (int w = 0; w < Words; ++w) {
      int nonzero = __shfl_sync(kAllLanes, v[w].nonzero, owner) >> lane() & 1;
      int negative = P == 3 ? __shfl_sync(kAllLanes, v[w].negative, owner) >> lane() & 1 : 0;
      if (place(w) >= 0) out[place(w)] = nonzero - 2 * (nonzero & negative);
    }
    for (int i = job.n - 1 + lane(); i < job.out.width; i += kWarp) out[i] = 0;
  }
}

}  // namespace

template <>
void run(const Invert& job, int64_t rows, Stream stream) {
  with_capacity(job.n, [&](auto capacity) {
    constexpr int kWords = capacity() / 32;
    launch(job.p == 2 ? invert<2, kWords> : invert<3, kWords>, rows, kInvertBlock, stream, job, rows);
  });
}

}  // namespace torchkem::cuda
