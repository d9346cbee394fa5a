// A warp's memcpy and memset, at any addresses, global or shared.
#pragma once

#include "cuda/warp.cuh"

namespace torchkem::cuda {

// Stores `units` aligned 16-byte units that start 4 * Words + bits / 8 bytes into the aligned units at `from`.
template <int Words>
__device__ __forceinline__ void move_shifted(uint8_t* to, const uint8_t* from, int units, int bits) {
#pragma unroll 4
  for (int i = lane(); i < units; i += kWarp) {
    uint4 low = load<uint4>(from, i), high = load<uint4>(from, i + 1);
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    auto word = [&](int j) { return __funnelshift_r(words[Words + j], words[Words + j + 1], bits); };
    store(to, i, uint4{word(0), word(1), word(2), word(3)});
  }
}

// All but up to 31 bytes at each end move in aligned 16-byte accesses, and no byte outside either range is touched.
__device__ __forceinline__ void move(uint8_t* __restrict__ to, const uint8_t* __restrict__ from, int size) {
  int head = -reinterpret_cast<uintptr_t>(to) % 16, shift = reinterpret_cast<uintptr_t>(from + head) % 16;
  head = min(size, head < shift ? head + 16 : head);
  int units = max(0, size - head - (-shift & 15)) >> 4, tail = head + 16 * units + lane();

  if (lane() < head) to[lane()] = from[lane()];
  if (tail < size) to[tail] = from[tail];
  to += head;
  from += head - shift;
  if (shift == 0) {
#pragma unroll 4
    for (int i = lane(); i < units; i += kWarp) store(to, i, load<uint4>(from, i));
  } else if (shift < 4) {
    move_shifted<0>(to, from, units, 8 * shift);
  } else if (shift < 8) {
    move_shifted<1>(to, from, units, 8 * shift);
  } else if (shift < 12) {
    move_shifted<2>(to, from, units, 8 * shift);
  } else {
    move_shifted<3>(to, from, units, 8 * shift);
  }
}

__device__ __forceinline__ void clear(uint8_t* to, int size) {
  int head = min(size, static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16)), units = (size - head) >> 4;
  for (int i = lane(); i < units; i += kWarp) store(to + head, i, uint4{});
  int end = lane() < head ? lane() : lane() + 16 * units;
  if (end < size) to[end] = 0;
}

}  // namespace torchkem::cuda
