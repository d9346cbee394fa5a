// Which attempt at which row each of a block's 32 slots makes in a round.
//
// Layout   Every warp keeps a copy, in which lane s stands for slot s. After each round the unfinished rows move to the
//          front, and new ones follow them. When few are left, each gets several slots, for consecutive attempts.
// Secrets  None. Whether an attempt passes is public.
#pragma once

#include "core/dsa/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

// Some of the slots.
class Slots {
 public:
  int count;

  // Those whose lanes vote.
  __device__ __forceinline__ explicit Slots(bool vote) {
    uint32_t mask = __ballot_sync(kAllLanes, vote);
    count = __popc(mask);
    TORCHKEM_UNROLL
    for (int step = kWarp / 2; step > 0; step /= 2) {
      if (__popc(mask << (kWarp - mine_ - step)) <= lane()) mine_ += step;
    }
  }

  // Number `index` of them, or else the last.
  __device__ __forceinline__ int operator[](int index) const {
    return __shfl_sync(kAllLanes, mine_, min(index, count - 1));
  }

 private:
  int mine_ = 0;
};

class Schedule {
 public:
  int used = 0;              // slots
  int row = 0, attempt = 0;  // of this lane's

  // The whole block calls this. It claims rows from the counter until it has `quota`, and returns whether it has any.
  __device__ __forceinline__ bool start_round(int* counter, int rows, int quota) {
    __shared__ int claimed;
    Slots left(goes_on_);
    if (threadIdx.x == 0) claimed = atomicAdd(counter, quota - left.count);
    __syncthreads();
    int first = claimed, live = left.count + max(0, min(rows - first, quota - left.count));
    if (live == 0) return false;

    int next_attempt = attempt + (1 << shift_);
    shift_ = min(kMostShift, __clz(live - 1) - __clz(kWarp - 1));
    int index = lane() >> shift_, from = left[index];
    bool is_new = index >= left.count;
    row = __shfl_sync(kAllLanes, row, from), attempt = __shfl_sync(kAllLanes, next_attempt, from);
    row = is_new ? first + index - left.count : row;
    attempt = (is_new ? 0 : attempt) + turn();
    used = live << shift_;
    return true;
  }

  __device__ __forceinline__ int row_of(int slot) const { return __shfl_sync(kAllLanes, row, slot); }

  struct Outcome {
    bool wins, gives_up;
  };

  // A row's lowest attempt that passed wins. If it has none and may make no more, its first slot gives up.
  __device__ __forceinline__ Outcome end_round(bool passed) {
    uint32_t all = __ballot_sync(kAllLanes, passed && attempt < DsaSign::kMostAttempts);
    uint32_t of_row = all >> (lane() - turn()) & ((1 << (1 << shift_)) - 1);
    bool unsigned_row = lane() < used && turn() == 0 && of_row == 0;
    goes_on_ = unsigned_row && attempt + (1 << shift_) < DsaSign::kMostAttempts;
    return {__ffs(of_row) - 1 == turn(), unsigned_row && !goes_on_};
  }

 private:
  static_assert(DsaSign::kSlotsPerBlock == kWarp);
  static constexpr int kMostShift = 4;  // sixteen attempts leave 3% of rows, and more would lengthen every round

  __device__ __forceinline__ int turn() const { return lane() & ((1 << shift_) - 1); }

  int shift_ = 0;  // a row has 2^shift_ slots
  bool goes_on_ = false;
};

}  // namespace torchkem::cuda
