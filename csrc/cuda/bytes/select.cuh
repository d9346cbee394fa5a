// Implicit rejection: a warp per row gathers every defect into one word, and chooses by mask.
//
// Secrets  The operands and the choice. Every value is read, whatever was found before it.
#pragma once

#include "core/common/select.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

__device__ __forceinline__ void choose(uint32_t defects, const uint8_t* if_none, const uint8_t* otherwise, uint8_t* out,
                                       int size) {
  uint32_t none = zero_mask(__reduce_or_sync(kAllLanes, defects));
  for (int i = lane(); i < size; i += kWarp) out[i] = select<uint32_t>(none, if_none[i], otherwise[i]);
}

}  // namespace torchkem::cuda
