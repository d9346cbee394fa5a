// Number-theoretic transforms in registers: a team of threads holds a polynomial, a few coefficients each, in 32 bits.
//
// Of T threads with V values each, thread t holds a "run", coefficients Vt ... Vt+V-1, or a "comb", coefficients t,
// t+T, t+2T, .... The widest layers stay inside a comb and the others inside a run, so a transform needs one transpose.
#pragma once

#include "core/ntt/constants.h"
#include "cuda/ntt/encoding.cuh"
#include "cuda/ntt/field.cuh"

namespace torchkem::cuda::ntt {

template <class Ntt>
struct alignas(16) Zetas {
  typename Field<Ntt::kQ>::Factor of[Ntt::kLeaves] = {};
  constexpr Zetas() {
    for (int i = 0; i < Ntt::kLeaves; ++i) of[i] = Field<Ntt::kQ>::factor(Ntt::zeta(i));
  }
};

template <class Ntt>
static __device__ constexpr Zetas<Ntt> kZetas;

// A team that holds fewer than all the coefficients transforms one branch of the tree.
template <class Ntt, int Threads, int Values>
class Team {
 public:
  using F = Field<Ntt::kQ>;
  using Part = int[Values];

  static constexpr int kThreads = Threads, kPerBlock = kBlock / Threads;

  // A team's shared memory. Four spare words in a row, and 16 between teams, avoid bank conflicts both ways.
  struct alignas(16) Tile {
    int at[Threads][Values + 4];
    int gap[16];
  };

  const int t = threadIdx.x % Threads;

  __device__ __forceinline__ explicit Team(Tile* tiles) : tile_(tiles[threadIdx.x / Threads]) {}

  __device__ __forceinline__ Tile& tile() const { return tile_; }

  // With a team per row, those past the last row repeat it, so warps stay whole.
  static __device__ __forceinline__ int64_t row(int64_t rows) { return min(thread_index() >> kCombLayers, rows - 1); }

  __device__ __forceinline__ void comb_to_run(Part& x) const {
    __syncwarp();
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; ++j) comb(t, j) = x[j];
    __syncwarp();
    read_run(tile_, x);
  }

  __device__ __forceinline__ void run_to_comb(Part& x) const {
    write_run(x);
    __syncwarp();
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; ++j) x[j] = comb(t, j);
  }

  // From a run to a run, with the bits of each index reversed. That makes a run the comb of another thread.
  __device__ __forceinline__ void reverse(Part& x) const {
    __syncwarp();
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; ++j) comb(reversed_t(), reversed_j(j)) = x[j];
    __syncwarp();
    read_run(tile_, x);
  }

  // From a comb to a run. Each layer adds a product to the size of a value.
  __device__ __forceinline__ void forward(Part& x, int branch = 0) const {
    forward_layers<kCombLayers>(x, kBranches + branch);
    comb_to_run(x);
    forward_layers<kRunLayers>(x, (kBranches + branch) * Threads + t);
  }

  // The inverse, times 2 for each layer, from a run to a comb. Inputs lie in (-q/4, 5q/4), or in (-q, q) if kRoom is
  // just 2^layers. Each layer doubles that range, but it starts again after the transpose if there would be no room.
  __device__ __forceinline__ void inverse_unscaled(Part& x, int branch = 0) const {
    static_assert(3 << (kRunLayers > kCombLayers ? kRunLayers : kCombLayers) <= 4 * F::kRoom);
    int mirror = 2 * kBranches - 1 - branch;
    inverse_layers<kRunLayers>(x, (mirror + 1) * Threads - 1 - t);
    if constexpr (3 << (kRunLayers + kCombLayers) > 4 * F::kRoom) {
      TORCHKEM_UNROLL
      for (int& value : x) value = F::reduce(value);
    }
    run_to_comb(x);
    inverse_layers<kCombLayers>(x, mirror);
  }

  // Leaves this thread's run in the team's tile.
  __device__ __forceinline__ void write_run(const Part& x) const {
    __syncwarp();
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; j += 4) store(&tile_.at[t][j], 0, int4{x[j], x[j + 1], x[j + 2], x[j + 3]});
  }

  // The run that the thread in this one's place left in any team's tile.
  __device__ __forceinline__ void read_run(const Tile& tile, Part& x) const {
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; j += 4) {
      int4 four = load<int4>(&tile.at[t][j]);
      x[j] = four.x, x[j + 1] = four.y, x[j + 2] = four.z, x[j + 3] = four.w;
    }
  }

  __device__ __forceinline__ void read_comb(const int8_t* poly, Part& x) const {
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; ++j) x[j] = poly[t + Threads * j];
  }

  // The same, with the bits of each index reversed.
  __device__ __forceinline__ void read_reversed_comb(const int8_t* poly, Part& x) const {
    Part run;
    decode<8>(poly + Values * (reversed_t() - t), run);
    TORCHKEM_UNROLL
    for (int j = 0; j < Values; ++j) x[j] = static_cast<int8_t>(run[reversed_j(j)]);
  }

  // This thread's run of a string of little-endian fields of D bits.
  template <int D>
  __device__ __forceinline__ void decode(const void* poly, Part& x) const {
    constexpr int kBytes = Values * D / 8;
    uint32_t words[kBytes / 4 + 1] = {};
    if constexpr (kBytes % 16 == 0) {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 4; i += 4) {
        uint4 four = load<uint4>(poly, kBytes / 16 * t + i / 4);
        words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
      }
    } else if constexpr (kBytes % 8 == 0) {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 4; i += 2) {
        uint2 two = load<uint2>(poly, kBytes / 8 * t + i / 2);
        words[i] = two.x, words[i + 1] = two.y;
      }
    } else if constexpr (kBytes % 4 == 0) {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 4; ++i) words[i] = load<uint32_t>(poly, kBytes / 4 * t + i);
    } else {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 2; ++i) {
        words[i / 2] |= uint32_t{load<uint16_t>(poly, kBytes / 2 * t + i)} << i % 2 * 16;
      }
    }
    unpack<D>(words, x);
  }

  // The reverse, for runs in [0, 2^D), through the tile so that the stores are whole and coalesced. A team that
  // has nothing `wanted` only keeps step with its warp.
  template <int D>
  __device__ __forceinline__ void encode(const Part& x, uint8_t* poly, bool wanted = true) const {
    constexpr int kBytes = Values * D / 8, kChunks = Threads * kBytes / 16;
    uint32_t words[kBytes / 4 + 1] = {};
    pack<D>(x, words);
    __syncwarp();
    if constexpr (kBytes % 4 == 0) {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 4; ++i) store(tile_.at, kBytes / 4 * t + i, words[i]);
    } else {
      TORCHKEM_UNROLL
      for (int i = 0; i < kBytes / 2; ++i) store<uint16_t>(tile_.at, kBytes / 2 * t + i, words[i / 2] >> i % 2 * 16);
    }
    __syncwarp();
    TORCHKEM_UNROLL
    for (int i = 0; i < kChunks; i += Threads) {
      if (wanted && i + t < kChunks) store(poly, i + t, load<uint4>(tile_.at, i + t));
    }
  }

 private:
  static constexpr int kBranches = Ntt::kN / (Threads * Values);
  static constexpr int kCombLayers = log2_of(Threads), kRunLayers = Ntt::kLayers - log2_of(kBranches) - kCombLayers;
  static constexpr int kValueBits = log2_of(Values);
  static_assert(Threads <= Values && 1 << kRunLayers <= Values);

  __device__ __forceinline__ int reversed_t() const { return __brev(t) >> (32 - kCombLayers); }
  static __device__ __forceinline__ int reversed_j(int j) { return __brev(j) >> (32 - kValueBits); }

  // Where value j of a thread's comb lies in the tile.
  __device__ __forceinline__ int& comb(int thread, int j) const {
    return tile_.at[Threads * j / Values][Threads * j % Values + thread];
  }

  // The top layers of the tree below `node`.
  template <int Layers>
  static __device__ __forceinline__ void forward_layers(Part& x, int node) {
    TORCHKEM_UNROLL
    for (int layer = 0; layer < Layers; ++layer) {
      TORCHKEM_UNROLL
      for (int i = 0; i < Values / 2; ++i) {
        int half = Values / 2 >> layer, block = i / half, low = i + block * half;
        int product = F::multiply(x[low + half], kZetas<Ntt>.of[(node << layer) + block]);
        x[low + half] = x[low] - product;
        x[low] += product;
      }
    }
  }

  // Their inverse, given the node's mirror image.
  template <int Layers>
  static __device__ __forceinline__ void inverse_layers(Part& x, int mirror) {
    TORCHKEM_UNROLL
    for (int layer = Layers - 1; layer >= 0; --layer) {
      TORCHKEM_UNROLL
      for (int i = 0; i < Values / 2; ++i) {
        int half = Values / 2 >> layer, block = i / half, low = i + block * half;
        int difference = x[low + half] - x[low];
        x[low] += x[low + half];
        x[low + half] = F::multiply(difference, kZetas<Ntt>.of[((mirror + 1) << layer) - 1 - block]);
      }
    }
  }

  Tile& tile_;
};

}  // namespace torchkem::cuda::ntt
