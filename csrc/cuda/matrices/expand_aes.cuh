// FrodoKEM's matrix A from AES: the octet from entry j of row i is the encryption of the entries i, j, 0, ..., 0.
//
// Layout   A block takes up to 128 rows, and a thread one octet of two neighbouring rows at a time. A warp lies along
//          the lines of the output. Look-ups bound the speed, so each lane has the table in a bank of its own.
// Exact    Round 1 sends each of the four bytes of i and j to its own column, and round 2 adds up a term for each byte
//          of its input. So the state after it is a term for i plus a term for j, and an octet costs eight rounds.
// Secrets  None.
#pragma once

#include "core/ciphers/aes_vartime.h"
#include "core/matrices/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda::by_aes {

using matrix::Expand;
using matrix::pitch_of;

__constant__ const aes_vartime::Table kTable;
constexpr int kThreads = 512, kRows = 128, kMostOctets = matrix::kMaxDepth / 8, kSharedRounds = 2;
static_assert(kRows <= kThreads && kMostOctets <= kThreads);

struct Grid {
  int per_key;
  Divider by_key;
  Divider by_line, by_last_line;  // by the threads along a line: in a key's last block, there may be fewer
};

struct alignas(16) State {
  uint32_t of[4];

  __device__ __forceinline__ State operator^(State other) const {
    return {of[0] ^ other.of[0], of[1] ^ other.of[1], of[2] ^ other.of[2], of[3] ^ other.of[3]};
  }
};

template <bool Transposed>
__global__ void __launch_bounds__(kThreads, 2) expand_aes_vartime(Expand job, Grid grid) {
  __shared__ uint32_t tables[256][kWarp];
  __shared__ State of_row[2][kRows / 2], of_octet[kMostOctets];  // rows by parity
  for (int x = warp_in_block(); x < 256; x += kThreads / kWarp) tables[x][lane()] = kTable.of[x];
  __syncthreads();

  // The last key comes first. A product starts from the first, which is then still in cache.
  int block = gridDim.x - 1 - blockIdx.x, key = grid.by_key(block), first = (block - key * grid.per_key) * kRows;
  int rows = min(job.count - first, kRows), pairs = ceil_div(rows, 2), octets = job.n / 8;
  uint4 seed = load<uint4>(job.seed[key]);
  aes_vartime::Cipher cipher({seed.x, seed.y, seed.z, seed.w}, [](uint32_t column, int i) {
    // One dot product picks the byte, scales it and adds the lane's offset.
    uint32_t offset = __dp4a(column, uint32_t{sizeof tables[0]} << 8 * i, 4u * lane());
    return load<uint32_t>(reinterpret_cast<const uint8_t*>(tables) + offset);
  });

  auto start = [&](uint32_t i, uint32_t j) {
    State state{i | j << 16};
    cipher.template encrypt<0, kSharedRounds>(state.of);
    return state;
  };
  if (threadIdx.x < kRows) of_row[threadIdx.x % 2][threadIdx.x / 2] = start(job.first + first + threadIdx.x, 0);
  if (threadIdx.x < octets) of_octet[threadIdx.x] = start(0, 8 * threadIdx.x) ^ start(0, 0);
  __syncthreads();

  int pitch = pitch_of(Transposed ? job.count : job.n);
  int16_t* out = job.out[key] + (Transposed ? first : first * pitch);
  Divider by_line = rows == kRows ? grid.by_line : grid.by_last_line;
#pragma unroll 1
  for (int item = threadIdx.x; item < pairs * octets; item += kThreads) {
    int across = by_line(item), along = item - across * (Transposed ? pairs : octets);
    int pair = Transposed ? along : across, octet = Transposed ? across : along;
    State even = of_row[0][pair] ^ of_octet[octet], odd = of_row[1][pair] ^ of_octet[octet];
    cipher.template encrypt<kSharedRounds + 1>(even.of);
    cipher.template encrypt<kSharedRounds + 1>(odd.of);

    bool both = 2 * pair + 1 < rows;
    if constexpr (Transposed) {
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; ++i) {
        uint32_t entries = __byte_perm(even.of[i / 2], both ? odd.of[i / 2] : 0, i % 2 ? 0x7632 : 0x5410);
        store(out + (8 * octet + i) * pitch, pair, entries);
      }
    } else {
      store(out + 2 * pair * pitch, octet, even);
      if (both) store(out + (2 * pair + 1) * pitch, octet, odd);
    }
  }

  // The padding: under 64 entries of each line, so two for each lane.
  int lines = Transposed ? job.n : rows, length = Transposed ? 2 * pairs : job.n, at = length + 2 * lane();
  if (at >= pitch_of(length)) return;
  for (int line = warp_in_block(); line < lines; line += kThreads / kWarp) store(out + line * pitch + at, 0, 0u);
}

inline void expand(const Expand& job, int64_t rows, Stream stream) {
  int per_key = ceil_div(job.count, kRows), last_rows = job.count - (per_key - 1) * kRows;
  auto by_line = [&](int count) { return Divider::by(job.transposed ? ceil_div(count, 2) : job.n / 8); };
  launch(job.transposed ? expand_aes_vartime<true> : expand_aes_vartime<false>, rows * per_key * kThreads, kThreads,
         stream, job, Grid{per_key, Divider::by(per_key), by_line(kRows), by_line(last_rows)});
}

}  // namespace torchkem::cuda::by_aes
