// Thread positions, and the moves of kernels that give each row to one warp.
#pragma once

#include <cstdint>

#include "core/common/jobs.h"
#include "cuda/common/launch.cuh"

namespace torchkem::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kBlock = 128;
constexpr int kWarps = kBlock / kWarp;

__device__ __forceinline__ int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64_t warp_index() { return thread_index() >> 5; }
__device__ __forceinline__ int warp_in_block() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }

// The compiler knows that all lanes agree on this one, and does what follows from it once for the warp.
__device__ __forceinline__ int uniform_warp_in_block() { return __shfl_sync(kAllLanes, warp_in_block(), 0); }

template <class Job>
void launch_warp_per_row(void (*kernel)(Job, int64_t), const Job& job, int64_t rows, Stream stream) {
  launch(kernel, rows * kWarp, kBlock, stream, job, rows);
}

// The `index`th value of type T from an address aligned for it.
template <class T>
__device__ __forceinline__ T load(const void* from, int index = 0) {
  return static_cast<const T*>(from)[index];
}

template <class T>
__device__ __forceinline__ void store(void* to, int index, T value) {
  static_cast<T*>(to)[index] = value;
}

// Count words, four at a time, from an address aligned for that.
template <int Count>
__device__ __forceinline__ void load_words(const void* from, uint32_t* words) {
  TORCHKEM_UNROLL
  for (int i = 0; i < Count; i += 4) {
    uint4 four = load<uint4>(from, i / 4);
    words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
  }
}

// Eight consecutive int16 coefficients, which move as one 16-byte access.
struct Octet {
  int of[8];

  static __device__ __forceinline__ Octet read(const int16_t* poly, int first) {
    uint4 pairs = load<uint4>(poly + first);
    uint32_t pair[4] = {pairs.x, pairs.y, pairs.z, pairs.w};
    Octet octet;
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) octet.of[i] = static_cast<int16_t>(pair[i / 2] >> i % 2 * 16);
    return octet;
  }

  // The same, with zeros from coefficient `count` on.
  static __device__ __forceinline__ Octet read(const int16_t* poly, int first, int count) {
    return read(poly, first).cut(first, count);
  }

  // Writes zeros from coefficient `count` on.
  __device__ __forceinline__ void write(void* poly, int first, int count) const {
    Octet kept = cut(first, count);
    auto pair = [&](int i) { return __byte_perm(kept.of[2 * i], kept.of[2 * i + 1], 0x5410); };
    store(poly, first / 8, uint4{pair(0), pair(1), pair(2), pair(3)});
  }

  __device__ __forceinline__ Octet cut(int first, int count) const {
    Octet kept;
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) kept.of[i] = first + i < count ? of[i] : 0;
    return kept;
  }
};

// The octet of f(first), ..., f(first + 7).
template <class F>
__device__ __forceinline__ Octet make_octet(int first, F f) {
  Octet octet;
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) octet.of[i] = f(first + i);
  return octet;
}

// Calls f(first) for each octet of a padded polynomial, spread over the warp.
template <class F>
__device__ __forceinline__ void for_each_octet(int n, F f) {
  for (int first = 8 * lane(); first < padded(n); first += 8 * kWarp) f(first);
}

// Shared memory that mirrors a row of up to Capacity bytes at any address. The row keeps its offset within 16 bytes,
// so all but its ends move in aligned 16-byte accesses, and no byte outside it is touched.
template <int Capacity>
struct alignas(16) Mirror {
  uint8_t bytes[Capacity + 32];

  __device__ __forceinline__ uint8_t* of(const uint8_t* row) { return bytes + reinterpret_cast<uintptr_t>(row) % 16; }

  __device__ __forceinline__ const uint8_t* fetch(const uint8_t* row, int size) {
    copy(of(row), row, size);
    __syncwarp();
    return of(row);
  }

  __device__ __forceinline__ void flush(uint8_t* row, int size) {
    __syncwarp();
    copy(row, of(row), size);
  }

  // The 32 bits that start `bit` bits into the fetched row. Those past its end are arbitrary.
  __device__ __forceinline__ uint32_t bits_at(const uint8_t* row, int bit) {
    bit += reinterpret_cast<uintptr_t>(row) % 16 * 8;
    return __funnelshift_r(load<uint32_t>(bytes, bit >> 5), load<uint32_t>(bytes, (bit >> 5) + 1), bit);
  }

 private:
  static __device__ __forceinline__ void copy(uint8_t* to, const uint8_t* from, int size) {
    int head = min(size, static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16)), chunks = (size - head) >> 4;
#pragma unroll 1
    for (int i = lane(); i < chunks; i += kWarp) store(to + head, i, load<uint4>(from + head, i));
    int end = lane() < head ? lane() : lane() + 16 * chunks;
    if (end < size) to[end] = from[end];
  }
};

}  // namespace torchkem::cuda
