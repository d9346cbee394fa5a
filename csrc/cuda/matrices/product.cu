// Products of a 16-bit matrix and an 8-bit one, mod q: the engines "tensor_core", "dp2a" and "int32".
//
// Layout   The rows that share a wide operand make one product. A block takes 64 of its wide lines and 16 * Tiles of
//          its small lines, and streams them through shared memory, 64 terms to a step. A warp has half of each. With
//          g = lane / 4 and r = lane % 4, a thread sums the warp's wide lines 4g ... 4g+3 with its small lines 8t + 2r
//          and 8t + 2r + 1, for t < Tiles. The engines differ only in the instruction that multiplies.
// Exact    Sums wrap at 2^32. If q does not divide that, they are reduced before they can pass 2^30 + 2^24 in size.
// Secrets  Both operands and the result. Branches and addresses depend only on sizes, q and the thread's position.
#include <cuda_pipeline_primitives.h>

#include "core/matrices/jobs.h"
#include "cuda/common/ptx.cuh"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

using matrix::Product;

constexpr int kStep = matrix::kLineStep, kWideLines = matrix::kLineStep;
constexpr int kStages = 3;
constexpr int kFewTiles = 1, kManyTiles = 8;
constexpr int kFewLines = 48;  // up to here, most of a block with many tiles would be empty

// One step of a block's lines, in 16-byte chunks. Chunks swap places so that no engine's reads conflict.
template <int Tiles>
struct Stage {
  uint4 wide_chunks[kWideLines][8], small_chunks[16 * Tiles][4];

  __device__ __forceinline__ uint4& wide(int line, int chunk) { return wide_chunks[line][chunk ^ (line >> 2 & 1)]; }
  __device__ __forceinline__ uint4& small(int line, int chunk) { return small_chunks[line][chunk ^ (line >> 1 & 3)]; }
};

// The first lines of the block that this warp sums.
__device__ __forceinline__ int warp_wide() { return warp_in_block() % 2 * 32; }
__device__ __forceinline__ int warp_small(int tiles) { return warp_in_block() / 2 * 8 * tiles; }

// Of the lines that this thread sums: the first wide one, and small one number i.
__device__ __forceinline__ int thread_wide() { return warp_wide() + lane() / 4 * 4; }
__device__ __forceinline__ int thread_small(int tiles, int i) {
  return warp_small(tiles) + lane() % 4 * 2 + i / 2 * 8 + i % 2;
}

// An MMA has the low bytes of eight wide lines in its rows 0-7, and their high bytes in rows 8-15.
template <int Tiles>
struct TensorCore {
  static constexpr int kTiles = Tiles;
  static constexpr int kStepsPerReduction = matrix::kMaxDepth / kStep;  // a term is below 2^15 in size
  uint32_t sums[4][Tiles][4] = {};

  // The order of terms is free, so a lane takes 16 consecutive ones, for two MMAs.
  __device__ __forceinline__ void add(Stage<Tiles>& stage) {
    int g = lane() / 4, r = lane() % 4;
    uint4 wide[2][4];
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      uint4 x = stage.wide(thread_wide() + i % 4, 2 * r + i / 4);
      wide[i / 4][i % 4] = {__byte_perm(x.x, x.y, 0x6420), __byte_perm(x.x, x.y, 0x7531), __byte_perm(x.z, x.w, 0x6420),
                            __byte_perm(x.z, x.w, 0x7531)};
    }
    TORCHKEM_UNROLL
    for (int t = 0; t < Tiles; ++t) {
      uint4 small = stage.small(warp_small(Tiles) + 8 * t + g, r);
      TORCHKEM_UNROLL
      for (int w = 0; w < 4; ++w) mma_u8_s8(sums[w][t], wide[0][w], {small.x, small.y});
      TORCHKEM_UNROLL
      for (int w = 0; w < 4; ++w) mma_u8_s8(sums[w][t], wide[1][w], {small.z, small.w});
    }
  }

  // Only the high sums, which have yet to be multiplied by 256.
  __device__ __forceinline__ void reduce(const Modulus& modulus, int w, int t, int e) {
    sums[w][t][2 + e] = modulus.reduce_signed(sums[w][t][2 + e]);
  }

  __device__ __forceinline__ uint32_t sum(int w, int t, int e) const { return sums[w][t][e] + 256 * sums[w][t][2 + e]; }
};

// Each adds to `sum` the dot product of four wide entries and four small ones.
struct Dp2a {
  static __device__ __forceinline__ uint32_t dot(uint2 wide, uint32_t small, uint32_t sum) {
    return dp2a_high_u16_s8(wide.y, small, dp2a_low_u16_s8(wide.x, small, sum));
  }
};

// Not const: an assembler that knows a factor has 16 bits puts DP2A in place of the multiplication.
__constant__ int half_word_bits = 16;

struct Int32 {
  static __device__ __forceinline__ uint32_t dot(uint2 wide, uint32_t small, uint32_t sum) {
    const uint32_t high_halves[4] = {wide.x << 16, wide.x, wide.y << 16, wide.y};
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) sum += (high_halves[i] >> half_word_bits) * static_cast<int8_t>(small >> 8 * i);
    return sum;
  }
};

template <int Tiles, class Instruction>
struct Schoolbook {
  static constexpr int kTiles = Tiles;
  static constexpr int kStepsPerReduction = 2;  // a term is below 2^23 in size
  uint32_t sums[4][Tiles][2] = {};

  __device__ __forceinline__ void add(Stage<Tiles>& stage) {
#pragma unroll 1
    for (int chunk = 0; chunk < 4; ++chunk) {
      uint4 wide[2][4];
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; ++i) wide[i / 4][i % 4] = stage.wide(thread_wide() + i % 4, 2 * chunk + i / 4);
      TORCHKEM_UNROLL
      for (int i = 0; i < 2 * Tiles; ++i) {
        uint4 small = stage.small(thread_small(Tiles, i), chunk);
        TORCHKEM_UNROLL
        for (int w = 0; w < 4; ++w) {
          uint32_t& sum = sums[w][i / 2][i % 2];
          sum = Instruction::dot({wide[0][w].x, wide[0][w].y}, small.x, sum);
          sum = Instruction::dot({wide[0][w].z, wide[0][w].w}, small.y, sum);
          sum = Instruction::dot({wide[1][w].x, wide[1][w].y}, small.z, sum);
          sum = Instruction::dot({wide[1][w].z, wide[1][w].w}, small.w, sum);
        }
      }
    }
  }

  __device__ __forceinline__ void reduce(const Modulus& modulus, int w, int t, int e) {
    sums[w][t][e] = modulus.reduce_signed(sums[w][t][e]);
  }

  __device__ __forceinline__ uint32_t sum(int w, int t, int e) const { return sums[w][t][e]; }
};

// Blocks run through the wide lines first, so that those in flight share their small lines in cache.
struct Grid {
  int wide_blocks, small_blocks;
  Divider by_wide_blocks, by_small_blocks;
};

// A block's part of a product: where its lines start, and how many the product has from there on.
struct Part {
  int64_t first_row;
  int first_wide, first_small, wide_left, small_left;

  __device__ __forceinline__ Part(const Product& job, const Grid& grid, int tiles) {
    int rest = grid.by_wide_blocks(blockIdx.x), key = grid.by_small_blocks(rest);
    first_row = int64_t{key} * job.group;
    first_wide = (blockIdx.x - rest * grid.wide_blocks) * kWideLines;
    first_small = (rest - key * grid.small_blocks) * 16 * tiles;
    wide_left = job.wide_lines - first_wide;
    small_left = job.group * job.small_lines - first_small;
  }
};

// The chunks that this thread copies. Lines past the end are not copied, and their sums are never written.
template <int Tiles>
class Copier {
 public:
  __device__ __forceinline__ Copier(const Product& job, const Part& part)
      : wide_(job.wide[part.first_row] + (part.first_wide + wide_line()) * job.depth + threadIdx.x % 8 * 8),
        depth_(job.depth),
        wide_left_(part.wide_left - wide_line()),
        small_left_(min(part.small_left, 16 * Tiles) - small_line()) {
    TORCHKEM_UNROLL
    for (int i = 0; i < kSmallCopies; ++i) {
      int line = part.first_small + min(small_line() + 32 * i, part.small_left - 1);
      small_[i] = job.line_of(job.small, job.small_pitch, part.first_row, line) + threadIdx.x % 4 * 16;
    }
  }

  // Starts to copy the next step, if there is one. Lines 16 apart have their chunks in the same places.
  __device__ __forceinline__ void start(Stage<Tiles>& stage) {
    if (k_ < depth_) {
      uint4* wide = &stage.wide(wide_line(), threadIdx.x % 8);
      TORCHKEM_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (16 * i < wide_left_) __pipeline_memcpy_async(wide + 16 * i * 8, wide_ + (16 * i * depth_ + k_), 16);
      }
      uint4* small = &stage.small(small_line() % (16 * Tiles), threadIdx.x % 4);
      TORCHKEM_UNROLL
      for (int i = 0; i < kSmallCopies; ++i) {
        if (32 * i < small_left_) __pipeline_memcpy_async(small + 32 * i * 4, small_[i] + k_, 16);
      }
    }
    __pipeline_commit();
    k_ += kStep;
  }

 private:
  static constexpr int kSmallCopies = ceil_div(Tiles, 2);
  static __device__ __forceinline__ int wide_line() { return threadIdx.x / 8; }
  static __device__ __forceinline__ int small_line() { return threadIdx.x / 4; }

  const int16_t* wide_;
  const int8_t* small_[kSmallCopies];
  int depth_, k_ = 0;
  int wide_left_, small_left_;  // from this thread's first lines on
};

template <class Engine>
__device__ __forceinline__ void start_from_addend(const Product& job, const Part& part, Engine& engine) {
  int pitch = matrix::pitch_of(job.wide_lines);
  TORCHKEM_UNROLL
  for (int i = 0; i < 2 * Engine::kTiles; ++i) {
    int line = part.first_small + min(thread_small(Engine::kTiles, i), part.small_left - 1);
    const int16_t* addends = job.line_of(job.addend, pitch, part.first_row, line) + part.first_wide + thread_wide();
    uint64_t four = load<uint64_t>(addends);
    TORCHKEM_UNROLL
    for (int w = 0; w < 4; ++w) engine.sums[w][i / 2][i % 2] = job.scale * static_cast<uint16_t>(four >> 16 * w);
  }
}

// Writes the bits under `mask` of finish(sum).
template <class Engine, class Finish>
__device__ __forceinline__ void write_sums(const Product& job, const Part& part, const Engine& engine, uint32_t mask,
                                           Finish finish) {
  int pitch = matrix::pitch_of(job.wide_lines), left = part.wide_left - thread_wide();
  int16_t* out = job.out[part.first_row] + int64_t{part.first_small} * pitch + part.first_wide + thread_wide();
  auto kept = [&](int w) { return (w < left ? mask : 0) | (w + 1 < left ? mask << 16 : 0); };
  TORCHKEM_UNROLL
  for (int i = 0; i < 2 * Engine::kTiles; ++i) {
    auto pair = [&](int w) {
      return __byte_perm(finish(engine.sum(w, i / 2, i % 2)), finish(engine.sum(w + 1, i / 2, i % 2)), 0x5410) &
             kept(w);
    };
    int line = thread_small(Engine::kTiles, i);
    if (line < part.small_left) store(out + int64_t{line} * pitch, 0, uint2{pair(0), pair(2)});
  }
}

template <class Engine>
__device__ __forceinline__ void multiply(const Product& job, const Grid& grid) {
  constexpr int kTiles = Engine::kTiles;
  __shared__ Stage<kTiles> stages[kStages];
  const Part part(job, grid, kTiles);
  Copier<kTiles> copier(job, part);
  const bool has_lines = warp_wide() < part.wide_left && warp_small(kTiles) < part.small_left;
  Engine engine;

  TORCHKEM_UNROLL
  for (int i = 0; i < kStages - 1; ++i) copier.start(stages[i]);
  if (job.addend.data) start_from_addend(job, part, engine);
  int now = 0, spent = kStages - 1;
  for (int step = 1; step * kStep <= job.depth; ++step) {
    __pipeline_wait_prior(kStages - 2);
    __syncthreads();
    copier.start(stages[spent]);
    if (has_lines) engine.add(stages[now]);
    spent = now;
    now = now == kStages - 1 ? 0 : now + 1;

    if (job.modulus.power_of_two) continue;
    if (step % Engine::kStepsPerReduction != 0 && step * kStep != job.depth) continue;
    TORCHKEM_UNROLL
    for (int t = 0; t < kTiles; ++t) {
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; ++i) engine.reduce(job.modulus, i / 2, t, i % 2);
    }
  }

  if (job.modulus.power_of_two) {
    write_sums(job, part, engine, job.modulus.value - 1, [](uint32_t sum) { return sum; });
  } else {
    write_sums(job, part, engine, 0xffff, [&](uint32_t sum) { return job.modulus.reduce_signed(sum); });
  }
}

template <int Tiles>
__global__ void __launch_bounds__(kBlock) matrix_product_tensor_core(Product job, Grid grid) {
  multiply<TensorCore<Tiles>>(job, grid);
}

template <int Tiles>
__global__ void __launch_bounds__(kBlock) matrix_product_dp2a(Product job, Grid grid) {
  multiply<Schoolbook<Tiles, Dp2a>>(job, grid);
}

template <int Tiles>
__global__ void __launch_bounds__(kBlock) matrix_product_int32(Product job, Grid grid) {
  multiply<Schoolbook<Tiles, Int32>>(job, grid);
}

using Kernel = void (*)(Product, Grid);

void run_either(Kernel with_few_tiles, Kernel with_many_tiles, const Product& job, int64_t rows, Stream stream) {
  int lines = job.group * job.small_lines;
  bool few = lines <= kFewLines;
  int wide = ceil_div(job.wide_lines, kWideLines), small = ceil_div(lines, 16 * (few ? kFewTiles : kManyTiles));
  launch(few ? with_few_tiles : with_many_tiles, rows / job.group * small * wide * kBlock, kBlock, stream, job,
         Grid{wide, small, Divider::by(wide), Divider::by(small)});
}

}  // namespace

template <>
void run(const Product& job, int64_t rows, Stream stream) {
  run_either(matrix_product_tensor_core<kFewTiles>, matrix_product_tensor_core<kManyTiles>, job, rows, stream);
}

template <>
void run(const matrix::ProductDp2a& job, int64_t rows, Stream stream) {
  run_either(matrix_product_dp2a<kFewTiles>, matrix_product_dp2a<kManyTiles>, job, rows, stream);
}

template <>
void run(const matrix::ProductInt32& job, int64_t rows, Stream stream) {
  run_either(matrix_product_int32<kFewTiles>, matrix_product_int32<kManyTiles>, job, rows, stream);
}

}  // namespace torchkem::cuda
