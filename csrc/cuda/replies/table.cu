// Layout   Each stream belongs to one warp, which reads all the names, and takes in order the places that name its own.
// Races    Nothing orders the work of two CUDA streams, so a place locks its reply.
// Secrets  The keys and nonces. Branches and addresses depend only on names, lengths and the streams' states.
#include "core/replies/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kMostWarps = 2048;
constexpr int kAtOnce = 8;              // names that a lane reads in one wait
constexpr uint32_t kHeld = 0x9e3779b9;  // not just any bit, or memory that is no table would hang the GPU

template <class Job>
__device__ __forceinline__ void locked_step(const Job& job, int place) {
  int name = job.name_at(place);
  if (name < 0) return job.step(place, nullptr);
  Reply* reply = job.replies + name;
  while (atomicExch(&reply->lock, kHeld) == kHeld) {
  }
  __threadfence();
  job.step(place, reply);
  __threadfence();
  atomicExch(&reply->lock, 0);
}

// `warps` is a power of two.
template <class Job>
__global__ void __launch_bounds__(kBlock) in_order(const __grid_constant__ Job job, int places, int warps) {
  for (int first = 0; first < places; first += kAtOnce * kWarp) {
    unsigned mine = 0;
    TORCHKEM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      int place = first + i * kWarp + lane(), name = job.name_at(min(place, places - 1));
      mine |= (place < places && ((name < 0 ? place : name) & (warps - 1)) == warp_index()) << i;
    }
    for (unsigned groups = __reduce_or_sync(kAllLanes, mine); groups != 0; groups &= groups - 1) {
      int i = __ffs(groups) - 1;
      for (unsigned left = __ballot_sync(kAllLanes, mine >> i & 1); left != 0; left &= left - 1) {
        if (lane() == __ffs(left) - 1) locked_step(job, first + i * kWarp + lane());
        __syncwarp();
      }
    }
  }
}

template <class Job>
void launch_in_order(const Job& job, int places, Stream stream) {
  int warps = kWarps;
  while (warps < places && warps < kMostWarps) warps *= 2;
  launch(in_order<Job>, warps * kWarp, kBlock, stream, job, places, warps);
}

}  // namespace

template <>
void run(const StartReplies& job, int64_t places, Stream stream) {
  launch_in_order(job, places, stream);
}

template <>
void run(const TakeTurns& job, int64_t places, Stream stream) {
  launch_in_order(job, places, stream);
}

}  // namespace torchkem::cuda
