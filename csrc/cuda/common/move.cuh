// A warp's memcpy and memset, at any addresses, global or shared.
#pragma once

#include "cuda/common/warp.cuh"

namespace torchkem::cuda {

// Calls f(i) for this lane's share of the numbers below `units`. Unless Size is 0, they are within 3 of Size / 16.
template <int Size, class F>
__device__ __forceinline__ void for_each_unit(int units, F f) {
  if constexpr (Size == 0) {
#pragma unroll 4
    for (int i = lane(); i < units; i += kWarp) f(i);
  } else {
    TORCHKEM_UNROLL
    for (int i = 0; i < Size / 16; i += kWarp) {
      if (i + kWarp < Size / 16 || i + lane() < units) f(i + lane());
    }
  }
}

// Stores `units` aligned 16-byte units that start 4 * Words + bits / 8 bytes into the aligned units at `from`.
template <int Words, int Size>
__device__ __forceinline__ void move_shifted(uint8_t* to, const uint8_t* from, int units, int bits) {
  for_each_unit<Size>(units, [&](int i) {
    uint4 low = load<uint4>(from, i), high = load<uint4>(from, i + 1);
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    auto word = [&](int j) { return __funnelshift_r(words[Words + j], words[Words + j + 1], bits); };
    store(to, i, uint4{word(0), word(1), word(2), word(3)});
  });
}

// All but up to 31 bytes at each end move in aligned 16-byte accesses, and no byte outside either range is touched.
// A size that is known when compiling, a multiple of 512, may be given as Size instead.
template <int Size = 0>
__device__ __forceinline__ void move(uint8_t* __restrict__ to, const uint8_t* __restrict__ from, int size = Size) {
  int head = -reinterpret_cast<uintptr_t>(to) % 16, shift = reinterpret_cast<uintptr_t>(from + head) % 16;
  head = min(size, head < shift ? head + 16 : head);
  int units = max(0, size - head - (-shift & 15)) >> 4, tail = head + 16 * units + lane();

  if (lane() < head) to[lane()] = from[lane()];
  if (tail < size) to[tail] = from[tail];
  to += head;
  from += head - shift;
  if (shift == 0) {
    for_each_unit<Size>(units, [&](int i) { store(to, i, load<uint4>(from, i)); });
  } else if (shift < 4) {
    move_shifted<0, Size>(to, from, units, 8 * shift);
  } else if (shift < 8) {
    move_shifted<1, Size>(to, from, units, 8 * shift);
  } else if (shift < 12) {
    move_shifted<2, Size>(to, from, units, 8 * shift);
  } else {
    move_shifted<3, Size>(to, from, units, 8 * shift);
  }
}

__device__ __forceinline__ void clear(uint8_t* to, int size) {
  int head = min(size, static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16)), units = (size - head) >> 4;
  for (int i = lane(); i < units; i += kWarp) store(to + head, i, uint4{});
  int end = lane() < head ? lane() : lane() + 16 * units;
  if (end < size) to[end] = 0;
}

}  // namespace torchkem::cuda
